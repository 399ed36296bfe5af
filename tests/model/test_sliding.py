"""A sliding stream gives what the network gives for the latest window."""

import pickle

import numpy as np
import pytest
from helpers.compare import assert_close
from helpers.paths import assert_plan_holds
from helpers.random_networks import seeds
from helpers.streams import fed, random_classifier, windows_of

import timlpy as tl


def assert_slides(net, steps, axis=1):
    """`axis` counts the batch. Returns the stream."""
    shape = list(net.layers[0].input_params.shape)
    length, stream = shape[axis - 1], net.stream(steps, window=True)
    assert stream.delay == -(-length // steps) - 1
    shape[axis - 1] = steps * (stream.delay + 4)
    x = np.random.default_rng(1).normal(size=(2, *shape)).astype(np.float32)
    answers = fed(stream, x, steps, axis)[stream.delay :]
    for answer, window in zip(answers, windows_of(x, length, steps, axis), strict=True):
        if net.dtype == "int8":
            np.testing.assert_array_equal(answer, net.predict(window))
        else:
            assert_close(answer, net.predict(window), 2e-5)
    assert_plan_holds(stream, training=False)
    return stream


def quantized(net, **options):
    x = np.random.default_rng(2).normal(size=(8, *net.layers[0].input_params.shape))
    return net.quantize(x, tolerance=None, **options)


def network(shape, *layers, **preprocessing):
    return tl.Network(
        [tl.Input(shape, name="x", **preprocessing), *layers], seed=0, max_batch_size=2, threads=1
    )


def kept(stream):
    """The layers whose earlier steps it keeps, and how many."""
    pasts = [layer for layer in stream.layers if layer._kind == "past"]
    return {layer.name.rpartition(".")[0]: layer.past_params.steps for layer in pasts}


@pytest.mark.parametrize("seed", seeds(80))
def test_random_classifiers(seed):
    rng = np.random.default_rng(seed)
    net, total = random_classifier(rng)
    steps = int(rng.choice([total, total, 2 * total, 5 * total, 7, 400]))
    assert_slides(net, steps)
    maps = {layer.name: str(rng.choice(["int8", "int16"])) for layer in net.layers if layer._kind == "conv"}
    options = [{}, {"maps": "int16"}, {"maps": maps}, {"weights": "int4"}][seed % 4]
    assert_slides(quantized(net, **options), steps)


@pytest.mark.parametrize(
    ("name", "steps", "axis", "past"),
    [("kws_ref_model", 5, 1, 44), ("kws_ref_model", 2, 1, 47), ("micro_speech_quantized", 120, 1, 46)],
)
def test_published_keyword_models_keep_a_window_of_their_features(shared_data, name, steps, axis, past):
    net = tl.load(shared_data / "tflite" / f"{name}.tflite", max_batch_size=2)
    assert list(kept(assert_slides(net, steps, axis)).values()) == [past]


@pytest.mark.parametrize("head", [tl.Pooling("global"), tl.Reshape(-1), tl.GRU(4, reverse=True)], ids=repr)
def test_unpadded_convolutions_make_each_step_once(head):
    body = [tl.Conv(8, 5, stride=2, name="a"), tl.Nonlinear("relu"), tl.Conv(16, 3, name="b")]
    stream = assert_slides(network((100, 2), *body, head, tl.Linear(3)), 10)
    assert (stream["a"].row, stream["b"].row) == (5, 5)


def test_the_last_step_of_a_causal_network_needs_no_window():
    body = [tl.Pad((2, 0)), tl.Conv(8, 3, name="a"), tl.Conv(8, 3, padding=4, dilation=2, name="b")]
    stream = assert_slides(network((100, 2), *body, tl.Slice(0, -4), tl.Slice(-1, None), tl.Linear(3)), 1)
    assert (stream["a"].row, stream["b"].row) == (1, 1) and sum(kept(stream).values()) == 6


def test_before_padding_it_keeps_the_smallest_map_that_saves_work():
    end = [tl.Conv(32, 3, padding="same"), tl.Pooling("global"), tl.Linear(3)]
    assert kept(assert_slides(network((60, 2), tl.Conv(32, 1), *end), 4)) == {"x": 56}
    assert kept(assert_slides(network((60, 40), tl.Conv(8, 1, name="a"), *end), 4)) == {"a": 56}
    assert kept(assert_slides(network((60, 24), tl.Conv(32, 9, name="a"), *end), 4)) == {"x": 8, "a": 48}


def test_a_window_has_the_narrowest_format_that_its_readers_take():
    net = network((40, 8), tl.Conv(4, 3, name="a"), tl.Conv(4, 3, padding="same", name="b"), tl.GRU(2))
    stream = assert_slides(quantized(net, maps={"a": "int16", "b": "int8"}), 2)
    assert stream["a.past"].precision == (None, "int8")


@pytest.mark.parametrize(
    ("front", "frames"),
    [
        (tl.Spectrogram(64, 16), 5),
        (tl.MelSpectrogram(12, 60, 20, rate=8000, preemphasis=0.9), 4),
        (tl.MFCC(6, 64, 40, bands=12, rate=8000), 2),
        (tl.Spectrogram(64, 16, window="hamming", preemphasis=0.9), 59),
        (tl.Spectrogram(64, 24), 40),
    ],
    ids=str,
)
@pytest.mark.parametrize("shape", [(1000,), (1000, 2)])
def test_a_front_end_makes_each_frame_once_where_that_is_exact(front, frames, shape):
    front.name = "front"
    net = network(shape, front, tl.Conv(4, 3, padding="same"), tl.Pooling("global"), tl.Linear(3))
    for each in net, quantized(net):
        assert assert_slides(each, 80)["front"].row == frames


def test_a_spoken_digit_model_fits_10_kib():
    body = [tl.MelSpectrogram(24, 256, 160, rate=8000)]
    for stride in 1, 2, 1:
        body += [tl.Conv(48, 5, stride=stride), tl.BatchNorm(), tl.Nonlinear("relu")]
    net = network(8000, *body, tl.Pooling("global", method="mean"), tl.Linear(10), tl.Softmax())
    live = assert_slides(quantized(net), 800)
    assert live.memory(target="cortex-m4").working < 8 * 1024  # the stack takes the rest


TURN = tl.Transpose((0, 2, 1))


@pytest.mark.parametrize(
    ("shape", "axis", "steps", "layers"),
    [
        ((3, 30), 2, 4, [TURN, tl.Conv(4, 3, stride=2), tl.Conv(4, 3, padding=1)]),
        ((3, 30), 2, 4, [tl.Scale(), TURN, tl.Conv(4, 3)]),
        ((1, 20, 6), 2, 2, [tl.Conv(4, 3, padding=(0, 1)), tl.Pooling(2), tl.Conv(4, 3, padding="same")]),
        ((1, 6, 20), 3, 2, [tl.Pad((1, 2, 1, 0)), tl.Conv(4, 3)]),
        ((1, 1, 20), 3, 2, [tl.Conv(4, (1, 3))]),
        ((20, 6, 1), 1, 3, []),
        ((20, 6, 2), 1, 3, [tl.Transpose((0, 3, 1, 2)), tl.Conv(4, 3)]),
        ((120,), 1, 12, [tl.Reshape((20, 6)), tl.Conv(4, 3)]),
        ((120,), 1, 5, [tl.Reshape((20, 6)), tl.Conv(4, 3)]),
        ((20, 6), 1, 2, [tl.Reshape(-1), tl.Reshape((1, 40, 3)), tl.Conv(4, 3, stride=2)]),
        ((16,), 1, 3, []),
    ],
)
def test_time_is_the_axis_that_the_layers_point_to(shape, axis, steps, layers):
    net = network(shape, *layers, tl.Reshape(-1), tl.Linear(3))
    assert_slides(net, steps, axis)
    assert_slides(quantized(net), steps, axis)


@pytest.mark.parametrize(
    "preprocessing",
    [
        {"mean": [1, 2], "scale": [0.5, 2]},
        {"mean": np.arange(144).reshape(2, 12, 6) / 70, "scale": [0.5, 2]},
        {"mean": np.arange(144).reshape(2, 12, 6) / 70, "padding": (2, 1, 0, 0), "crop": (11, 4)},
        {"mean": [1, 2], "padding": 1},
        {"crop": (9, 5), "scale": 0.25},
    ],
    ids=str,
)
def test_an_input_prepares_each_window_as_a_whole(preprocessing):
    net = network((2, 12, 6), tl.Conv(3, 3), tl.Linear(3), **preprocessing)
    for each in net, quantized(net), quantized(net, maps="int16"):
        assert_slides(each, 2, axis=2)


def test_several_inputs_and_outputs():
    inputs = [tl.Input((12, 3), name="log"), tl.Input(4, name="gain")]
    body = [tl.Conv(4, 3, inputs="log", name="a"), tl.Multiply(["a", "gain"], name="steps")]
    net = tl.Network([*inputs, *body, tl.Pooling("global", inputs="a", name="peak")], seed=0)
    rng, stream = np.random.default_rng(0), net.stream(4, window=True)
    log, gains = rng.normal(size=(2, 20, 3)), rng.normal(size=(5, 2, 4))
    answers = [
        stream.predict({"log": part, "gain": gain})
        for part, gain in zip(np.split(log, 5, 1), gains, strict=True)
    ]
    assert stream.delay == {"steps": 2, "peak": 2}
    for name, whole in net.predict({"log": log[:, 8:], "gain": gains[-1]}).items():
        assert_close(answers[-1][name], whole, 1e-5)


def test_it_shares_the_weights_and_is_saved_with_its_past(tmp_path):
    net = network((9, 2), tl.Conv(3, 3, name="conv"), tl.Pooling("global", method="mean"))
    x, stream = np.random.default_rng(0).normal(size=(2, 12, 2)), net.stream(3, window=True)
    net["conv"].bias = [1, 2, 3]
    assert stream.memory().parameters == 0
    fed(stream, x[:, :9], 3)
    stream.save(tmp_path / "stream.timl")
    for each in tl.load(tmp_path / "stream.timl"), pickle.loads(pickle.dumps(stream)), stream:
        assert each.delay == 2
        assert_close(each.predict(x[:, 9:]), net.predict(x[:, 3:]), 1e-5)


def test_refusals():
    with pytest.raises(ValueError, match=r"^gru1: can't slide, as it is stateful"):
        network((9, 2), tl.GRU(2, stateful=True)).stream(3, window=True)
    with pytest.raises(ValueError, match=r"^x: can't slide, as no layer reads it"):
        network((9, 2)).stream(3, window=True)
    net = network((9, 2), tl.Pooling("global"))
    with pytest.raises(ValueError, match="a stream already"):
        net.stream(3, window=True).stream(3, window=True)
    with pytest.raises(ValueError, match="With window=True"):
        net.stream(3)
