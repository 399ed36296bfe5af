"""16-bit maps: single operators as converters write them, and what an export has."""

import numpy as np
import pytest
from helpers.draws import normal, randomised
from helpers.tflite_exports import formats, operators, samples, saved, shapes_of_ends, tensor_types, versions
from helpers.tflite_graphs import RELU, RELU6, SAME, VALID, Graph, schema
from helpers.tflite_runtimes import run_litert, run_micro, steps_apart

import timlpy as tl

pytest.importorskip("tflite")
pytestmark = pytest.mark.filterwarnings("error")
FRACTION = (2**-15, 0)
EVERY = np.arange(-(2**15), 2**15, dtype=np.int16).reshape(1, -1, 1)


def graph(*shape):
    return Graph(1, *shape, integer="int16")


def predicted(path, x):
    net = tl.load(path, threads=1)
    y = net.predict(dict(zip(net.inputs, x, strict=True)), quantized=True)
    return net, list(y.values()) if isinstance(y, dict) else [y]


def check(g, folder, *outputs, x=None, run=run_micro, steps=0):
    """Returns the network. If TFLite Micro is the judge, it must keep its bits through a file of ours."""
    path = g.save(folder, *outputs)
    x = x or [g.integers(8, *g[index].shape[1:]) for index in g.graph.inputs]
    net, ours = predicted(path, x)
    theirs = run_micro(path, x, len(ours)) if run is run_micro else run(path, x)
    assert max(map(steps_apart, ours, theirs)) <= steps and all(len(np.unique(y)) > 2 for y in theirs)
    if run is run_micro and not steps:
        again, runs_on_micro = saved(net, folder)
        assert runs_on_micro
        x = [
            each.reshape(-1, *shape[1:])
            for each, shape in zip(x, shapes_of_ends(again)[0].values(), strict=True)
        ]
        assert max(map(steps_apart, ours, predicted(again, x)[1])) == 0
        assert max(map(steps_apart, ours, run_micro(again, x, len(ours)))) == 0
    return net


def transposed(g):
    (weights, bias), shape = g.weights(g.x, 5, 3, 3, 4), [1, 18, 16, 5]
    g.TRANSPOSE_CONV(shape, weights, g.x, bias, shape=shape, padding=SAME, strideH=2, strideW=2)


PRODUCTS = {
    "conv": lambda g: g.conv(g.x, 8, stride=(2, 1), fusedActivationFunction=RELU6),
    "groups": lambda g: g.conv(g.x, 8, groups=2, padding=VALID, dilation=(2, 1)),
    "depthwise": lambda g: g.conv(g.x, 8, groups="depthwise", fusedActivationFunction=RELU),
    "dense": lambda g: g.dense(g.reshape(g.x, 1, 288), 70),
    "dense by row": lambda g: g.dense(g.reshape(g.x, 1, 288), 70, by_row=True),
    "transposed": transposed,
}


@pytest.mark.parametrize("biases", ["int64", "int32", None])
@pytest.mark.parametrize("name", PRODUCTS)
def test_products(name, biases, tmp_path):
    g = graph(9, 8, 4)
    g.biases = biases or "int64"
    PRODUCTS[name](g)
    if not biases:
        g.graph.operators[-1].inputs.pop()
    if biases != "int32" or name not in ("depthwise", "transposed"):
        assert formats(check(g, tmp_path)) == [("int16", "int8")]
        return
    # TFLite Micro would read these biases as int64.
    x = [g.integers(2, 9, 8, 4)]
    net, (ours,) = predicted(g.save(tmp_path), x)
    with pytest.warns(UserWarning, match="wider sums"):
        net.save(tmp_path / "again.tflite")
    assert steps_apart(ours, *run_micro(tmp_path / "again.tflite", x)) <= 2
    if name == "transposed":
        check(g, tmp_path, run=run_litert)


def test_an_option_says_that_sums_without_a_bias_have_32_bits(tmp_path):
    g = graph(288)
    g.dense(g.x, 70, quantizedBiasType=schema.TensorType.INT32)
    g.graph.operators[-1].inputs.pop()
    check(g, tmp_path)


@pytest.mark.parametrize("kind", ["ADD", "SUB", "MUL"])
@pytest.mark.parametrize("other", [(1, 5, 6, 40), (1, 1, 1, 40), (40,), ()], ids=str)
def test_arithmetic(kind, other, tmp_path):
    g = graph(5, 6, 40)
    operands = [g.values(*other), *([g.input(other)] if len(other) == 4 else [])]
    pairs = [pair for each in operands for pair in ((g.x, each), (each, g.x))]
    numbers = (7e-4, 0) if kind == "MUL" else None
    outputs = [g.op(kind, *pair, shape=(1, 5, 6, 40), numbers=numbers) for pair in pairs]
    # A SUB is an Add of the negative, which -32768 lacks.
    x = [g.integers(8, *g[index].shape[1:]).clip(-32767) for index in g.graph.inputs]
    check(g, tmp_path, *outputs, x=x)


