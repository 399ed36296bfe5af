"""Whatever scales an int8 layer has, TFLite Micro runs its file with the same bits, or saving is refused."""

import numpy as np
import pytest
from helpers.draws import normal
from helpers.tflite_exports import operators, wholly_int8
from helpers.tflite_graphs import RELU6, Graph
from helpers.tflite_runtimes import run_litert, run_micro, steps_apart

import timlpy as tl

pytest.importorskip("tflite")
pytestmark = pytest.mark.filterwarnings("error")
EVERY = np.arange(-128, 128, dtype=np.int8)
FRACTIONS = {"SOFTMAX": (1 / 256, -128), "LOGISTIC": (1 / 256, -128), "TANH": (1 / 128, 0)}


def check(g, folder, *x):
    """An import gives us a network with any numbers. Returns its integers."""
    net, path = tl.load(g.save(folder), threads=1), folder / "ours.tflite"
    net.save(path)
    expected = net.predict(dict(zip(net.inputs, x, strict=True)), quantized=True)
    assert steps_apart(expected, *run_micro(path, list(x))) == 0
    assert run_litert(path, list(x), "AUTO")[0].shape == expected.shape
    back = tl.load(path, threads=1)
    assert steps_apart(expected, back.predict(dict(zip(back.inputs, x, strict=True)), quantized=True)) == 0
    return expected


@pytest.mark.parametrize("kind", FRACTIONS)
@pytest.mark.parametrize("scale", [1.01 * 2**-26, 2**-26, 1e-8, 1e-9, 1e-30])
def test_tiny_logits(kind, scale, tmp_path):
    g = Graph(1, 8, integer=True, numbers=(scale, 3))
    g.op(kind, g.x, numbers=FRACTIONS[kind], **{"beta": 1.0} if kind == "SOFTMAX" else {})
    assert (check(g, tmp_path, EVERY.reshape(-1, 8)) == (-96 if kind == "SOFTMAX" else 0)).all()


@pytest.mark.parametrize("second", [0.03, 0.03 * (1 + 2**-21), 0.03 * (1 + 2**-18)])
@pytest.mark.parametrize("factor", [0.99, 1, 1.5, 7.3, 300])
def test_an_add_that_cancels(second, factor, tmp_path):
    g = Graph(1, 255, integer=True, numbers=(0.03, 0))
    g.ADD(g.x, g.input((1, 255), numbers=(second, 0)), numbers=(2 * second / 2**20 / factor, -7))
    x = EVERY[1:] + np.zeros((3, 1), np.int8)
    others = (np.arange(-1, 2)[:, None] - x).clip(-128, 127).astype(np.int8)
    assert len(np.unique(check(g, tmp_path, x, others))) >= 3


@pytest.mark.parametrize("cancels", [False, True])
def test_networks_whose_values_are_near_a_millionth(cancels, tmp_path):
    layers = [tl.Input((6,)), tl.Linear(4, bias=False, name="a")]
    if cancels:
        layers += [tl.Linear(4, bias=False, name="b", inputs="input1"), tl.Add(["a", "b"])]
    net, x = tl.Network([*layers, tl.Softmax()], seed=0), normal(np.random.default_rng(0), 50, 6)
    if cancels:
        net["b"].weight = net["a"].weight * np.float32(-1 + 1e-6)
    else:
        net["a"].weight = net["a"].weight * np.float32(1e-6)
    small, x = wholly_int8(net, x), (40 * x).astype(np.int8)
    small.save(path := tmp_path / "net.tflite")
    assert steps_apart(small.predict(x, quantized=True), *run_micro(path, x)) == 0


def test_a_hard_swish_whose_shifts_would_pass_16_bits(tmp_path):
    g = Graph(1, 256, integer=True, numbers=(1e-8, 0))
    g.HARD_SWISH(g.x, numbers=(1e-8, 0), name="it")
    net, path = tl.load(g.save(tmp_path)), tmp_path / "ours.tflite"
    with pytest.warns(UserWarning, match="no integer operator for it"):
        net.save(path)
    assert steps_apart(net.predict(EVERY[None], quantized=True), *run_micro(path, EVERY[None])) <= 1


def test_a_constant_that_cancels(tmp_path):
    g = Graph(1, 1, integer=True, numbers=(0.03, 0))
    g.ADD(g.x, g.constant(np.int8([-5]), numbers=(0.03, 0)), numbers=(1e-8, 9))
    assert set(check(g, tmp_path, EVERY[:, None]).flat) == {-128, 9, 127}


