"""Quantised ONNX models, against ONNX Runtime's unoptimised run."""

import numpy as np
import pytest
from helpers.draws import normal
from helpers.onnx_graphs import Graph, assert_imports, kinds, onnx, run
from helpers.onnx_quantized import quantize, signed, steps_apart

import timlpy as tl

quantization = pytest.importorskip("onnxruntime.quantization")
QDQ, OPERATORS = quantization.QuantFormat.QDQ, quantization.QuantFormat.QOperator
INT8, UINT8 = quantization.QuantType.QInt8, quantization.QuantType.QUInt8
THEIRS = "com.microsoft"

# Without VNNI, ONNX Runtime's QLinear ops saturate on weights of all 8 bits.
STYLES = {
    "qdq": {"quant_format": QDQ},
    "qdq by channel": {"quant_format": QDQ, "per_channel": True, "activation_type": UINT8},
    "qdq symmetric": {"quant_format": QDQ, "extra_options": {"ActivationSymmetric": True}},
    "qdq float weights": {"extra_options": {"AddQDQPairToWeight": True, "QuantizeBias": False}},
    "operators": {"quant_format": OPERATORS, "activation_type": UINT8, "reduce_range": True},
    "operators by channel": {"quant_format": OPERATORS, "per_channel": True, "reduce_range": True},
}


