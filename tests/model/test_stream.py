"""A stream gives what the whole sequence gives."""

import io
import pickle
import zipfile

import numpy as np
import pytest
from helpers.compare import assert_close
from helpers.paths import assert_plan_holds, on_path
from helpers.random_networks import seeds
from helpers.streams import fed, random_causal_layers, random_strided_layers

import timlpy as tl


def assert_streams(layers, shape, steps, delay=None, axis=1, out_axis=1, tolerance=1e-5, **options):
    net = tl.Network([tl.Input(shape, name="x"), *layers], max_batch_size=3, seed=0, **options)
    x = np.random.default_rng(0).normal(size=(3, *shape)).astype(np.float32)
    stream, whole = net.stream(steps), np.moveaxis(net.predict(x), out_axis, 1)
    assert delay in (None, stream.delay)
    for samples in 3, 1:
        joined = np.moveaxis(np.concatenate(fed(stream, x[:samples], steps, axis), out_axis), out_axis, 1)
        count = min(joined.shape[1] - stream.delay, whole.shape[1])
        assert count > 0
        assert_close(joined[:, stream.delay :][:, :count], whole[:samples, :count], tolerance)
        assert_plan_holds(stream, training=False)
        stream.reset_state()
    return stream


@pytest.mark.parametrize("seed", seeds(150))
def test_random_causal_networks(seed):
    rng = np.random.default_rng(seed)
    layers, total = random_causal_layers(rng)
    with on_path(tl.cpu_info().isa):
        assert_streams(layers, (total * 42, 5), total * int(rng.choice([1, 2, 3, 7])), threads=1 + seed % 2)


def test_a_kernel_smaller_than_its_stride_holds_no_output_back():
    layers = [tl.Conv(4, 7, stride=2), tl.Conv(4, 1, stride=2)]
    assert_streams(layers, (40, 3), 4, delay=1)
    net = tl.Network([tl.Input((40, 3)), *layers, tl.LSTM(3)], seed=0)
    x = np.random.default_rng(0).normal(size=(2, 40, 3))
    assert_close(fed(net.stream(4), x, 4)[-1], net.predict(x), 1e-5)


@pytest.mark.parametrize("seed", seeds(120))
def test_random_strides_give_every_output_and_the_last_summary(seed):
    rng = np.random.default_rng(seed)
    layers, total = random_strided_layers(rng)
    steps = total * int(rng.choice([1, 2, 3]))
    x = rng.normal(size=(2, total * 24, 5))
    for end in [], [tl.LSTM(3)]:
        net = tl.Network([tl.Input(x.shape[1:]), *layers, *end], seed=0)
        stream = net.share(input_shape=(x.shape[1] + seed % 7, 5)).stream(steps)
        answers = fed(stream, x, steps)
        assert_close(
            answers[-1] if end else np.concatenate(answers, 1)[:, stream.delay :], net.predict(x), 1e-5
        )


def test_padding_at_the_start_is_the_first_history():
    layers = [tl.Conv(8, 3, dilation=2), tl.Nonlinear("relu"), tl.LSTM(6, sequence=True)]
    assert_streams([tl.Pad((4, 0)), *layers], (24, 2), 1, delay=0)
    assert_streams(layers, (24, 2), 3, delay=4)
    assert_streams(layers, (24, 2), 3, delay=4, dtype="float16", tolerance=1e-2)


@pytest.mark.parametrize("value", [0, 0.37, 50])
def test_an_int8_pad_between_float_layers_still_rounds(value):
    layers = [tl.Input((12, 2), name="x"), tl.Pad((2, 0), value=value)]
    x = np.random.default_rng(0).normal(size=(4, 12, 2))
    pad = tl.Network(layers).quantize(x, tolerance=None).layers[1]
    assert pad.quantization
    assert_streams([pad, tl.Conv(3, 3)], (12, 2), 3, delay=0)


def test_time_runs_along_an_images_rows_and_through_transposes():
    image = [
        tl.Pad((2, 1, 0, 1)),
        tl.Conv(4, 3, stride=2),
        tl.Transpose((0, 2, 1, 3)),
        tl.Reshape((10, -1)),
        tl.RNN(4, sequence=True),
        tl.GRU(3, sequence=True),
    ]
    assert_streams(image, (2, 20, 6), 4, delay=0, axis=2)
    turn = tl.Transpose((0, 2, 1))
    assert_streams(
        [tl.Pad((2, 0), axis=2), turn, tl.Conv(4, 3), turn], (3, 12), 2, delay=0, axis=2, out_axis=2
    )


