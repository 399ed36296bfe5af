"""Each layer case in each integer format, against the reference, bit for bit, on every instruction set."""

import dataclasses
import zlib

import numpy as np
import pytest
from helpers.compare import assert_same_bits
from helpers.draws import normal, randomised
from helpers.integer_checks import FORMATS, assert_gives, checked_outputs, is_all_int8, outputs_of
from helpers.integer_reference import assert_maps_are_right, every_map
from helpers.integer_reference.arithmetic import dequantize, quantize
from helpers.layer_cases import ALL_CASES
from helpers.layer_cases.table import ACTIVATIONS, FURTHER_ACTIVATIONS
from helpers.paths import on_path, smallest_budget

import timlpy as tl


def check_on_every_isa(small, x, turn=0):
    """Float layers may round otherwise on another path, so with any, each path has its own reference."""
    expected = checked_outputs(small, x)
    for index, isa in enumerate(tl.cpu_info().available):
        with on_path(isa):
            net = small.copy(threads=1 + (turn + index) % 3)
            if is_all_int8(small):
                assert_gives(net, x, expected)
            else:
                assert_same_bits(outputs_of(net, x), checked_outputs(net, x))
    return expected


@pytest.mark.parametrize("name", ALL_CASES)
@pytest.mark.parametrize("maps", ["int8", "int16"])
def test_a_layer_case(name, maps):
    """Half of the cases have 4-bit weights with 8-bit maps, and the others with 16-bit ones."""
    case = dataclasses.replace(ALL_CASES[name], probe=False)
    x = case.spread * normal(np.random.default_rng(0), case.batch, *case.shape)
    net, turn = randomised(case.all_layers(), max_batch_size=case.batch, threads=1), zlib.crc32(name.encode())
    check_on_every_isa(net.quantize(x, tolerance=None, maps=maps), 1.2 * x, turn)
    if turn % 2 == (maps == "int8") and any(layer._traits.mixes_channels for layer in net.layers):
        check_on_every_isa(net.quantize(x, tolerance=None, maps=maps, weights="int4"), 1.2 * x, turn)


MEAN_IMAGE = np.random.default_rng(0).uniform(80, 160, (3, 9, 11))
INPUTS = {
    "plain": {},
    "scale": {"scale": 1 / 255},
    "negative scale": {"scale": -0.5},
    "by channel": {"mean": [124, 116, 104], "scale": [0.017, 0.018, 0.016]},
    "mean image": {"mean": MEAN_IMAGE, "scale": 0.01},
    "crop": {"crop": (6, 7), "mirror": True, "mean": MEAN_IMAGE},
    "padding": {"padding": (0, 1, 2, 3), "mean": 100},
    "padding and crop": {"padding": 2, "crop": 10, "mean": MEAN_IMAGE, "scale": [1, 2, 3]},
}


def in_other_strides(x):
    yield x
    yield np.asfortranarray(x)
    yield np.ascontiguousarray(x.transpose(0, 2, 3, 1)).transpose(0, 3, 1, 2)
    yield np.repeat(x[::-1, :, :, ::-1], 2, axis=2)[::-1, :, ::2, ::-1]


@pytest.mark.parametrize("channels_last", [False, True])
@pytest.mark.parametrize("name", INPUTS)
@pytest.mark.parametrize("maps", ["int8", "int16"])
def test_an_input_reads_any_type_and_strides(name, channels_last, maps, isa):
    x = np.random.default_rng(1).integers(0, 256, (5, 3, 9, 11), np.uint8)
    layers = [tl.Input((3, 9, 11), name="x", **INPUTS[name]), *[tl.Transpose((0, 3, 1, 2))] * channels_last]
    small = randomised([*layers, tl.Conv(4, 2, name="y")], max_batch_size=3, threads=2).quantize(
        x, tolerance=None, maps=maps
    )
    expected = checked_outputs(small, x)
    for dtype in "u1", "i4", "f2", "f4", "f8", ">f4":
        for samples in in_other_strides(x.astype(dtype)):
            assert_gives(small, samples, expected)
    for integers in in_other_strides(quantize(x, small["x"].raw_quantization, 16).astype(maps)):
        y = small.predict(integers, quantized=True)
        assert y.dtype == maps
        assert np.array_equal(dequantize(y.astype(int), small["y"].quantization), expected["y"])


