"""ArgMax against NumPy, through every way to run a network."""

import pickle

import numpy as np
import pytest
from helpers.draws import normal, randomised
from helpers.exported import Program
from helpers.paths import assert_plan_holds
from helpers.streams import fed

import timlpy as tl

SHAPES = (37,), (7, 19), (19, 5, 7)
each_axis = pytest.mark.parametrize(
    ("shape", "axis"), [(shape, axis) for shape in SHAPES for axis in (None, -1, *range(1, len(shape) + 1))]
)


def ties(shape):
    return np.random.default_rng(0).integers(-4, 5, (5, *shape)).astype(np.float32)


def expected(x, axis=None):
    return x.argmax(axis or (1 if x.ndim == 4 else -1), keepdims=True)


@each_axis
@pytest.mark.parametrize("dtype", ["float32", "float16", "int8"])
def test_the_first_of_the_largest(shape, axis, dtype, isa):
    net, x = tl.Network([tl.Input(shape), tl.ArgMax(axis=axis)], threads=3), ties(shape)
    net = net.quantize(x) if dtype == "int8" else net.copy(dtype=dtype)
    for each in net, pickle.loads(pickle.dumps(net)):
        assert each.predict(x).dtype == np.float32
        assert np.array_equal(each.predict(x), expected(x, axis))
    assert_plan_holds(net, training=False)


@each_axis
@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_on_a_gpu(shape, axis, dtype, gpu):
    net, x = tl.Network([tl.Input(shape), tl.ArgMax(axis=axis)], device=gpu, dtype=dtype), ties(shape)
    assert np.array_equal(net.predict(x), expected(x, axis))


@pytest.mark.parametrize("place", [0, 2])
def test_a_nan_is_no_answer(place, gpu):
    x = np.float32([[1, 3, 2, 0], [-np.inf] * 4, [0, np.inf, 1, np.inf]])
    x[0, place] = np.nan
    for where in "cpu", gpu:
        np.testing.assert_array_equal(
            tl.Network([tl.Input(4), tl.ArgMax()], device=where).predict(x), [[np.nan], [0], [1]]
        )


@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_a_large_index_stays_exact_and_later_layers_read_it(dtype):
    x = np.eye(5000, dtype=np.float32)[[4999, 3]]
    layers = [tl.Input(5000, name="x"), tl.ArgMax(name="best")]
    assert tl.Network(layers, dtype=dtype).predict(x).tolist() == [[4999], [3]]
    layers += [
        tl.Slice(3, 4, inputs="x", name="part"),
        tl.Concat(["best", "part"], name="both"),
        tl.Add(["both", "best"]),
    ]
    np.testing.assert_allclose(tl.Network(layers, dtype=dtype).predict(x), [[9998, 4999], [6, 4]], rtol=1e-3)


def segmenter(axis=None):
    layers = [tl.Input((2, 40, 12)), tl.Conv(8, 3), tl.Nonlinear("relu"), tl.Conv(21, 1, name="scores")]
    return randomised([*layers, tl.ArgMax(axis=axis)]), normal(np.random.default_rng(0), 20, 2, 40, 12)


@pytest.mark.parametrize("axis", [None, 2, 3])
@pytest.mark.parametrize(
    ("target", "machine"), [("portable", "sanitized"), ("cortex-m4", "m4"), ("avx2", "host")]
)
def test_in_int8_in_bands_and_in_c(axis, target, machine, tmp_path):
    net, x = segmenter(axis)
    small = net.quantize(x, tolerance=None)
    assert small.memory().float_layers == ("arg_max1",)
    raw = np.random.default_rng(0).integers(-128, 128, (2, 2, 40, 12), np.int8)
    wanted = expected(small.predict(raw, layer="scores", quantized=True), axis)
    assert np.array_equal(small.predict(raw, quantized=True), wanted)
    found = Program(small, tmp_path, machine, target=target).predict(raw).results()
    assert np.array_equal([outputs[0] for outputs in found], wanted)
    if axis != 2 and target != "avx2":  # the scores are never whole, nor floats
        assert small.memory(target=target).working < 21 * 38 * 10


def test_quantize_keeps_the_answers():
    net, x = segmenter()
    assert np.mean(net.quantize(x, tolerance=None).predict(x) != net.predict(x)) > 0.01
    assert np.mean(net.quantize(x, tolerance=0.02).predict(x) != net.predict(x)) <= 0.01


def test_a_stream():
    net = randomised([tl.Input((12, 3)), tl.Pad((2, 0)), tl.Conv(5, 3), tl.ArgMax()])
    x = normal(np.random.default_rng(0), 2, 12, 3)
    assert np.array_equal(np.concatenate(fed(net.stream(2), x, 2), 1), net.predict(x))
    with pytest.raises(ValueError, match="arg_max1: can't stream"):
        tl.Network([tl.Input((12, 3)), tl.LSTM(4, sequence=True), tl.ArgMax(axis=1)]).stream()


def test_a_stream_of_each_frames_peak():
    net = randomised([tl.Input((3, 8, 10)), tl.Pad((2, 1, 0, 1)), tl.Conv(6, 3), tl.ArgMax(axis=3)])
    x, stream = normal(np.random.default_rng(0), 2, 3, 8, 10), net.stream(2)
    peaks = [stream.predict(x[:, :, start : start + 2]) for start in range(0, 8, 2)]
    assert np.array_equal(np.concatenate(peaks, 2), net.predict(x))


def test_it_is_refused_in_a_loss_but_may_stand_beside_one():
    layers = [tl.Input(4), tl.Linear(3, name="scores"), tl.Softmax(name="y"), tl.ArgMax(inputs="scores")]
    x, y = np.eye(4), [0, 1, 2, 2]
    indices = tl.Network(layers[:2] + layers[3:])
    for call in indices.train_step, indices.fit, indices.evaluate:
        with pytest.raises(ValueError, match=r"arg_max1: \w+ needs scores, and this layer gives indices"):
            call(x, y)
    with pytest.raises(ValueError, match="arg_max1: no gradient passes"):
        tl.Network([*indices.layers, tl.Scale()]).train_step(x, np.zeros((4, 1)))
    net = tl.Network(layers, loss_weight={"arg_max1": 0}, optimizer=tl.SGD(1))
    net.fit(x, {"y": y}, epochs=30, progress=False)
    assert net.predict(x)["arg_max1"].ravel().tolist() == y


def test_an_axis_that_does_not_fit():
    with pytest.raises(ValueError, match="arg_max1: axis 2 is not one of a sample's"):
        tl.Network([tl.Input(4), tl.ArgMax(axis=2)])
    with pytest.raises(ValueError, match="arg_max1: a float32 holds indices up to"):
        tl.Network([tl.Input(2**24 + 1), tl.ArgMax()])