def conv(g, x, inputs, outputs, kernel=3, group=1, **attributes):
    weights = g.weights(outputs, inputs // group, kernel, kernel) / kernel
    return g.Conv(x, weights, g.weights(outputs), pads=[kernel // 2] * 4, group=group, **attributes)


def residual():
    g = Graph("n", 3, 12, 12)
    x = g.MaxPool(g.Relu(conv(g, "x", 3, 8)), kernel_shape=[2, 2], strides=[2, 2])
    y = g.Clip(conv(g, x, 8, 8, group=8), 0.0, 6.0)
    x = g.Flatten(g.Relu(g.Add(conv(g, y, 8, 8, 1), x)))
    x = g.Relu(g.Gemm(x, g.weights(20, 288), g.weights(20), transB=1))
    g.Softmax(g.Add(g.MatMul(x, 4 * g.weights(20, 5)), g.weights(5)))
    return g


def branches():
    g = Graph("n", 4, 8, 8)
    x = g.LeakyRelu(conv(g, g.Pad("x", [0, 0, 1, 1, 0, 0, 1, 1]), 4, 6), alpha=0.1)
    gate = g.Sigmoid(conv(g, g.GlobalAveragePool(x), 6, 6, 1))
    mean = g.AveragePool(g.Mul(x, gate), kernel_shape=[2, 2], strides=[2, 2])
    x = g.Concat(mean, conv(g, x, 6, 4, group=2, strides=[2, 2]), axis=1)
    x = g.Resize(g.Mul(x, g.weights(10, 1, 1)), "", [1.0, 1.0, 2.0, 2.0])
    g.Transpose(conv(g, x, 10, 3), perm=[0, 2, 3, 1])
    return g


def sequence():
    g = Graph("n", 16, 5)
    x = g.Relu(g.Conv(g.Transpose("x", perm=[0, 2, 1]), g.weights(8, 5, 3), g.weights(8), dilations=[2]))
    x = g.AveragePool(x, kernel_shape=[3], pads=[1, 1], count_include_pad=1)
    left, right = g.Split(g.MatMul(g.Transpose(x, perm=[0, 2, 1]), g.weights(8, 6)), axis=2, outputs=2)
    g.Gemm(g.Reshape(g.Mul(left, right), [0, -1]), g.weights(36, 4), g.weights(4))
    return g


def mixed():
    """With ops that have no integer kernel, or that the quantiser leaves alone."""
    g = Graph("n", 3, 6, 6)
    x = g.Relu(conv(g, g.Div(g.Sub("x", g.weights(3, 1, 1)), 2.0), 3, 4))
    x = g.Relu(g.ConvTranspose(x, g.weights(4, 4, 2, 2), strides=[2, 2]))
    y = g.AveragePool(x, kernel_shape=[3, 3], pads=[1] * 4)
    x = g.BatchNormalization(g.Sub(x, y), *(g.weights(4) + 1 for _ in range(4)))
    x = conv(g, g.HardSigmoid(conv(g, g.Tanh(x), 4, 4)), 4, 4)
    x = g.PRelu(conv(g, g.LRN(x, size=3, alpha=0.5), 4, 4), g.weights(4, 1, 1))
    g.LogSoftmax(conv(g, g.Elu(g.Exp(conv(g, x, 4, 4))), 4, 3), axis=1)
    return g


def quantized(make, folder, **options):
    source = make().save(folder)
    x = normal(np.random.default_rng(2), 24, *tl.load(source).layers[0]._raw_shape)
    return quantize(source, folder / "small.onnx", x[8:], **options), x[:8]


def floats(net):
    return [type(layer).__name__ for layer in net.layers if not layer.quantization]


def rms(values):
    return np.sqrt(np.mean(np.square(values)))


def assert_agrees(path, x, folder, original):
    """Each rounding is within a step. At the end, two runs differ as independent errors of one size do."""
    apart = steps_apart(path, x, folder)
    assert len(apart) > 3
    assert {name: steps.max() for name, steps in apart.items() if steps.max() > 1} == {}
    net = tl.load(path, threads=1)
    assert net.dtype == "int8"
    (expected,), (unquantized,) = run(path, x).values(), run(original, x).values()
    assert rms(net.predict(x) - expected) < 2**0.5 * rms(unquantized - expected)
    return net


@pytest.mark.parametrize("style", STYLES)
@pytest.mark.parametrize("make", [residual, branches, sequence])
def test_every_layer_is_int8_and_within_a_step(make, style, tmp_path):
    path, x = quantized(make, tmp_path, **STYLES[style])
    assert floats(assert_agrees(path, x, tmp_path, tmp_path / "model.onnx")) == []


@pytest.mark.parametrize("style", ["qdq", "operators"])
def test_float_layers_run_between_integer_ones(style, tmp_path):
    path, x = quantized(mixed, tmp_path, **STYLES[style])
    kept = floats(assert_agrees(path, x, tmp_path, tmp_path / "model.onnx"))
    assert ("ConvTranspose" in kept) == (style == "operators")  # which leaves its weights float
    assert kept and "Conv" not in kept


@pytest.mark.parametrize("weights", ["QInt8", "QInt4"])
@pytest.mark.parametrize("make", [residual, branches, sequence])
def test_symmetric_16_bit_maps_stay_so(make, weights, tmp_path):
    options = {"ActivationSymmetric": True, "WeightSymmetric": True, "UseQDQContribOps": False}
    types = {"activation_type": quantization.QuantType.QInt16, "weight_type": quantization.QuantType[weights]}
    path, x = quantized(make, tmp_path, per_channel=True, extra_options=options, **types)
    # The factor of a 64-bit sum has 15 bits, which at the ends of the range is worth one more step.
    assert max(steps.max() for steps in steps_apart(path, x, tmp_path).values()) <= 2
    net = tl.load(path, threads=1)
    assert floats(net) == [] and {layer._quantized.element.name for layer in net.layers} == {"int16"}
    assert weights[1:].lower() in {layer._quantized.weight_element.name for layer in net.layers}


@pytest.mark.parametrize("kind", ["QInt16", "QUInt16"])
@pytest.mark.parametrize("make", [residual, branches])
def test_16_bit_maps_with_zero_points_run_in_float(make, kind, tmp_path):
    path, x = quantized(make, tmp_path, activation_type=quantization.QuantType[kind])
    (expected,), net = run(path, x).values(), tl.load(path, threads=1)
    assert "Conv" in floats(net) and abs(net.predict(x) - expected).max() < 1e-3 * abs(expected).max()


@pytest.mark.parametrize("form", [QDQ, OPERATORS])
def test_asymmetric_weights_that_pass_int8_run_in_float(form, tmp_path):
    path, x = quantized(residual, tmp_path, quant_format=form, activation_type=UINT8, weight_type=UINT8)
    assert "Conv" in floats(assert_agrees(path, x, tmp_path, tmp_path / "model.onnx"))


@pytest.mark.parametrize("style", ["qdq", "qdq symmetric", "operators"])
def test_relus_are_fused_and_nothing_is_converted(style, tmp_path):
    net = tl.load(quantized(residual, tmp_path, **STYLES[style])[0])
    assert kinds(net) == (
        "Conv Nonlinear Pooling Conv Nonlinear Conv Add Nonlinear Linear Nonlinear Linear Scale Softmax"
        + " Reshape" * (style == "qdq symmetric")  # which rounds its Softmax to 127 steps
    )
    for layer in net.layers[1:14]:
        assert layer._quantized.inputs == tuple(net[name].quantization for name in layer.inputs)
        if isinstance(layer, tl.Nonlinear):
            assert layer._quantized.inputs == (layer.quantization,)


def test_an_import_saves_and_has_a_float_copy(tmp_path):
    path, x = quantized(residual, tmp_path, per_channel=True)
    net = tl.load(path)
    net.save(tmp_path / "small.timl")
    back = tl.load(tmp_path / "small.timl")
    assert back.dtype == "int8" and np.array_equal(back.predict(x), net.predict(x))
    real = tl.load(path, dtype="float32")  # the file has no ReLUs, as its ranges start at 0
    (expected,) = run(tmp_path / "model.onnx", x).values()
    assert real.dtype == "float32" and abs(real.predict(x) - expected).max() < 0.02


@pytest.mark.parametrize(
    "before",
    [
        lambda g: g.Mul("x", conv(g, "x", 4, 4)),
        lambda g: g.InstanceNormalization("x", g.weights(4) + 1, g.weights(4)),
    ],
    ids=["product", "norm"],
)
def test_a_float_copy_has_the_relu_that_the_quantiser_dropped(before, tmp_path):
    def make():
        g = Graph("n", 4, 6, 6)
        conv(g, g.Relu(before(g)), 4, 3)
        return g

    path, x = quantized(make, tmp_path)
    assert "Relu" not in {node.op_type for node in onnx.load(path).graph.node}
    (expected,) = run(tmp_path / "model.onnx", x).values()
    for net in tl.load(path), tl.load(path, dtype="float32"):
        assert kinds(net).endswith("Nonlinear Conv")
        assert rms(net.predict(x) - expected) < 0.1 * rms(expected)


def test_the_nicla_model_is_all_integers(shared_data, tmp_path):
    folder = shared_data / "edge_models"
    x = np.random.default_rng(0).random((1, 3, 12, 12), np.float32).repeat(8, 2).repeat(8, 3)
    assert (
        floats(assert_agrees(folder / "nicla_trash_int8.onnx", x, tmp_path, folder / "nicla_trash.onnx"))
        == []
    )


def saved(g, folder):
    model = g.model()
    model.opset_import.append(onnx.helper.make_opsetid(THEIRS, 1))
    onnx.save(model, folder / "model.onnx")
    return folder / "model.onnx"


def filters(g, *shape, zero=0, dtype=np.int8):
    """With their scale and zero point."""
    return (g.rng.integers(-64, 64, shape) + zero).astype(dtype), 0.01, dtype(zero)


def nibbles(g, values, kind="INT4", raw=True):
    """The name of a new 4-bit constant."""
    halves = np.append(values.ravel(), [0] * (values.size % 2)).astype(np.uint8) & 15
    packed, name = halves[::2] | halves[1::2] << 4, f"nibbles{len(g.initializers)}"
    data = {"raw_data": packed.tobytes()} if raw else {"int32_data": packed.tolist()}
    code = onnx.TensorProto.DataType.Value(kind)
    g.initializers.append(onnx.TensorProto(name=name, dims=values.shape, data_type=code, **data))
    return name


@pytest.mark.parametrize("raw", [True, False])
@pytest.mark.parametrize(
    ("kind", "zero", "stored"), [("INT4", 0, "int4"), ("UINT4", 8, "int4"), ("UINT4", 3, "int8")]
)
def test_4_bit_weights_stay_so_where_they_fit(kind, zero, stored, raw, tmp_path):
    g, code = Graph("n", 7, opset=21), (0.0311, np.int8(0))
    integers = np.arange(35).reshape(7, 5) % 16 - 8 * (kind == "INT4")
    weights = g.DequantizeLinear(
        nibbles(g, integers, kind, raw), 0.0213, nibbles(g, np.array(zero), kind, raw)
    )
    y = g.MatMul(g.DequantizeLinear(g.QuantizeLinear("x", *code), *code), weights)
    g.QuantizeLinear(y, *code)
    apart = steps_apart(path := g.save(tmp_path), normal(g.rng, 20, 7), tmp_path)
    (linear,) = (layer for layer in tl.load(path).layers if isinstance(layer, tl.Linear))
    assert (
        max(steps.max() for steps in apart.values()) <= 1 and linear._quantized.weight_element.name == stored
    )


def test_float_weights_are_cut_to_4_bits_where_the_file_rounds_them_so(tmp_path):
    g = Graph("n", 7, opset=21)
    code = 0.02, nibbles(g, np.array(0))
    g.MatMul("x", g.DequantizeLinear(g.QuantizeLinear(g.weights(7, 5), *code), *code))
    assert assert_imports(g.save(tmp_path)).dtype == "float32"


@pytest.mark.parametrize("groups", [1, 2, 4])
@pytest.mark.parametrize("scales", [0.01, [0.011, 0.02, 0.007]], ids=["by tensor", "by channel"])
def test_a_transposed_convolution_has_integers(groups, scales, tmp_path):
    g, code = Graph("n", 4, 5, 6), (0.0311, np.int8(3))
    weights = g.DequantizeLinear(filters(g, 4, 3, 3, 2)[0], scales, axis=1)
    x = g.DequantizeLinear(g.QuantizeLinear("x", *code), *code)
    y = g.ConvTranspose(x, weights, g.weights(3 * groups), strides=[2, 3], pads=[1, 0, 0, 1], group=groups)
    g.QuantizeLinear(y, *code)
    apart = steps_apart(path := g.save(tmp_path), normal(g.rng, 3, 4, 5, 6), tmp_path)
    assert max(steps.max() for steps in apart.values()) <= 1 and floats(tl.load(path)) == []


@pytest.mark.parametrize(
    ("scale", "kept"), [(1 / 16, []), (0.04, []), (0.02, ["Softmax"]), (0.1, ["Softmax"])]
)
def test_a_log_softmax_has_integers_where_sixteenths_down_to_minus_16_will_do(scale, kept, tmp_path):
    g, code = Graph("n", 10), (0.1, np.int8(3))
    g.QuantizeLinear(
        g.LogSoftmax(g.DequantizeLinear(g.QuantizeLinear("x", *code), *code)), scale, np.int8(127)
    )
    apart = steps_apart(path := g.save(tmp_path), 4 * normal(g.rng, 200, 10), tmp_path)
    assert max(steps.max() for steps in apart.values()) <= 1 and floats(tl.load(path)) == kept


def pad_pool_conv(g, code):
    x = g.MaxPool(g.Pad("x", [0, 0, 1, 1, 0, 0, 1, 1]), kernel_shape=[2, 2])
    g.QLinearConv(x, *code, *filters(g, 5, 4, 3, 3), 0.2, code[1], np.arange(5, dtype=np.int32) * 300)


def weights_of_all_8_bits(g, code):
    weights = g.DequantizeLinear(g.rng.choice(np.uint8([0, 255]), (4, 1, 3, 3)), 0.01, np.uint8(128))
    x = g.DequantizeLinear(
        g.QuantizeLinear(g.Conv(g.DequantizeLinear("x", *code), weights, group=4), 0.3), 0.3
    )
    weights = g.DequantizeLinear(g.rng.choice(np.int8([-128, 127]), (3, 4, 1, 1)), 0.01)
    g.QuantizeLinear(g.Conv(x, weights), 0.9, code[1])


def channels_last(g, code):
    x = g.QLinearAveragePool("x", *code, 0.03, code[1], kernel_shape=[2, 2], channels_last=1, domain=THEIRS)
    g.QLinearGlobalAveragePool(x, 0.03, code[1], *code, channels_last=1, domain=THEIRS)


def gemm(g, code):
    bias = np.int32([-900, 0, 2000])
    g.QGemm(g.Flatten("x"), *code, *filters(g, 144, 3), bias, 0.4, code[1], domain=THEIRS)


def constant_first(g, code):
    g.QLinearMul(*filters(g, 6, zero=code[1], dtype=type(code[1])), "x", *code, *code, domain=THEIRS)


@pytest.mark.filterwarnings("ignore:.* is uint8")
@pytest.mark.parametrize("zero", [np.int8(-7), np.uint8(100)])
@pytest.mark.parametrize("make", [pad_pool_conv, weights_of_all_8_bits, channels_last, gemm, constant_first])
def test_integer_ends(make, zero, tmp_path):
    g = Graph("n", 4, 6, 6, dtype=zero.dtype)
    make(g, (0.05, zero))
    path, limits = saved(g, tmp_path), np.iinfo(zero.dtype)
    x = g.rng.integers(limits.min, limits.max + 1, (7, 4, 6, 6)).astype(zero.dtype)
    net, (expected,) = tl.load(path), run(path, x).values()
    actual = net.predict(signed(x), quantized=True)
    assert floats(net) == [] and len(np.unique(expected)) > 9
    assert abs(actual.astype(int) - signed(expected)).max() <= 1
    scale, zero_point = net.layers[-1].quantization
    real = net.predict(np.float32(0.05) * (x.astype(np.float32) - zero))
    np.testing.assert_allclose(real, scale * (actual.astype(np.float32) - zero_point), rtol=1e-6)


def test_uint8_ends_come_with_a_warning(tmp_path):
    g = Graph("n", 4, dtype=np.uint8)
    g.QLinearSigmoid("x", 0.1, np.uint8(128), 1 / 256, np.uint8(0), domain=THEIRS)
    with pytest.warns(UserWarning, match="is uint8") as caught:
        tl.load(saved(g, tmp_path))
    assert len(caught) == 2


def test_integers_mean_what_each_reader_says(tmp_path):
    g = Graph("n", 4)
    q = g.Cast(g.QuantizeLinear("x", 0.0311, np.uint8(90)), to=onnx.TensorProto.UINT8)
    q = g.Concat(g.Clip(q, np.uint8(70), np.uint8(140)), g.QuantizeLinear("x", 0.0107), axis=1)
    g.Add(g.DequantizeLinear(q, 0.5, np.uint8(3)), g.Cast(q, to=onnx.TensorProto.FLOAT))
    assert_imports(g.save(tmp_path))


@pytest.mark.parametrize(("coordinates", "kept"), [("half_pixel", []), ("align_corners", ["Resize"])])
def test_a_linear_resize_is_int8_only_where_its_places_are_exact(coordinates, kept, tmp_path):
    g, code = Graph("n", 2, 3, 150), (0.0311, np.int8(0))
    x = g.DequantizeLinear(g.QuantizeLinear("x", *code), *code)
    y = g.Resize(x, "", [1.0, 1.0, 2.0, 2.0], mode="linear", coordinate_transformation_mode=coordinates)
    g.QuantizeLinear(y, *code)
    apart = steps_apart(path := g.save(tmp_path), normal(g.rng, 2, 2, 3, 150), tmp_path)
    assert max(steps.max() for steps in apart.values()) <= 1 and floats(tl.load(path)) == kept


def random_graph(seed):
    """With one scale, no op rounds; but zero points differ, so each QuantizeLinear clips in its own way."""
    g, scale = Graph("n", 2, 4, 4), 2.0**-4
    g.rng = rng = np.random.default_rng(seed)

    def rounded(x):
        zero = rng.choice(np.int8([-128, -100, 0, 0, 110]))
        return g.DequantizeLinear(g.QuantizeLinear(x, scale, zero), scale, zero)

    def weights():
        return g.DequantizeLinear(rng.integers(-2, 3, (2, 2, 1, 1)).astype(np.int8), 1.0)

    ops = [
        lambda x, y: g.Relu(x),
        lambda x, y: g.Clip(x, -1.0, 2.5),
        lambda x, y: g.Neg(x),
        lambda x, y: g.Add(x, -3.0),
        lambda x, y: g.Conv(x, weights()),
        lambda x, y: g.ConvTranspose(x, weights()),
        lambda x, y: g.Transpose(x, perm=[0, 1, 3, 2]),
        lambda x, y: g.MaxPool(
            g.Pad(x, [0, 0, 1, 0, 0, 0, 0, 1], rng.choice([0.0, 9.0])), kernel_shape=[2, 2]
        ),
        lambda x, y: g.Slice(g.Concat(x, y, axis=1), [1], [3], [1]),
        *(g.Add, g.Sub, g.Max),
    ]
    tensors = [rounded("x"), rng.choice(["x", rounded("x")]).item()]
    for _ in range(8):
        result = ops[rng.integers(len(ops))](*rng.choice(tensors[-3:], 2).tolist())
        tensors.append(rounded(result) if rng.random() < 0.7 else result)
    return g, [tensors[-1], tensors[rng.integers(2, 9)]]


def test_random_graphs_keep_each_rounding_that_matters(tmp_path):
    x = np.float32(np.random.default_rng(0).integers(-200, 200, (3, 2, 4, 4)) / 16)
    for seed in range(100):
        g, outputs = random_graph(seed)
        path = g.save(tmp_path, *outputs)
        actual, expected = tl.load(path, threads=1, max_batch_size=3).predict(x), run(path, x)
        assert list(actual) == outputs
        for name in outputs:
            np.testing.assert_array_equal(actual[name], expected[name], f"seed {seed}")


def test_a_relu_on_integers_stops_at_the_integer_zero(tmp_path):
    g = Graph("n", 9)
    g.DequantizeLinear(g.Relu(g.QuantizeLinear("x", 0.0311, np.int8(-20))), 0.0311, np.int8(-20))
    assert_imports(g.save(tmp_path))


def test_a_dead_channel_whose_bias_fills_an_int32_stays_int8(tmp_path):
    g = Graph("n", 4)
    weights = g.DequantizeLinear(np.int8([[127] * 4, [50, -3, 7, 90]]), [1e-8, 0.0113], axis=0)
    bias = g.DequantizeLinear(np.int32([2**31 - 1, 40]), [3e-10, 0.03 * 0.0113], axis=0)
    y = g.Gemm(g.DequantizeLinear(g.QuantizeLinear("x", 0.03), 0.03), weights, bias, transB=1)
    g.DequantizeLinear(g.QuantizeLinear(y, 0.05), 0.05)
    assert floats(assert_imports(g.save(tmp_path))) == []


def test_scales_along_the_inputs_make_a_float_layer(tmp_path):
    g = Graph("n", 3)
    weights = g.DequantizeLinear(filters(g, 3, 3)[0], [0.011, 0.023, 0.037], axis=0)
    y = g.MatMul(g.DequantizeLinear(g.QuantizeLinear("x", 0.03), 0.03), weights)
    g.DequantizeLinear(g.QuantizeLinear(y, 0.0517, np.int8(0)), 0.0517, np.int8(0))
    assert floats(assert_imports(g.save(tmp_path))) == ["Linear"]


@pytest.mark.parametrize("scales", [{"axis": 1}, {"axis": 0, "block_size": 4}])
def test_weight_only_quantisation_loads_as_float(scales, tmp_path):
    g = Graph("n", 7, opset=21)
    shape = (2, 5) if "block_size" in scales else (5,)
    zeros = g.rng.integers(100, 150, shape).astype(np.uint8)
    integers = g.rng.integers(0, 256, (7, 5)).astype(np.uint8)
    g.MatMul("x", g.DequantizeLinear(integers, abs(g.weights(*shape)), zeros, **scales))
    assert assert_imports(g.save(tmp_path)).dtype == "float32"


def test_dynamic_quantisation_is_refused_by_name(tmp_path):
    quantization.quantize_dynamic(residual().save(tmp_path), tmp_path / "dynamic.onnx")
    with pytest.raises(tl.FormatError, match=r"DynamicQuantizeLinear: .*dynamic quantisation.*ConvInteger"):
        tl.load(tmp_path / "dynamic.onnx")


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda g: g.QuantizeLinear("x", 0.1, np.int32(0)), "QuantizeLinear: maps of int32"),
        (lambda g: g.QuantizeLinear("x", 0.1, nibbles(g, np.array(0))), "QuantizeLinear: maps of int4"),
        (lambda g: g.QuantizeLinear("x", 0.1, np.int16(5)), "output: int16 with the zero point 5"),
        (lambda g: g.QuantizeLinear("x", [0.1, 0.2]), "QuantizeLinear: a map with 2 scales"),
        (lambda g: g.QuantizeLinear("x", 0.0), "QuantizeLinear: a scale of 0"),
        (lambda g: g.QuantizeLinear("x", np.nan), "QuantizeLinear: a scale of nan"),
        (lambda g: g.QuantizeLinear("x", "x"), "QuantizeLinear: input 1 comes from the model's input"),
        (lambda g: g.DequantizeLinear("x", 0.1), "DequantizeLinear: input 0 is not quantised"),
        (lambda g: g.Add(*[g.QuantizeLinear("x", 0.1)] * 2), "Add: it works on quantised integers"),
        (lambda g: g.DequantizeLinear(g.QuantizeLinear("x", 0.1), 0.1, np.int8(0)), "a zero point of int8"),
        (lambda g: g.Mul("x", g.DequantizeLinear(np.int8([1, 2]), [0.1] * 3, axis=0)), "3 scales"),
    ],
)
def test_what_has_no_int8_form_is_refused_by_name(make, message, tmp_path):
    make(g := Graph("n", 2, opset=21))
    with pytest.raises(tl.FormatError, match=message):
        tl.load(g.save(tmp_path))