def test_samples_round_away_from_zero_and_saturate(isa):
    small = tl.Network([tl.Input(8)]).quantize(np.array([[-128, 127, *[0] * 6]]))
    x = np.array([[0.5, -0.5, 2.5, -2.5, 0.49999997, 1e30, -np.inf, np.inf]], np.float32)
    assert small.predict(x).tolist() == [[1, -1, 3, -3, 0, 127, -128, 127]]


@pytest.mark.parametrize("sign", [1, -1])
@pytest.mark.parametrize(
    "layer", [tl.Linear(17), tl.Conv(17, 3), tl.Conv(130, 3, groups=130)], ids=["linear", "conv", "depthwise"]
)
@pytest.mark.parametrize("formats", FORMATS)
def test_the_largest_products_do_not_saturate(layer, sign, formats):
    net = tl.Network([tl.Input((130, 4, 4)), layer])
    net.load_state_dict({key: np.full_like(value, sign) for key, value in net.state_dict().items()})
    x = np.multiply.outer([255, 0, 254, 128], np.ones((130, 4, 4)))
    check_on_every_isa(
        net.quantize(x, tolerance=None, **FORMATS[formats]), x * [[[[200]]], [[[1]]], [[[1]]], [[[-300]]]]
    )


EVERY_INT8 = np.arange(-128, 128) * np.array([[1], [0.5], [0.03]])


@pytest.mark.parametrize("scale", [0.001, 0.05, 1])
def test_every_input_of_a_table(scale):
    ends = [tl.Nonlinear(name, inputs="x") for name in (*ACTIVATIONS, *FURTHER_ACTIVATIONS) if name != "exp"]
    net = randomised([tl.Input(256, scale=scale, name="x"), *ends])
    check_on_every_isa(net.quantize(EVERY_INT8[:1], tolerance=None), EVERY_INT8)


@pytest.mark.parametrize("reach", [0.1, 6, 300])
def test_every_input_of_a_16_bit_function(reach):
    ends = [tl.Nonlinear(name, inputs="x") for name in (*ACTIVATIONS, *FURTHER_ACTIVATIONS) if name != "exp"]
    ends += [tl.Nonlinear("abs", inputs="x", name="size"), tl.Clip(reach / 1e4, name="positive")]
    ends += [tl.Nonlinear(name, inputs="positive") for name in ("log", "sqrt", "reciprocal")]
    x = np.arange(-(2**15), 2**15).reshape(1, -1, 4)
    net = randomised([tl.Input(x.shape[1:], scale=reach / 2**15, name="x"), *ends], max_batch_size=1)
    small = net.quantize(x, tolerance=None, maps="int16")
    assert small["x"].raw_quantization == (1, 0)
    checked_outputs(small, x)


@pytest.mark.parametrize("function", ["hard_swish", "silu", "softplus", "exp"])
def test_a_16_bit_table_lies_on_neither_side_of_its_curve(function):
    """Chords alone lie a quarter of a step above these. One table has too few points to show that well."""
    x, biases = np.arange(-(2**15), 2**15).reshape(1, -1), []
    for reach in np.linspace(1.1, 2.9, 6):
        net = tl.Network([tl.Input(x.size, scale=reach / 2**15), tl.Nonlinear(function)], max_batch_size=1)
        small = net.quantize(x, tolerance=None, maps="int16")
        y = small.predict(x)
        biases.append(np.mean(y - net.predict(x)) / small.layers[1].quantization[0])
        assert (y[x == 0] == 0) == (function in ("hard_swish", "silu"))
    assert abs(np.mean(biases)) < 0.1


@pytest.mark.parametrize("scale", [0.001, 0.05, 1, 100])
@pytest.mark.parametrize("maps", ["int8", "int16"])
@pytest.mark.parametrize("log", [False, True])
def test_near_and_far_logits(scale, maps, log):
    net = tl.Network([tl.Input(256, scale=scale), tl.Softmax(log=log)])
    check_on_every_isa(net.quantize(EVERY_INT8[:1], tolerance=None, maps=maps), EVERY_INT8)


@pytest.mark.parametrize("kernel", ["global", (300, 280)])
def test_a_16_bit_mean_of_very_many_values_does_not_wrap(kernel):
    x = np.stack([np.full((2, 300, 280), value) for value in (2**15 - 1, -(2**15), 12345)])
    net = tl.Network([tl.Input(x.shape[1:]), tl.Pooling(kernel, method="mean")], max_batch_size=1)
    assert np.allclose(
        net.quantize(x, tolerance=None, maps="int16").predict(x), net.predict(x), rtol=0, atol=4
    )


