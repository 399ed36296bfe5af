"""Operators and idioms as converters write them: floats against LiteRT, and int8 against TFLite Micro."""

import itertools
import struct

import numpy as np
import pytest
from helpers.compare import assert_close
from helpers.tflite_graphs import RELU, RELU6, RELU_N1_TO_1, SAME, TANH, VALID, Graph, schema
from helpers.tflite_runtimes import run_litert, run_micro, steps_apart

import timlpy as tl

pytest.importorskip("tflite")
pytestmark = pytest.mark.filterwarnings("error")
# TFLite Micro never sets the integer with which SPACE_TO_BATCH_ND pads, and LiteRT rounds in its own way.
BY_LITERT = {"on_micro": False, "steps": 2}
both = pytest.mark.parametrize("integer", [False, True], ids=["float", "int8"])


def samples(g, count=6):
    shapes = [(count, *g[index].shape[1:]) for index in g.graph.inputs]
    if g.integer:
        return [g.rng.integers(-128, 128, shape, np.int8) for shape in shapes]
    return [g.rng.standard_normal(shape, np.float32) for shape in shapes]


def predicted(net, x, **options):
    y = net.predict(dict(zip(net.inputs, x, strict=True)), **options)
    return list(y.values()) if isinstance(y, dict) else [y]


def check(g, folder, *outputs, x=None, steps=0, on_micro=True):
    """Returns the network. An int8 one must also keep its bits through a file of ours."""
    path, x = g.save(folder, *outputs), x or samples(g)
    net = tl.load(path, threads=1)
    ours = predicted(net, x, quantized=g.integer)
    theirs = run_micro(path, x, len(ours)) if g.integer and on_micro else run_litert(path, x)
    for one, other in zip(ours, theirs, strict=True):
        if g.integer:
            assert steps_apart(one, other) <= steps and len(np.unique(other)) > 2
        else:
            assert_close(one, other)
    if g.integer and not steps:
        net.save(folder / "again.tflite")
        again = tl.load(folder / "again.tflite")
        if all(again[name]._shape == net[name]._shape for name in net.inputs):
            for one, other in zip(ours, run_micro(folder / "again.tflite", x, len(ours)), strict=True):
                assert steps_apart(one, other) == 0
    return net


def kinds(net):
    return " ".join(type(layer).__name__ for layer in net.layers)


@both
@pytest.mark.parametrize(
    "options",
    [
        {"stride": (2, 3), "kernel": (4, 2), "fusedActivationFunction": RELU6},
        {"padding": VALID, "dilation": (2, 1), "fusedActivationFunction": RELU_N1_TO_1},
        {"groups": 2, "fusedActivationFunction": RELU},
        {"groups": "depthwise", "stride": (2, 2)},
        {"groups": "depthwise", "dilation": (3, 2)},
    ],
    ids=str,
)
def test_convolutions(options, integer, tmp_path):
    g = Graph(1, 9, 8, 4, integer=integer)
    g.conv(g.x, 8, **options)
    check(g, tmp_path)


@both
@pytest.mark.parametrize("kind", ["MAX_POOL_2D", "AVERAGE_POOL_2D"])
@pytest.mark.parametrize(("padding", "area"), [(SAME, (5, 3)), (VALID, (4, 2))])
def test_pooling(kind, padding, area, integer, tmp_path):
    g = Graph(1, 9, 8, 4, integer=integer)
    window = {
        "filterHeight": 3,
        "filterWidth": 4,
        "strideH": 2,
        "strideW": 3,
        "fusedActivationFunction": RELU,
    }
    g.op(kind, g.x, shape=(1, *area, 4), like=g.x, padding=padding, **window)
    check(g, tmp_path)


@both
@pytest.mark.parametrize(
    ("kernel", "stride", "padding", "size"),
    [
        (3, 2, SAME, 8),
        (3, 2, SAME, 7),
        (2, 2, VALID, 8),
        (4, 2, SAME, 8),
        (3, 3, VALID, 13),
        (3, 1, VALID, 6),
        (1, 2, SAME, 8),
    ],
)
def test_transposed_convolutions(kernel, stride, padding, size, integer, tmp_path):
    g = Graph(1, 4, 4, 3, integer=integer)
    (weights, bias), shape = g.weights(g.x, 5, kernel, kernel, 3), [1, size, size, 5]
    g.TRANSPOSE_CONV(shape, weights, g.x, bias, shape=shape, padding=padding, strideH=stride, strideW=stride)
    assert "ConvTranspose" in kinds(check(g, tmp_path))