def test_the_lowest_integer_as_a_constant_that_is_taken_away(tmp_path):
    g = graph(50, 2)
    g.SUB(g.x, g.constant(np.int16([-32768, 32767])), numbers=(5e-4, 0))
    check(g, tmp_path, steps=1)


@pytest.mark.parametrize("kind", ["MAXIMUM", "MINIMUM"])
def test_extremes(kind, tmp_path):
    g = graph(*EVERY.shape[1:])
    others = g.input(EVERY.shape, numbers=g.numbers(g.x)), g.constant(np.int16([900]), numbers=g.numbers(g.x))
    outputs = [g.op(kind, g.x, other, like=g.x) for other in others]
    path, x = g.save(tmp_path, *outputs), [EVERY, EVERY[:, ::-1].copy()]
    np.testing.assert_array_equal(predicted(path, x)[1], run_micro(path, x, 2))


@pytest.mark.parametrize("kind", ["RELU", "LOGISTIC", "TANH", "ABS", "LEAKY_RELU", "PRELU", "QUANTIZE"])
def test_functions_have_every_value_of_tflite_micro(kind, tmp_path):
    g, outputs = graph(*EVERY.shape[1:]), []
    for scale in (None, 2**-12, 2**-11, 2**-13, 2**-9, *10 ** g.rng.uniform(-6, -2, 8)):
        x = g.input(EVERY.shape, numbers=(scale, 0)) if scale else g.x
        numbers = FRACTION if kind in ("LOGISTIC", "TANH") else (g.numbers(x)[0] * g.rng.uniform(0.3, 2), 0)
        slope = g.rng.integers(-128, 128, (1, 1), np.int8)
        slopes = [g.constant(slope, numbers=(0.005, g.rng.integers(-128, 128)))] if kind == "PRELU" else []
        options = {"alpha": g.rng.uniform(-0.5, 1)} if kind == "LEAKY_RELU" else {}
        outputs.append(g.op(kind, x, *slopes, numbers=numbers, **options))
    check(g, tmp_path, *outputs, x=[EVERY] * len(outputs))


@pytest.mark.parametrize("maps", ["int8", "int16"])
def test_the_ties_of_a_leaky_relu_whose_slope_is_negative(maps, tmp_path):
    g = Graph(1, 200, integer=maps)
    check(g, tmp_path, *(g.LEAKY_RELU(g.x, alpha=alpha, like=g.x) for alpha in (-0.5, -0.375, -1.5)))


def test_conversions_between_8_and_16_bits(tmp_path):
    g = graph(*EVERY.shape[1:])
    narrow = [g.QUANTIZE(g.x, dtype="int8") for _ in range(6)]
    wide = [g.QUANTIZE(x) for x in narrow]
    check(g, tmp_path, *narrow, *wide, x=[EVERY])


def test_the_same_scale_in_another_format_is_another_map(tmp_path):
    g = graph(*EVERY.shape[1:])
    narrow = g.reshape(g.QUANTIZE(g.x, dtype="int8", like=g.x), *EVERY.shape)
    g[narrow].type = schema.TensorType.INT8
    check(g, tmp_path, g.QUANTIZE(narrow, like=g.x), x=[EVERY])


@pytest.mark.parametrize("classes", [2, 10, 1000])
def test_softmax(classes, tmp_path):
    g = graph(10, classes)
    others = [g.input((1, 10, classes), numbers=(scale, 0)) for scale in np.geomspace(1e-5, 1e-3, 8)]
    check(g, tmp_path, *(g.SOFTMAX(x, beta=1.0, numbers=FRACTION) for x in (g.x, *others)))


def test_pooling_and_moves(tmp_path):
    g, window = graph(9, 8, 6), {"filterHeight": 3, "filterWidth": 4, "strideH": 2, "strideW": 3}
    x = g.conv(g.x, 6)
    pads, border = [[0, 0], [1, 0], [0, 2], [0, 0]], g.constant(np.int16([-9000]), numbers=g.numbers(x))
    check(
        g,
        tmp_path,
        g.MAX_POOL_2D(x, shape=(1, 5, 3, 6), like=x, **window),
        g.AVERAGE_POOL_2D(x, shape=(1, 5, 3, 6), like=x, **window),
        g.MEAN(x, [1, 2], shape=(1, 1, 1, 6), keepDims=True, numbers=(3e-5, 0)),
        g.MEAN(x, [1, 2], shape=(1, 6), like=x),
        g.MEAN(x, [3], shape=(1, 9, 8)),
        g.PAD(x, pads, shape=(1, 10, 10, 6), like=x),
        g.PADV2(x, pads, border, shape=(1, 10, 10, 6), like=x),
        g.RESIZE_NEAREST_NEIGHBOR(x, [13, 16], shape=(1, 13, 16, 6), like=x),
        g.CONCATENATION(x, x, axis=3, shape=(1, 9, 8, 12), like=x),
    )


@pytest.mark.parametrize("flags", [{}, {"alignCorners": True}, {"halfPixelCenters": True}], ids=str)
def test_a_linear_resize_has_the_bits_of_litert(flags, tmp_path):
    g, sizes = graph(6, 14, 2), [[12, 28], [3, 7], [9, 46], [11, 3]]
    outputs = [g.RESIZE_BILINEAR(g.x, size, shape=(1, *size, 2), like=g.x, **flags) for size in sizes]
    check(g, tmp_path, *outputs, run=run_litert)