@pytest.mark.parametrize("steps", [2, 6])
def test_time_runs_along_a_spectrograms_cols(steps):
    layers = [
        tl.Pad((0, 2, 0, 0), mode="edge"),
        tl.Conv(4, 3, padding=(1, 0), name="first"),
        tl.Conv(4, (3, 2), dilation=(1, 2), padding=(1, 0), name="second"),
        tl.Slice(2, None, axis=3, inputs="first", name="skip"),
        tl.Add(["second", "skip"]),
        tl.Pooling((2, 3), stride=2, padding=(0, 1, 0, 0)),
    ]
    assert_streams(layers, (2, 6, 24), steps, axis=3, out_axis=3)
    head = [tl.Reshape((12, -1)), tl.Transpose((0, 2, 1)), tl.GRU(3, sequence=True)]
    assert_streams([*layers, *head], (2, 6, 24), steps, axis=3)


def test_time_runs_along_a_vector_of_raw_audio():
    delayed = [tl.Slice(1, None, name="now"), tl.Slice(0, -1, inputs="x", name="before")]
    layers = [*delayed, tl.Add(["now", "before"]), tl.Reshape((-1, 1)), tl.Conv(3, 8, stride=4)]
    assert_streams(layers, (48,), 8, delay=2)


@pytest.mark.parametrize(
    ("shape", "layer"),
    [
        ((12, 2), tl.Pad((0, 1))),
        ((12, 2), tl.Slice(None, None, -1)),
        ((2, 12, 12), tl.Conv(2, 3, padding=(1, 0))),
        ((2, 12, 12), tl.Conv(2, (3, 1), padding="same")),
    ],
    ids=repr,
)
def test_another_axis_is_not_taken_for_time_just_because_it_could_stream(shape, layer):
    layer.name = "seer"
    with pytest.raises(ValueError, match=r"^seer: can't stream"):
        tl.Network([tl.Input(shape), layer]).stream(2)


@pytest.mark.parametrize(
    "end",
    [[tl.LSTM(4)], [tl.GRU(4, sequence=True), tl.FinalState()], [tl.Slice(-1, None), tl.Reshape(-1)]],
    ids=["final output", "final state", "last step"],
)
def test_a_summary_is_that_of_the_sequence_so_far(end):
    net = tl.Network([tl.Input((12, 2)), tl.Conv(4, 4), *end, tl.Linear(3), tl.Softmax()], seed=0)
    x, stream = np.random.default_rng(0).normal(size=(2, 12, 2)), net.stream(2)
    assert stream.delay == 1
    for calls, answer in list(enumerate(fed(stream, x, 2), 1))[stream.delay :]:
        assert_close(answer, net.share(input_shape=(2 * calls, 2)).predict(x[:, : 2 * calls]), 1e-5)


@pytest.mark.parametrize("length", range(24, 28))
def test_a_summary_of_a_cut_sequence_is_refused_at_any_length(length):
    base = [tl.Input((length, 2)), tl.Conv(2, 3, stride=2), tl.Pooling(2)]
    assert tl.Network([*base, tl.GRU(2)]).stream(4).delay == 1
    with pytest.raises(ValueError, match="gru1: can't stream, as its last step is not the stream's latest"):
        tl.Network([*base, tl.Slice(0, -1), tl.GRU(2)]).stream(4)


def test_several_inputs_and_outputs():
    layers = [
        tl.Input((8, 3), name="log"),
        tl.Input(3, name="gain"),
        tl.Multiply(["log", "gain"], name="scaled"),
    ]
    net = tl.Network(
        [*layers, tl.Conv(2, 3, name="late"), tl.GRU(2, sequence=True, inputs="scaled", name="now")]
    )
    rng, stream = np.random.default_rng(0), net.stream(4)
    log, gain = rng.normal(size=(2, 8, 3)), rng.normal(size=(2, 3))
    parts = [stream.predict({"log": part, "gain": gain}) for part in np.split(log, 2, 1)]
    assert stream.delay == {"late": 2, "now": 0}
    for name, whole in net.predict({"log": log, "gain": gain}).items():
        assert_close(np.concatenate([part[name] for part in parts], 1)[:, stream.delay[name] :], whole, 1e-5)


@pytest.mark.parametrize(
    "layer",
    [
        tl.Conv(2, 3, padding="same"),
        tl.Pad((0, 1)),
        tl.Pad((2, 0), mode="reflect"),
        tl.Pooling("global"),
        tl.Pooling(3, stride=2, ceil=True),
        tl.LSTM(2, reverse=True),
        tl.GroupNorm(1),
        tl.Resize(scale=2),
        tl.ConvTranspose(2, 2),
        tl.Reshape(-1),
        tl.Slice(None, None, -1),
    ],
    ids=repr,
)
def test_a_layer_that_looks_ahead_is_refused_by_name(layer):
    layer.name = "seer"
    net = tl.Network([tl.Input((12, 2)), tl.Conv(2, 1), layer, tl.Nonlinear("tanh")])
    with pytest.raises(ValueError, match=r"^seer: can't stream"):
        net.stream(2)