def test_mediapipes_transposed_convolution_is_the_builtin_one(tmp_path):
    results = []
    for is_custom in (False, True):
        g = Graph(1, 4, 6, 3)
        (weights, bias), shape = g.weights(g.x, 2, 2, 2, 3), [1, 8, 12, 2]
        if is_custom:
            g.Convolution2DTransposeBias(
                g.x, weights, bias, shape=shape, customOptions=list(struct.pack("<3i", 1, 2, 2))
            )
        else:
            g.TRANSPOSE_CONV(shape, weights, g.x, bias, shape=shape, padding=SAME, strideH=2, strideW=2)
        results.append(tl.load(g.save(tmp_path)).predict(*samples(g)))
    np.testing.assert_array_equal(*results)


@both
def test_an_edge_impulse_classifier(integer, tmp_path):
    """Keras writes a Conv1D and its pooling with four axes, and works out shapes as it runs."""
    g = Graph(1, 96, integer=integer)
    batch = g.STRIDED_SLICE(
        g.SHAPE(g.x, shape=[2], dtype="int32", outType=2),
        [0],
        [1],
        [1],
        shape=[],
        dtype="int32",
        shrinkAxisMask=1,
    )
    x = g.RESHAPE(
        g.x, g.PACK(batch, 12, 8, shape=[3], dtype="int32", valuesCount=3), shape=(1, 12, 8), like=g.x
    )
    x = g.conv(g.EXPAND_DIMS(x, -3, shape=(1, 1, 12, 8), like=x), 6, (1, 3), fusedActivationFunction=RELU)
    x = g.SQUEEZE(x, shape=(1, 12, 6), like=x, squeezeDims=[-3])
    x = g.reshape(x, 1, 12, 1, 6)
    x = g.MAX_POOL_2D(x, shape=(1, 6, 1, 6), like=x, filterHeight=2, filterWidth=1, strideH=2, strideW=1)
    x = g.dense(g.RESHAPE(x, [-1, 36], shape=(1, 36), like=x), 5, by_row=True)
    g.SOFTMAX(x, beta=1.0, numbers=integer and (1 / 256, -128))
    net = check(g, tmp_path)
    assert kinds(net) == "Input Reshape Conv Nonlinear Pooling Reshape Linear Softmax"


