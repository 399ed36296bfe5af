"""`input_dtype`: a sensor's own values give what `predict` gives."""

import re

import numpy as np
import pytest
from helpers.compare import assert_close
from helpers.draws import normal
from helpers.exported import MACHINES, Program, check

import timlpy as tl

EVERY_INT16 = np.arange(-(2**15), 2**15).astype(np.int16)[None]


def integers_of(net, x):
    outputs = net.predict(x)
    pairs = zip(net.outputs, outputs.values() if isinstance(outputs, dict) else [outputs], strict=True)
    return [
        np.rint(y / net[name].quantization.scale) + net[name].quantization.zero_point for name, y in pairs
    ]


def float_routines(folder, *flags):
    check([*MACHINES["m0"].require().compiler, *flags, "-c", "model.c"], folder)
    return re.findall(r"__aeabi_(?:c?[fd]\w+|\w+2[fd])", check(["nm", "--undefined-only", "model.o"], folder))


@pytest.mark.parametrize("maps", ["int8", "int16"])
def test_every_int16_is_rounded_as_predict_rounds_it(maps, tmp_path):
    rng = np.random.default_rng(0)
    highs = [9.1, 300, 510, 1530, 4000, 32767, 1e6, 1e12, *np.exp(rng.uniform(2.5, 12, 24))]
    samples = {f"x{index}": np.zeros((1, 2**16)) for index in range(len(highs))}
    for index, (high, x) in enumerate(zip(highs, samples.values(), strict=True)):
        x[0, :2] = high, -high * (index % 3) / 2
    net = tl.Network([tl.Input(2**16, name=name) for name in samples], max_batch_size=1)
    small, x = net.quantize(samples, maps=maps, tolerance=None), dict.fromkeys(samples, EVERY_INT16)
    (actual,) = Program(small, tmp_path, "host", input_dtype="int16").predict(x).results()
    np.testing.assert_array_equal(actual, np.concatenate(integers_of(small, x)))


@pytest.mark.parametrize("maps", ["int8", "int16", None])
@pytest.mark.parametrize("dtype", ["int16", "float32"])
@pytest.mark.parametrize(
    "settings", [{"scale": 1 / 700}, {"mean": [3, -40], "scale": [1e-3, 2e-3], "padding": 1, "crop": 7}]
)
def test_raw_values_give_what_predict_gives(settings, dtype, maps, tmp_path):
    x = (900 * normal(np.random.default_rng(0), 4, 2, 20, 6)).astype(dtype)
    net = tl.Network([tl.Input((2, 20, 6), **settings), tl.Conv(3, 3), tl.Linear(4)], seed=0)
    net = net.quantize(x[:2] * 0.7, maps=maps, tolerance=None) if maps else net
    program = Program(net, tmp_path, input_dtype=dtype)
    actual = np.concatenate(program.predict(x).results())
    assert program.tensors["Input"][0].dtype == np.dtype(dtype) and "INPUT0_SCALE" not in program.macros
    if maps:
        np.testing.assert_array_equal(actual, *integers_of(net, x))
    else:
        assert_close(actual, net.predict(x))


def test_counts_that_an_input_takes_unchanged_cost_nothing(tmp_path):
    x = np.random.default_rng(0).integers(-30000, 30000, (4, 64, 1), np.int16)
    net = tl.Network([tl.Input((64, 1), scale=2**-15), tl.Conv(2, 8, stride=8)], seed=0)
    small = net.quantize(x, maps="int16")
    program = Program(small, tmp_path, input_dtype="int16")
    np.testing.assert_array_equal(np.concatenate(program.predict(x).results()), *integers_of(small, x))
    assert program.macros["ARENA_BYTES"] == small.memory(target="portable").working
    assert re.findall(r"^PREDICTING_ENTRY\((\w+)", (tmp_path / "model.c").read_text(), re.M) == [
        "scalar_conv"
    ]


def test_counts_are_refused_where_a_model_expects_fractions(tmp_path):
    small = tl.Network([tl.Input(3, name="x"), tl.Linear(2)]).quantize([[-1, 0.3, 1]], tolerance=None)
    with pytest.raises(ValueError, match=r"x: .* from -[\d.]+ to [\d.]+, but input_dtype='int16' .* scale"):
        small.save(tmp_path / "model.c", input_dtype="int16")


@pytest.mark.parametrize(
    "settings", [{"mean": 127.5, "scale": 1 / 127.5}, {"mean": [9, 99], "scale": 1 / 99}]
)
@pytest.mark.parametrize("maps", ["int8", "int16"])
def test_bytes_pass_a_float_input_to_integer_layers_by_a_table(maps, settings, tmp_path):
    x = np.stack([np.arange(256, dtype=np.uint8).reshape(16, 16)] * 2)[None]
    small = tl.Network([tl.Input((2, 16, 16)), tl.Conv(3, 1)], seed=0).quantize(x / 127.5 - 1, maps=maps)
    net = tl.Network([tl.Input((2, 16, 16), **settings), *small.layers[1:]])
    actual = Program(net, tmp_path, input_dtype="uint8").predict(x).results()[0]
    np.testing.assert_array_equal(actual, *integers_of(net, x))
    assert not float_routines(tmp_path)


@pytest.mark.parametrize("dtype", [None, "uint8", "int16", "float32"])
def test_only_a_float_input_links_float_routines_to_integer_layers(dtype, tmp_path):
    layers = [
        tl.Conv(4, 3),
        tl.Pad(1),
        tl.Resize(scale=2),
        tl.Pooling(4),
        tl.Reshape((4, 16)),
        tl.Linear(3),
        tl.Softmax(),
    ]
    net = tl.Network([tl.Input((2, 9, 9), crop=8, mean=[1, 2], scale=1 / 64), *layers], seed=0)
    net.classes = list("abc")
    small = net.quantize(np.random.default_rng(0).uniform(0, 300, (4, 2, 9, 9)), tolerance=None)
    small.save(tmp_path / "model.c", target="cortex-m0plus", input_dtype=dtype)
    assert bool(float_routines(tmp_path)) == (dtype == "float32")


def test_an_arg_max_of_integers_links_no_float_routine(tmp_path):
    x = np.eye(300)[[0, 1, 2, 3, 128, 299]]
    small = tl.Network([tl.Input(300), tl.ArgMax()]).quantize(x, tolerance=None)
    program = Program(small, tmp_path, "m0")
    for sample in x:
        program.predict(sample[None]).best()
    assert [np.asarray(each).item() for each in program.results()] == x.argmax(axis=1).repeat(2).tolist()
    assert not float_routines(tmp_path)
