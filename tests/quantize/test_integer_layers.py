"""Each layer case in int8, bit for bit against the integer reference, on every instruction set."""

import dataclasses
import zlib

import numpy as np
import pytest
from helpers.compare import assert_same_bits
from helpers.draws import normal, randomised
from helpers.integer_checks import assert_gives, checked_outputs, is_all_int8, outputs_of
from helpers.integer_reference import assert_maps_are_right, every_map
from helpers.integer_reference.arithmetic import dequantize, quantize
from helpers.layer_cases import ALL_CASES
from helpers.layer_cases.table import ACTIVATIONS, FURTHER_ACTIVATIONS
from helpers.paths import on_path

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
def test_a_layer_case(name):
    case = dataclasses.replace(ALL_CASES[name], probe=False)
    x = case.spread * normal(np.random.default_rng(0), case.batch, *case.shape)
    small = randomised(case.all_layers(), max_batch_size=case.batch, threads=1).quantize(x, tolerance=None)
    check_on_every_isa(small, 1.2 * x, zlib.crc32(name.encode()))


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
def test_an_input_reads_any_type_and_strides(name, channels_last, isa):
    x = np.random.default_rng(1).integers(0, 256, (5, 3, 9, 11), np.uint8)
    layers = [tl.Input((3, 9, 11), name="x", **INPUTS[name]), *[tl.Transpose((0, 3, 1, 2))] * channels_last]
    small = randomised([*layers, tl.Conv(4, 2, name="y")], max_batch_size=3, threads=2).quantize(
        x, tolerance=None
    )
    expected = checked_outputs(small, x)
    for dtype in "u1", "i4", "f2", "f4", "f8", ">f4":
        for samples in in_other_strides(x.astype(dtype)):
            assert_gives(small, samples, expected)
    for integers in in_other_strides((x - 128.0).astype(np.int8)):
        y = small.predict(integers, quantized=True)
        assert y.dtype == np.int8
        assert np.array_equal(dequantize(y.astype(int), small["y"].quantization), expected["y"])


def test_samples_round_away_from_zero_and_saturate(isa):
    small = tl.Network([tl.Input(8)]).quantize(np.array([[-128, 127, *[0] * 6]]))
    x = np.array([[0.5, -0.5, 2.5, -2.5, 0.49999997, 1e30, -np.inf, np.inf]], np.float32)
    assert small.predict(x).tolist() == [[1, -1, 3, -3, 0, 127, -128, 127]]


@pytest.mark.parametrize("sign", [1, -1])
@pytest.mark.parametrize(
    "layer", [tl.Linear(17), tl.Conv(17, 3), tl.Conv(130, 3, groups=130)], ids=["linear", "conv", "depthwise"]
)
def test_the_largest_products_do_not_saturate(layer, sign):
    net = tl.Network([tl.Input((130, 4, 4)), layer])
    net.load_state_dict({key: np.full_like(value, sign) for key, value in net.state_dict().items()})
    x = np.multiply.outer([255, 0, 254, 128], np.ones((130, 4, 4)))
    check_on_every_isa(net.quantize(x, tolerance=None), x)


EVERY_INT8 = np.arange(-128, 128) * np.array([[1], [0.5], [0.03]])


@pytest.mark.parametrize("scale", [0.001, 0.05, 1])
def test_every_input_of_a_table(scale):
    ends = [tl.Nonlinear(name, inputs="x") for name in (*ACTIVATIONS, *FURTHER_ACTIVATIONS) if name != "exp"]
    net = randomised([tl.Input(256, scale=scale, name="x"), *ends])
    check_on_every_isa(net.quantize(EVERY_INT8[:1], tolerance=None), EVERY_INT8)


@pytest.mark.parametrize("scale", [0.001, 0.05, 1, 100])
def test_near_and_far_logits(scale):
    net = tl.Network([tl.Input(256, scale=scale), tl.Softmax()])
    check_on_every_isa(net.quantize(EVERY_INT8[:1], tolerance=None), EVERY_INT8)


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