@both
@pytest.mark.parametrize("blocks", [(2, 2), (3, 1), (1, 2), (2, 3)])
def test_a_dilation_by_way_of_the_batch(blocks, integer, tmp_path):
    g = Graph(1, 7, 8, 3, integer=integer)
    x, count = g.conv(g.x, 4), blocks[0] * blocks[1]
    crops = [[0, -size % block] for size, block in zip((7, 8), blocks, strict=True)]
    pads = [[block, block + crop[1]] for block, crop in zip(blocks, crops, strict=True)]
    area = [(size + sum(pad)) // block for size, pad, block in zip((7, 8), pads, blocks, strict=True)]
    x = g.SPACE_TO_BATCH_ND(x, list(blocks), pads, shape=(count, *area, 4), like=x)
    x = g.conv(x, 4, padding=VALID, groups="depthwise")
    x = g.BATCH_TO_SPACE_ND(x, list(blocks), crops, shape=(1, 7, 8, 4), like=x)
    g.ADD(x, g.values(4), fusedActivationFunction=RELU)
    assert kinds(check(g, tmp_path, **BY_LITERT)).startswith("Input Transpose Conv Pad Conv ")


@both
def test_a_causal_dilation_by_way_of_the_batch(integer, tmp_path):
    g = Graph(1, 12, 3, integer=integer)
    x = g.SPACE_TO_BATCH_ND(g.x, [4], [[4, 0]], shape=(4, 4, 3), like=g.x)
    x = g.conv(g.reshape(x, 4, 1, 4, 3), 5, (1, 2), padding=VALID)
    g.BATCH_TO_SPACE_ND(g.reshape(x, 4, 3, 5), [4], [[0, 0]], shape=(1, 12, 5), like=x)
    assert kinds(check(g, tmp_path, **BY_LITERT)) == "Input Pad Conv"


@both
def test_a_convolution_of_each_frame(integer, tmp_path):
    g = Graph(1, 3, 35, 2, integer=integer)
    g.reshape(g.conv(g.reshape(g.x, 3, 5, 7, 2), 4, stride=(2, 2)), 1, 3, 48)
    check(g, tmp_path)


@both
@pytest.mark.parametrize("kind", ["ADD", "SUB", "MUL"])
@pytest.mark.parametrize("other", [(1, 5, 6, 4), (1, 1, 1, 4), (1, 5, 1, 1), (4,), (6, 4), ()], ids=str)
def test_arithmetic(kind, other, integer, tmp_path):
    g = Graph(1, 5, 6, 4, integer=integer)
    operands = [g.values(*other), *([g.input(other)] if len(other) == 4 else [])]
    pairs = [pair for each in operands for pair in ((g.x, each), (each, g.x))]
    check(
        g,
        tmp_path,
        *(
            g.op(kind, *pair, shape=(1, 5, 6, 4), fusedActivationFunction=RELU6 * (pair[0] == g.x))
            for pair in pairs
        ),
    )


@both
@pytest.mark.parametrize("kind", ["MAXIMUM", "MINIMUM"])
def test_extremes(kind, integer, tmp_path):
    g = Graph(1, 5, 4, integer=integer)
    others = (
        g.input((1, 5, 4), numbers=g.numbers(g.x)),
        g.constant(np.int8([9]) if integer else [0.3], numbers=g.numbers(g.x)),
    )
    check(g, tmp_path, *(g.op(kind, g.x, other, like=g.x) for other in others))


FUNCTIONS = ["RELU", "LOGISTIC", "TANH", "HARD_SWISH", "ELU", "ABS", "LEAKY_RELU", "PRELU", "QUANTIZE"]


@pytest.mark.parametrize("kind", FUNCTIONS)
def test_tables_have_every_value_of_tflite_micro(kind, tmp_path):
    g, outputs = Graph(1, 256, 1, integer=True), []
    for _ in range(40):
        scale = 10 ** g.rng.uniform(-3, -0.3)
        x = g.x if not outputs else g.input((1, 256, 1), numbers=(scale, g.rng.integers(-128, 128)))
        numbers = {"LOGISTIC": (1 / 256, -128), "TANH": (1 / 128, 0)}.get(kind)
        numbers = numbers or (g.numbers(x)[0] * g.rng.uniform(0.3, 2), g.rng.integers(-128, 100))
        slopes = [g.values(1, 1, numbers=(0.005, g.rng.integers(-128, 128)))] if kind == "PRELU" else []
        options = {"alpha": g.rng.uniform(-0.5, 1)} if kind == "LEAKY_RELU" else {}
        outputs.append(g.op(kind, x, *slopes, numbers=numbers, **options))
    path, x = (
        g.save(tmp_path, *outputs),
        [np.arange(-128, 128, dtype=np.int8).reshape(1, 256, 1)] * len(outputs),
    )
    np.testing.assert_array_equal(
        predicted(tl.load(path), x, quantized=True), run_micro(path, x, len(outputs))
    )


@pytest.mark.parametrize("kind", ["RELU", "ABS", "LEAKY_RELU"])
def test_a_ratio_of_scales_that_float32_would_round_to_other_integers(kind, tmp_path):
    g = Graph(1, 256, integer=True, numbers=(0.028103229, 0))
    g.op(kind, g.x, numbers=(0.035984028, 0))
    check(g, tmp_path, x=[np.arange(-128, 128, dtype=np.int8)[np.newaxis]])


def test_float_functions(tmp_path):
    g = Graph(1, 5, 6, 4)
    x, positive = g.x, g.ADD(g.ABS(g.x), [0.5])
    plain = [
        *FUNCTIONS[:6],
        "RELU6",
        "RELU_N1_TO_1",
        "RELU_0_TO_1",
        "EXP",
        "SQUARE",
        "NEG",
        "GELU",
        "LOG_SOFTMAX",
    ]
    outputs = [g.op(kind, x) for kind in (*plain, "L2_NORMALIZATION")] + [
        g.op(kind, positive) for kind in ("LOG", "SQRT", "RSQRT")
    ]
    outputs += [
        g.GELU(x, approximate=True),
        g.LEAKY_RELU(x, alpha=0.2),
        g.SOFTMAX(x, beta=0.5),
        g.POW(positive, [1.5]),
    ]
    outputs += [g.PRELU(x, g.values(*shape)) for shape in ((1, 1, 4), (5, 6, 4), (1,))]
    outputs += [
        g.DIV(x, positive),
        g.DIV(x, g.values(4)),
        g.DIV(g.values(1, 5, 6, 4), positive),
        g.ADD_N(x, positive, x),
    ]
    outputs += [g.SQUARED_DIFFERENCE(x, other) for other in (positive, g.values(4))] + [
        g.MINIMUM(x, g.values(4))
    ]
    outputs.append(g.L2_POOL_2D(x, shape=(1, 3, 3, 4), filterHeight=3, filterWidth=3, strideH=2, strideW=2))
    outputs += [
        g.LOCAL_RESPONSE_NORMALIZATION(x, radius=radius, bias=2.0, alpha=0.3, beta=0.6) for radius in (1, 5)
    ]
    check(g, tmp_path, *outputs)


@both
def test_squeeze_and_excitation_with_a_swish(integer, tmp_path):
    g, gate = Graph(1, 5, 6, 4, integer=integer), integer and (1 / 256, -128)
    x = g.conv(g.x, 8)
    x = g.MUL(x, g.LOGISTIC(x, numbers=gate))
    shares = g.LOGISTIC(g.dense(g.MEAN(x, [1, 2], shape=(1, 8)), 8), numbers=gate)
    g.MUL(x, g.reshape(shares, 1, 1, 1, 8))
    check(g, tmp_path)


@both
@pytest.mark.parametrize("kind", ["MEAN", "REDUCE_MAX"])
@pytest.mark.parametrize("axes", [[1, 2], [1], [-2], [3], [1, 3]], ids=str)
def test_reductions(kind, axes, integer, tmp_path):
    g = Graph(1, 5, 6, 4, integer=integer)
    x, shape = g.conv(g.x, 4), np.zeros((1, 5, 6, 4)).sum(tuple(axes), keepdims=True).shape
    like = None if kind == "MEAN" else x
    outputs = (
        g.op(kind, x, axes, shape=shape, keepDims=True, like=like),
        g.op(kind, x, axes, shape=[1, *np.zeros(shape).squeeze().shape], like=x),
    )
    check(g, tmp_path, *outputs)


@pytest.mark.parametrize("classes", [2, 10, 300])
def test_log_softmax_has_the_bits_of_tflite_micro(classes, tmp_path):
    g = Graph(1, 20, classes, integer=True)
    others = [g.input((1, 20, classes), numbers=(scale, 9)) for scale in np.geomspace(0.002, 1.5, 12)]
    check(g, tmp_path, *(g.LOG_SOFTMAX(x, numbers=(1 / 16, 127)) for x in (g.x, *others)))


@pytest.mark.parametrize("kind", ["SUM", "SQUARED_DIFFERENCE", "L2_NORMALIZATION"])
def test_an_integer_operator_with_no_kernel_of_ours_runs_in_float(kind, tmp_path):
    g = Graph(1, 3, 6, integer=True)
    numbers = {"L2_NORMALIZATION": (1 / 128, 0)}.get(kind, (0.1, -20))
    others = {"SUM": [[1]], "SQUARED_DIFFERENCE": [g.values(6)]}.get(kind, [])
    g.op(kind, g.x, *others, numbers=numbers, shape=(1, 6) if kind == "SUM" else None)
    with pytest.warns(UserWarning, match=f"{kind} will run in float"):
        check(g, tmp_path, steps=1)


@both
@pytest.mark.parametrize("kind", ["RESIZE_BILINEAR", "RESIZE_NEAREST_NEIGHBOR"])
@pytest.mark.parametrize("flags", [{}, {"alignCorners": True}, {"halfPixelCenters": True}], ids=str)
def test_resizing(kind, flags, integer, tmp_path):
    g = Graph(1, 6, 14, 2, integer=integer)
    sizes = [[12, 28], [3, 7], [9, 46], [1, 5], [6, 41], [11, 3], [34, 1]]
    check(g, tmp_path, *(g.op(kind, g.x, size, shape=(1, *size, 2), like=g.x, **flags) for size in sizes))


@both
def test_moves(integer, tmp_path):
    g = Graph(1, 4, 6, 8, integer=integer)
    x = g.conv(g.x, 8)

    def moved(kind, *inputs, **options):
        return g.op(kind, x, *inputs, like=x, **options)

    low, high = g.SPLIT(3, x, shapes=[(1, 4, 6, 4)] * 2, like=x, numSplits=2)
    rows = moved("UNPACK", shapes=[(1, 6, 8)] * 4, num=4, axis=1)
    outputs = [
        g.CONCATENATION(high, low, high, shape=(1, 4, 6, 12), like=x, axis=-1),
        g.PACK(rows[2], rows[0], shape=(1, 6, 2, 8), like=x, valuesCount=2, axis=2),
        *moved("SPLIT_V", [1, -1], 2, shapes=[(1, 4, 1, 8), (1, 4, 5, 8)], numSplits=2),
        moved("TRANSPOSE", [0, 2, 3, 1], shape=(1, 6, 8, 4)),
        moved("SLICE", [0, 1, 0, 2], [1, 2, -1, 5], shape=(1, 2, 6, 5)),
        moved(
            "STRIDED_SLICE",
            [0, -1, 5, 1],
            [1, 0, 0, 7],
            [1, 1, -2, 3],
            shape=(1, 3, 2),
            shrinkAxisMask=2,
            endMask=4,
        ),
        moved("GATHER", [5, 0, 1, 1], shape=(1, 4, 4, 8), axis=2),
        moved("REVERSE_V2", [2]),
        moved("SPACE_TO_DEPTH", shape=(1, 2, 3, 32), blockSize=2),
        moved("DEPTH_TO_SPACE", shape=(1, 8, 12, 2), blockSize=2),
        moved("PAD", [[0, 0], [1, 0], [0, 2], [0, 3]], shape=(1, 5, 8, 11)),
        moved(
            "PADV2", [[0, 0], [1, 1], [0, 2], [1, 0]], g.values(1, numbers=g.numbers(x)), shape=(1, 6, 8, 9)
        ),
        *(
            moved(
                "MIRROR_PAD",
                [[0, 0], [size, 0], [1, size], [0, 0]],
                shape=(1, 4 + size, 7 + size, 8),
                mode=mode,
            )
            for mode, size in itertools.product((0, 1), (1, 3))
        ),
        g.BROADCAST_TO(
            moved("SLICE", [0] * 4, [1, 1, 6, 1], shape=(1, 1, 6, 1)),
            [1, 3, 6, 2],
            shape=(1, 3, 6, 2),
            like=x,
        ),
    ]
    check(g, tmp_path, *outputs)


def test_float_moves_and_sums(tmp_path):
    g = Graph(1, 4, 6)
    outputs = [
        g.TILE(g.x, [1, 2, 3], shape=(1, 8, 18)),
        g.STRIDED_SLICE(
            g.x, [0, 0, 1], [0, 0, 4], [1, 1, 1], shape=(1, 4, 1, 3), ellipsisMask=1, newAxisMask=2
        ),
        g.CONCATENATION(g.values(1, 1, 6), g.x, g.ZEROS_LIKE(g.x), shape=(1, 9, 6), axis=1),
        *(g.op(kind, g.x, [1], shape=(1, 6)) for kind in ("SUM", "REDUCE_MIN")),
        g.BATCH_MATMUL(g.x, g.values(1, 6, 3), shape=(1, 4, 3)),
        g.BATCH_MATMUL(g.x, g.values(3, 4), shape=(1, 6, 3), adjX=True, adjY=True),
        g.FULLY_CONNECTED(g.x, g.values(5, 24), None, shape=(1, 5)),
    ]
    check(g, tmp_path, *outputs)


@pytest.mark.parametrize("stride", [1, 2, -1, -2])
def test_a_slice_whose_end_is_an_offset(stride, tmp_path):
    g, outputs = Graph(1, 7), []
    for begin, length, masked in itertools.product((-9, -7, -3, 0, 2, 6), (1, 3), (0, 2)):
        first = np.arange(7)[None if masked else begin :: stride][:1]
        end = np.sign(stride) * length
        if first.size and 0 <= first[0] + end <= 7:  # LiteRT overruns its output beyond these
            options = {"shape": (1, len(range(7)[first[0] : first[0] + end : stride])), "beginMask": masked}
            outputs.append(g.STRIDED_SLICE(g.x, [0, begin], [1, end], [1, stride], offset=True, **options))
    check(g, tmp_path, *outputs)


def test_padding_with_minus_infinity_before_a_maximum(tmp_path):
    g = Graph(1, 6, 6, 2)
    x = g.PADV2(g.x, [[0, 0], [1, 1], [1, 1], [0, 0]], -np.inf, shape=(1, 8, 8, 2))
    g.MAX_POOL_2D(x, shape=(1, 3, 3, 2), padding=VALID, filterHeight=3, filterWidth=3, strideH=2, strideW=2)
    check(g, tmp_path)


@both
def test_a_dense_layer_on_each_pixel_and_a_softmax_with_a_temperature(integer, tmp_path):
    g = Graph(1, 4, 5, 3, integer=integer)
    g.SOFTMAX(g.dense(g.conv(g.x, 6), 7), beta=2.0, numbers=integer and (1 / 256, -128))
    check(g, tmp_path)


@pytest.mark.parametrize("kind", ["float16", "hybrid", "asymmetric", "int4", "sparse"])
def test_float_models_with_smaller_weights(kind, tmp_path):
    g = Graph(1, 8)
    stored, scales = g.rng.integers(-8, 8, (4, 8), np.int8), np.float32([0.1, 0.2, 0.3, 0.4])
    real = stored * scales[:, None]
    if kind == "float16":
        weights, real = g.DEQUANTIZE(g.constant(real.astype(np.float16))), real.astype(np.float16)
    elif kind == "hybrid":
        weights = g.constant(stored, numbers=(scales, 0))
    elif kind == "asymmetric":
        weights, real = (
            g.DEQUANTIZE(g.constant((stored + 100).astype(np.uint8), numbers=(0.1, 100))),
            stored * 0.1,
        )
    elif kind == "int4":
        nibbles = stored.view(np.uint8).reshape(-1, 2) & 15
        weights = g.constant(nibbles[:, 0] | nibbles[:, 1] << 4, (4, 8), "int4", numbers=(scales, 0))
    else:  # blocks of 1 by 4, of which these remain
        real = real * np.repeat(np.float32([[1, 0], [0, 0], [1, 1], [0, 1]]), 4, axis=1)
        sparsity, levels = schema.SparsityParametersT(), [schema.DimensionMetadataT() for _ in range(3)]
        sparsity.traversalOrder, sparsity.blockMap, sparsity.dimMetadata = [0, 1, 2], [1], levels
        levels[0].denseSize, levels[1].format, levels[2].denseSize = 4, 1, 4
        for field, values in (("arraySegments", [0, 1, 1, 3, 4]), ("arrayIndices", [0, 0, 1, 1])):
            vars(levels[1]).update({field: schema.Int32VectorT(), field + "Type": 1})
            getattr(levels[1], field).values = values
        weights = g.DENSIFY(g.constant(real.reshape(8, 4)[[0, 4, 5, 7]], (4, 8), sparsity=sparsity))
    g.FULLY_CONNECTED(g.x, weights, None, shape=(1, 4), name="y")
    path, x = g.save(tmp_path), samples(g)
    net = tl.load(path)
    assert net.dtype == "float32" and net["y"].trainable
    assert_close(net["y"].weight, real, 1e-6)
    assert_close(net.predict(*x), *run_litert(path, x), 0.02 if kind in ("hybrid", "int4") else 1e-4)


@pytest.mark.parametrize("dtype", ["float32", "uint8"])
def test_other_ends_around_int8(dtype, tmp_path):
    ends = {"dtype": dtype, "numbers": dtype == "uint8" and (0.02, 120)}
    g = Graph(1, 5, 5, 3, integer=True, **ends)
    y = g.conv(g.QUANTIZE(g.x, numbers=(0.02, -8)), 4)
    g.op("QUANTIZE" if dtype == "uint8" else "DEQUANTIZE", y, **ends)
    path, x = g.save(tmp_path), g.rng.integers(0, 256, (4, 5, 5, 3), np.uint8)
    net = tl.load(path)
    assert net["x"].quantization == (np.float32(0.02), -8)
    if dtype == "uint8":
        np.testing.assert_array_equal(
            net.predict((x ^ 128).view(np.int8), quantized=True).view(np.uint8) ^ 128, *run_micro(path, x)
        )
    else:
        x = x / np.float32(77) - 1
        np.testing.assert_array_equal(net.predict(x), *run_micro(path, x))


def test_an_old_uint8_model_runs_in_float_between_its_maps(tmp_path):
    g = Graph(1, 16, dtype="uint8", numbers=(0.02, 120))
    weights = g.constant(g.rng.integers(0, 256, (8, 16), np.uint8), numbers=(0.003, 140))
    bias = g.constant(g.rng.integers(-9000, 9000, 8, np.int32), numbers=(0.02 * 0.003, 0))
    g.FULLY_CONNECTED(g.x, weights, bias, shape=(1, 8), dtype="uint8", numbers=(6 / 255, 0))
    path, x = g.save(tmp_path), g.rng.integers(0, 256, (20, 16), np.uint8)
    with pytest.warns(UserWarning, match="FULLY_CONNECTED will run in float"):
        net = tl.load(path)
    assert (
        steps_apart(
            net.predict((x ^ 128).view(np.int8), quantized=True), (run_litert(path, x)[0] ^ 128).view(np.int8)
        )
        <= 1
    )


def test_a_float_operator_between_integer_ones(tmp_path):
    g = Graph(1, 5, 6, integer=True)
    x = g.EXP(g.DEQUANTIZE(g.dense(g.x, 4), dtype="float32"), dtype="float32")
    g.dense(g.QUANTIZE(x), 3)
    check(g, tmp_path)


def test_bytes_that_are_cast(tmp_path):
    g = Graph(1, 4, 5, 3, dtype="uint8")
    g.conv(g.MUL(g.CAST(g.x), [1 / 255]), 2)
    check(g, tmp_path, x=[g.rng.integers(0, 256, (3, 4, 5, 3), np.uint8)])


@pytest.mark.parametrize(
    "variant", [{}, {"cifg": True, "peephole": True}, {"outputs": 3, "peephole": True}], ids=str
)
@pytest.mark.parametrize("time_major", [False, True])
def test_lstms(variant, time_major, tmp_path):
    g = Graph(1, 6, 4)
    x = g.TRANSPOSE(g.x, [1, 0, 2], shape=(6, 1, 4)) if time_major else g.x
    (weights, states), width = g.lstm_inputs(4, 5, **variant), variant.get("outputs", 5)
    options = {"fusedActivationFunction": TANH, "cellClip": 0.7, "projClip": 0.9, "timeMajor": time_major}
    y = g.UNIDIRECTIONAL_SEQUENCE_LSTM(
        x, *weights, *states, *[None] * 4, shape=(*g[x].shape[:2], width), **options
    )
    g.STRIDED_SLICE(
        y,
        [-1] * 3,
        [0] * 3,
        [1] * 3,
        shape=(1, width),
        beginMask=5 + time_major,
        endMask=7,
        shrinkAxisMask=2 - time_major,
    )
    assert kinds(check(g, tmp_path)) == "Input LSTM"


def test_both_spellings_of_a_bidirectional_lstm(tmp_path):
    g, options = Graph(1, 6, 4), {"fusedActivationFunction": TANH, "timeMajor": False}
    (forward, first), (backward, second), (third, states) = (g.lstm_inputs(4, 5) for _ in range(3))
    whole = g.BIDIRECTIONAL_SEQUENCE_LSTM(
        g.x, *forward, *backward, *first, *second, *[None] * 9, shape=(1, 6, 10), mergeOutputs=True, **options
    )
    half = g.UNIDIRECTIONAL_SEQUENCE_LSTM(g.REVERSE_V2(g.x, [1]), *third, *states, shape=(1, 6, 5), **options)
    check(g, tmp_path, whole, g.REVERSE_V2(half, [1]))


def test_a_file_with_a_batch_of_four(tmp_path):
    g = Graph(4, 5, 5, 2)
    g.dense(g.reshape(g.conv(g.x, 3), 4, 75), 6)
    path, (x,) = g.save(tmp_path), samples(g, 4)
    assert_close(tl.load(path).predict(x[:3]), run_litert(path, x[None])[0][:3])


def test_open_sizes_constants_and_unused_inputs(tmp_path):
    g = Graph(1, 1, 1, 2, shapeSignature=[-1, -1, -1, 2])
    g.MUL(g.x, g.input([1], name="gain"))
    g.input([1, 3], name="spare")
    path = g.save(tmp_path)
    with pytest.raises(tl.FormatError, match=r"left open, as \('\?', '\?', 2\); give it with input_shape="):
        tl.load(path)
    with pytest.warns(UserWarning, match="no output needs the values of 'spare'"):
        net = tl.load(path, input_shape={"x": (3, 4, 2)}, constants={"gain": 3})
    x = g.rng.standard_normal((2, 3, 4, 2), np.float32)
    np.testing.assert_array_equal(net.predict(x), 3 * x)
