"""Spectrogram, MelSpectrogram and MFCC in float."""

import json
import pickle
from pathlib import Path

import numpy as np
import pytest
from helpers.front_ends import CASES, assert_near_float, counts, expected, front_end
from helpers.paths import assert_plan_holds, cpu_paths, on_path, smallest_budget
from helpers.plans import planned_ops
from helpers.reference.sound import features
from helpers.streams import fed

import timlpy as tl

each_case = pytest.mark.parametrize("name", CASES)
TF_SIGNAL = np.load(Path(__file__).parent / "tf_signal" / "results.npz")


@pytest.mark.parametrize(("index", "case"), list(enumerate(json.loads(TF_SIGNAL["cases"].item()))))
def test_the_numbers_are_those_of_tf_signal(index, case):
    (kind, options), x, wanted = case, TF_SIGNAL["x"], TF_SIGNAL[str(index)]
    net = tl.Network([tl.Input(x.shape[1]), getattr(tl, kind)(**options)])
    np.testing.assert_allclose(net.predict(x), wanted, atol=1e-3)
    np.testing.assert_allclose(expected(net, x), wanted, atol=1e-3)


@each_case
def test_every_code_path_agrees_with_float64(name):
    for isa, threads in cpu_paths():
        with on_path(isa):
            net = front_end(name, threads=threads)
            x = counts(net)
            assert_near_float(net, net.predict(x), expected(net, x))
            assert_plan_holds(net, training=False)


@pytest.mark.parametrize("doublings", range(2, 17))
def test_every_size_of_fft(doublings):
    size = 2**doublings
    net = tl.Network([tl.Input(size), tl.Spectrogram(size, 1, window="hamming", power=1)], max_batch_size=1)
    x = counts(net, [3000])
    assert_near_float(net, net.predict(x), expected(net, x))


@each_case
def test_a_stream_gives_the_same_frames(name):
    net = front_end(name)
    steps = 2 * net.layers[1]._settings.hop
    x, stream = counts(net), net.stream(steps)
    found = np.hstack(fed(stream, x[:, : x.shape[1] // steps * steps], steps))[:, stream.delay :]
    np.testing.assert_array_equal(found, net.predict(x)[:, : found.shape[1]])
    assert found.shape[1] >= net.layers[1].row - 2


@pytest.mark.parametrize("name", ["three axes", "emphasised", "magnitudes"])
def test_bands_keep_only_a_few_frames(name):
    def build(**options):
        layers = [tl.Input((20000, CASES[name][0][1])), CASES[name][1], tl.Conv(2, 3, stride=2)]
        return tl.Network(layers, max_batch_size=1, threads=1, seed=0, **options)

    with on_path("generic"):
        lean = build(memory_budget=smallest_budget(build, training=False))
        x = counts(lean, [0.7])
        np.testing.assert_allclose(lean.predict(x), build().predict(x), rtol=1e-4, atol=1e-4)
        assert any(op.kind == "spectrum" and op.rows for op, _ in planned_ops(lean))


@each_case
def test_files_and_pickles_keep_the_settings(name, tmp_path):
    net = front_end(name)
    net.save(tmp_path / "net.timl")
    x = counts(net)
    for twin in tl.load(tmp_path / "net.timl"), pickle.loads(pickle.dumps(net)):
        np.testing.assert_array_equal(twin.predict(x), net.predict(x))


def test_a_nan_spoils_only_its_frames():
    net = front_end("log-mel")
    x = counts(net, [100]).astype(np.float32)
    x[0, 500] = np.nan
    spoilt = np.isnan(net.predict(x)[0])
    assert spoilt[1:4].all() and not spoilt[0].any() and not spoilt[4:].any()


def test_the_layers_after_it_learn_as_from_its_features():
    def head():
        return tl.Conv(4, 3), tl.Pooling("global"), tl.Linear(2), tl.Softmax()

    net = front_end("log-mel", *head())
    x = counts(net)
    twin = tl.Network([tl.Input(net.layers[1]._shape), *head()])
    twin.load_state_dict(net.state_dict())
    labels = np.arange(len(x)) % 2
    net.train_step(x, labels)
    twin.train_step(expected(net, x), labels)
    np.testing.assert_allclose(net["conv1"].weight, twin["conv1"].weight, atol=1e-4)


def test_no_gradient_passes():
    net = tl.Network([tl.Input((64, 1)), tl.Conv(1, 3), tl.Spectrogram(16, 8), tl.Linear(1)])
    x, y = np.ones((2, 64, 1)), np.ones((2, 6, 1))
    with pytest.raises(ValueError, match="spectrogram1: no gradient passes a Spectrogram; freeze conv1"):
        net.train_step(x, y)
    net["conv1"].trainable = False
    assert np.isfinite(net.train_step(x, y))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"fft": 100}, "fft must be a power of two"),
        ({"fft": 32}, "fft must be at least the frame, 64"),
        ({"window": "kaiser"}, "must be one of 'hann', 'hamming'"),
        ({"window": np.ones(63)}, r"window must have shape \(64,\)"),
        ({"power": 0}, "power must be at least"),
        ({"preemphasis": 2}, "preemphasis must be at most 1"),
        ({"high": 4001}, "high must be at most 4000"),
        ({"low": 4000}, "low must be below high"),
        ({"floor": 0}, "floor must be at least"),
        ({"bands": 4}, "coefficients must be at most bands=4"),
        ({"filters": np.ones((32, 40))}, r"filters must have shape \(33, 40\)"),
        ({"filters": -np.ones((33, 40))}, "filters must be at least 0"),
    ],
)
def test_bad_settings_are_named(options, message):
    with pytest.raises(ValueError, match=f"MFCC: .*{message}"):
        tl.MFCC(5, 64, 32, rate=8000, **options)