def wide(layers):
    net = randomised(layers, threads=1)
    return net.quantize(samples(net, 30), maps="int16", tolerance=None)


def test_an_export_has_16_bit_ends_64_bit_biases_and_true_versions(tmp_path):
    net = wide(
        [
            tl.Input((3, 8, 8), name="x"),
            tl.Conv(4, 3, padding=1, bias=False, name="a"),
            tl.Conv(4, 3, padding=1, groups=4, name="b"),
            tl.Add(inputs=["a", "b"]),
            tl.Pooling(2),
            tl.Linear(5, name="c"),
            tl.Softmax(name="y"),
        ]
    )
    path, runs_on_micro = saved(net, tmp_path)
    types = tensor_types(path)
    assert runs_on_micro and [types[name] for name in ("x", "y", "a.weight")] == ["INT16", "INT16", "INT8"]
    assert {types[name + ".bias"] for name in "abc"} == {"INT64"}
    expected = {"CONV_2D": 4, "DEPTHWISE_CONV_2D": 5, "ADD": 3, "MAX_POOL_2D": 3, "RESHAPE": 1}
    assert versions(path) == expected | {"FULLY_CONNECTED": 7, "SOFTMAX": 3}


@pytest.mark.parametrize(
    "layer",
    [tl.Pad(2, mode="reflect"), tl.Pad(2, mode="edge"), tl.ArgMax()],
    ids=["reflect", "edge", "arg_max"],
)
def test_moves_that_tflite_micro_lacks_in_16_bits_are_exact_in_float(layer, tmp_path):
    net = wide([tl.Input((9, 6)), layer])
    path, runs_on_micro = saved(net, tmp_path)
    x = np.random.default_rng(0).integers(-(2**15), 2**15, (5, 9, 6), np.int16)
    assert runs_on_micro and "DEQUANTIZE" in operators(path)
    np.testing.assert_array_equal(net.predict(x, quantized=True), *run_micro(path, x))


@pytest.mark.parametrize("maps", [("int8", "int16"), ("int16", "int8")])
def test_a_final_state_in_another_format_than_its_layer(maps, tmp_path):
    net = randomised(
        [tl.Input((5, 4)), tl.LSTM(6, sequence=True, name="a"), tl.FinalState(name="b")], threads=1
    )
    x = samples(net, 30)
    first, second = (net.quantize(x, maps=each, tolerance=None).layers for each in maps)
    small = tl.Network([*first[:2], second[2]], threads=1)
    assert abs(small.predict(x) - net.predict(x)).max() < 0.05
    stored = np.random.default_rng(0).integers(-128, 128, (9, 5, 4)).astype(maps[0]) << 6 * (
        maps[0] == "int16"
    )
    path, _ = saved(small, tmp_path)
    assert steps_apart(small.predict(stored, quantized=True), *run_micro(path, stored)) == 0


def test_a_16_bit_lstm_is_for_tflite_micro_alone(tmp_path):
    with pytest.warns(UserWarning, match=r"LiteRT lacks a 16-bit LSTM \(memory\)"):
        wide([tl.Input((5, 4)), tl.LSTM(6, name="memory")]).save(tmp_path / "net.tflite")
    with pytest.raises(tl.FormatError, match=r"Micro lacks an LSTM's peephole .*LiteRT lacks a 16-bit LSTM"):
        wide([tl.Input((5, 4)), tl.LSTM(6, peephole=True)]).save(tmp_path / "net.tflite")


WITHOUT_A_TWIN = {
    "gru": (lambda: tl.GRU(8, sequence=True), 1, 20),
    "layer norm": (tl.LayerNorm, 1, 1),
    "group norm": (lambda: tl.GroupNorm(2), 1, 1),
    "log softmax": (lambda: tl.Softmax(log=True), 0, 1),
    "silu": (lambda: tl.Nonlinear("silu"), 0, 1),
    "hard swish": (lambda: tl.Nonlinear("hard_swish"), 0, 1),
    "resize": (lambda: tl.Resize(scale=2, method="linear"), 0, 1),
}


@pytest.mark.parametrize("maps", ["int8", "int16"])
@pytest.mark.parametrize("name", WITHOUT_A_TWIN)
def test_layers_with_no_integer_operator_are_near(name, maps, tmp_path):
    make, *bounds = WITHOUT_A_TWIN[name]
    steps = bounds[maps == "int16"]
    x = normal(np.random.default_rng(0), 40, 12, 16)
    net = randomised([tl.Input((12, 16)), make()], threads=1).quantize(x, maps=maps, tolerance=None)
    path, is_exact = saved(net, tmp_path)
    scale, zero_point = net.layers[0].quantization
    stored = net.layers[0]._quantized.element.saturate(np.round(x / scale) + zero_point)
    assert steps_apart(net.predict(stored, quantized=True), *run_micro(path, stored)) <= steps
    assert is_exact == (steps == 0)