@pytest.mark.parametrize("factor", [255, 256, 1e4])
def test_a_product_that_saturates(factor, tmp_path):
    g = Graph(1, 2, integer=True, numbers=(0.5, 0))
    weights = g.constant(np.int8([[1, -1], [2, 1]]), numbers=([0.25, 1e-6], 0))
    g.FULLY_CONNECTED(g.x, weights, None, shape=(1, 2), numbers=(0.125 / factor, -128))
    x = np.stack([EVERY, EVERY // 2 * 2], axis=1)
    assert set(check(g, tmp_path, x)[:, 0]) == {-128, 127}


def test_a_limit_that_no_integer_reaches(tmp_path):
    g = Graph(1, 4, 4, 16, integer=True, numbers=(1e-10, 0))
    g.conv(g.x, 4, numbers=(1e-10, -128), fusedActivationFunction=RELU6)
    assert len(np.unique(check(g, tmp_path, EVERY.reshape(1, 4, 4, 16)))) > 10


def test_a_function_whose_floats_would_overflow_as_integers(tmp_path):
    g = Graph(1, 256, integer=True, numbers=(0.03, 0))
    g.GELU(g.x, approximate=True, numbers=(1e-12, 0))
    assert check(g, tmp_path, EVERY[None])[0, -1] == 127


@pytest.mark.parametrize("first", ["bias", "log", "exp"])
def test_a_float_layer_whose_values_are_far_beyond_the_next_ones_scale(first, tmp_path):
    g = Graph(1, 4)
    y = g.ADD(g.x, np.float32([-1e9, 1e9, 0, 0])) if first == "bias" else g.op(first.upper(), g.x)
    y = g.QUANTIZE(y, dtype="int8", numbers=(0.05, -100))
    g.op("RELU" if first == "bias" else "ABS", y, dtype="int8", like=y)
    net, x = tl.load(g.save(tmp_path)), np.float32([[0, 1, 2, 50]])
    net.save(path := tmp_path / "ours.tflite")
    expected = net.predict(x, quantized=True)
    assert steps_apart(expected, *run_micro(path, x)) == steps_apart(expected, *run_litert(path, x)) == 0


@pytest.mark.parametrize("kind", ["RELU", "RELU6", "ABS", "ELU", "LEAKY_RELU", "MUL", "MEAN", "dense"])
def test_factors_that_would_overflow_are_refused_by_name(kind, tmp_path):
    g = Graph(1, 4, 4, 16, integer=True)
    others = {"MUL": [g.x], "MEAN": [[1, 2]], "dense": [3]}.get(kind, [])
    (g.dense if kind == "dense" else getattr(g, kind))(g.x, *others, numbers=(1e-14, 0), name="it")
    with pytest.raises(tl.FormatError, match=r"\(\S+: its scales multiply its integers by"):
        tl.load(g.save(tmp_path)).save(tmp_path / "ours.tflite")
    assert not (tmp_path / "ours.tflite").exists()


def test_an_lstm_whose_gates_would_overflow_is_refused_by_name(tmp_path):
    net = tl.Network([tl.Input((5, 3)), tl.LSTM(4, name="it")], seed=0)
    small = wholly_int8(net, 1e12 * normal(np.random.default_rng(0), 20, 5, 3))
    with pytest.raises(tl.FormatError, match="it: its scales multiply its integers by"):
        small.save(tmp_path / "net.tflite")


def test_a_softmax_over_many_classes_of_like_odds(tmp_path):
    def softmax(classes):
        g = Graph(1, classes, integer=True, numbers=(0.05, 0))
        g.SOFTMAX(g.x, beta=1.0, numbers=FRACTIONS["SOFTMAX"], name="it")
        x = np.zeros((2, classes), np.int8)
        x[1, :3] = 127, 110, 90
        return g, x

    g, x = softmax(511)
    check(g, tmp_path, x)
    assert operators(tmp_path / "ours.tflite") == "SOFTMAX"
    for g, x in map(softmax, (512, 3000)):
        net = tl.load(g.save(tmp_path))
        with pytest.warns(UserWarning, match="no integer operator for it"):
            net.save(tmp_path / "ours.tflite")
        assert steps_apart(net.predict(x, quantized=True), *run_micro(tmp_path / "ours.tflite", x)) <= 1