@pytest.mark.parametrize(
    ("shape", "message"),
    [
        (63, "a frame of 64 samples is longer than a vector of 63"),
        ((1, 99, 1), "expected a vector of samples"),
    ],
)
def test_an_unsuited_input_is_named(shape, message):
    with pytest.raises(ValueError, match=f"spectrogram1: {message}"):
        tl.Network([tl.Input(shape), tl.Spectrogram(64, 32)])


@pytest.mark.parametrize("name", ["log-mel", "emphasised"])
def test_a_sliding_stream_gives_each_windows_answer(name):
    net = front_end(name, tl.Conv(3, 2), tl.Pooling("global", method="mean"))
    length, steps = CASES[name][0][0], 2 * net.layers[1]._settings.hop
    x = np.hstack(counts(net, [10, 1000, 100])[:, None])
    stream = net.stream(steps, window=True)
    found = fed(stream, x[:, : x.shape[1] // steps * steps], steps)
    for call in range(stream.delay, len(found)):
        end = (call + 1) * steps
        np.testing.assert_allclose(found[call], net.predict(x[:, end - length : end]), rtol=1e-4, atol=1e-4)
    assert stream.delay < len(found)


def test_a_part_of_a_vector_is_read_where_it_lies():
    net = tl.Network(
        [tl.Input(300), tl.Slice(7, 250), tl.Spectrogram(64, 50, window="hamming", preemphasis=0.9)]
    )
    x = counts(net, [1, 100])
    wanted = features(net.layers[2]._arguments(), x[:, 7:250])
    np.testing.assert_allclose(net.predict(x), wanted, rtol=1e-3)
    assert [op.kind for op, _ in planned_ops(net)][:2] == ["input", "spectrum"]


@pytest.mark.parametrize(
    "layer",
    [tl.Spectrogram(64, 32), tl.MFCC(4, 64, 32, rate=8000, bands=8), tl.MicroFrontend()],
    ids=lambda layer: layer._kind,
)
def test_float16_is_refused_and_never_advised(layer):
    net = tl.Network([tl.Input(4000), layer, tl.Linear(64)])
    with pytest.raises(ValueError, match=f"{layer._kind}1: float16 would round its 16-bit counts"):
        net.copy(dtype="float16")
    with pytest.raises(tl.MemoryBudgetError) as refusal:
        net.copy(memory_budget=1000).predict(np.zeros((1, 4000)))
    assert "float16" not in str(refusal.value)