@pytest.mark.parametrize("after", [tl.Conv(2, 3), tl.GRU(2), tl.BatchNorm(), tl.Scale()], ids=repr)
@pytest.mark.parametrize("layer", [tl.Pad((2, 0), mode="reflect"), tl.Slice(None, None, -1)], ids=repr)
def test_a_first_layer_that_looks_ahead_is_named_and_not_the_next(layer, after):
    layer.name = "seer"
    with pytest.raises(ValueError, match=r"^seer: can't stream"):
        tl.Network([tl.Input((12, 2)), layer, after]).stream(2)


def test_other_refusals():
    net = tl.Network([tl.Input((12, 2)), tl.Conv(2, 2, stride=2), tl.Pooling(3)])
    with pytest.raises(ValueError, match="multiple of the total stride, 6, not 4"):
        net.stream(4)
    with pytest.raises(ValueError, match="takes a vector"):
        tl.Network([tl.Input(3), tl.Linear(2)]).stream()
    with pytest.raises(ValueError, match="scale1: can't stream, as time runs along its channels"):
        tl.Network([tl.Input((2, 12)), tl.Scale(), tl.Transpose((0, 2, 1)), tl.Conv(2, 3)]).stream()
    stream = tl.Network([tl.Input((12, 2)), tl.Conv(2, 3)]).stream()
    with pytest.raises(ValueError, match="a stream already"):
        stream.stream()
    with pytest.raises(ValueError, match="a stream is for inference"):
        stream.train_step(np.ones((1, 1, 2)), np.ones((1, 1, 2)))


def test_a_stream_shares_the_weights_and_is_saved_with_its_past(tmp_path):
    net = tl.Network([tl.Input((9, 2)), tl.Conv(3, 3, name="conv"), tl.GRU(2, sequence=True)], seed=0)
    x, stream = np.random.default_rng(0).normal(size=(2, 9, 2)), net.stream()
    net["conv"].bias = [1, 2, 3]
    assert stream.memory().parameters == 0 and stream.state_dict().keys() == net.state_dict().keys()
    stream.predict(x[:, :1])
    stream.predict(x[:, 5:6], layer="conv")  # which must leave the past alone
    stream.save(tmp_path / "stream.timl")
    for each in tl.load(tmp_path / "stream.timl"), pickle.loads(pickle.dumps(stream)), stream:
        assert each.delay == 2
        assert_close(np.concatenate(fed(each, x[:, 1:], 1), 1)[:, 1:], net.predict(x), 1e-5)


@pytest.mark.parametrize("first", [0.5, np.nan])
def test_a_past_that_is_not_finite_is_saved_too(tmp_path, first):
    """A maximum's first history is minus infinity."""
    net = tl.Network([tl.Input((6, 1)), tl.Pooling(4, stride=1, padding=(3, 0, 0, 0))])
    x, stream = np.array([first, -1, -2, -3, -4, -5]).reshape(1, 6, 1), net.stream()
    stream.predict(x[:, :1])
    stream.save(tmp_path / "stream.timl")
    for each in tl.load(tmp_path / "stream.timl"), pickle.loads(pickle.dumps(stream)):
        np.testing.assert_array_equal(np.concatenate(fed(each, x[:, 1:], 1), 1), net.predict(x)[:, 1:])


@pytest.mark.parametrize("clock", [np.nan, -1, 1e30])
def test_a_damaged_clock_is_refused(tmp_path, clock):
    stream = tl.Network([tl.Input((6, 1)), tl.Pad((2, 0), mode="edge"), tl.Conv(1, 3)]).stream()
    stream.predict(np.ones((1, 1, 1)))
    stream.save(tmp_path / "good.timl")
    np.save(damaged := io.BytesIO(), np.full((1, 1), clock, np.float32))
    with zipfile.ZipFile(tmp_path / "good.timl") as good, zipfile.ZipFile(tmp_path / "bad.timl", "w") as bad:
        for name in good.namelist():
            bad.writestr(name, damaged.getvalue() if "clock" in name else good.read(name))
    with pytest.raises(tl.FormatError, match=r"conv1\.past: the state's clock must be from 0"):
        tl.load(tmp_path / "bad.timl")