NEAR_FLOAT = {
    "gru": ((9, 5), [tl.GRU(7, sequence=True)]),
    "rnn": ((9, 5), [tl.RNN(7, sequence=True)]),
    "rnn with a relu": ((9, 5), [tl.RNN(19, activation="relu", reverse=True)]),
    "early reset": ((9, 5), [tl.GRU(19, reset_after=False, reverse=True)]),
    "lstm": ((9, 5), [tl.LSTM(7, projection=4, peephole=True)]),
    "layer_norm": ((9, 20), [tl.LayerNorm()]),
    "group_norm": ((6, 5, 7), [tl.GroupNorm(3), tl.Nonlinear("relu")]),
    "conv_transpose": ((4, 5, 6), [tl.ConvTranspose(6, 3, stride=2, padding=1, groups=2), tl.BatchNorm()]),
    "softmax": ((9, 20), [tl.Softmax()]),
    "log_softmax": ((9, 20), [tl.Softmax(log=True)]),
    "squashes": ((9, 20), [tl.Nonlinear("tanh"), tl.Nonlinear("sigmoid")]),
    "norm": ((6, 5, 7), [tl.Norm(3, alpha=1)]),
}


@pytest.mark.parametrize(("maps", "limit"), [("int8", 0.06), ("int16", 0.002)])
@pytest.mark.parametrize("name", NEAR_FLOAT)
def test_the_arithmetic_is_near_that_of_floats_with_the_same_weights(name, maps, limit):
    shape, layers = NEAR_FLOAT[name]
    x = normal(np.random.default_rng(0), 8, *shape)
    small = randomised([tl.Input(shape), *layers]).quantize(x, tolerance=None, maps=maps)
    expected = small.copy(dtype="float32").predict(x)
    assert is_all_int8(small)
    assert np.sqrt(np.mean((small.predict(x) - expected) ** 2)) < limit * expected.std()


@pytest.mark.parametrize("seed", range(40))
def test_any_conv_transpose_whole_and_in_bands(seed):
    rng = np.random.default_rng(seed)
    kernel, stride, dilation = (tuple(rng.integers(1, most, 2).tolist()) for most in (6, 5, 4))
    groups, inputs, outputs = [(1, 3, 5), (2, 4, 18), (4, 4, 4), (3, 3, 6)][seed % 4]
    padding = [int(rng.integers(dilation[side % 2] * (kernel[side % 2] - 1) // 2 + 1)) for side in range(4)]
    padding[0] += int(rng.integers(8))
    extra = tuple(int(rng.integers(max(pair))) for pair in zip(stride, dilation, strict=True))
    settings = {"stride": stride, "dilation": dilation, "padding": padding, "output_padding": extra}
    layers = [tl.Input((2, 24, 1 + seed % 5)), tl.Conv(inputs, 1)]
    layers += [tl.ConvTranspose(outputs, kernel, groups=groups, **settings), tl.Conv(1, 1)]
    x = normal(rng, 2, *layers[0].input_params.shape)
    formats = list(FORMATS.values())[seed // 4 % 4]
    small = randomised(layers, max_batch_size=1, threads=1).quantize(x, tolerance=None, **formats)
    expected = check_on_every_isa(small, x, seed)
    assert_gives(small.copy(memory_budget=smallest_budget(small.copy, training=False)), x, expected)


@pytest.mark.parametrize(
    "layer",
    [tl.Conv(3, 2), tl.LSTM(3), tl.Norm(3), tl.Softmax(), tl.Resize(scale=2, method="linear"), tl.Scale()],
    ids=lambda layer: layer._kind,
)
def test_the_reference_sees_one_wrong_step(layer):
    shape = (4, 5) if layer._kind == "lstm" else (4, 5, 5)
    x = normal(np.random.default_rng(0), 2, *shape)
    small = randomised([tl.Input(shape), layer]).quantize(x, tolerance=None)
    maps, last = every_map(small, x), small.layers[-1]
    integers = quantize(maps[last.name], last.quantization)
    integers.flat[0] ^= 1
    with pytest.raises(AssertionError, match="by up to 1 steps"):
        assert_maps_are_right(small, x, maps | {last.name: dequantize(integers, last.quantization)})
