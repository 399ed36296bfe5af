"""int8 networks keep to their plans, and their scratch does not grow with a layer's width."""

import tracemalloc

import numpy as np
import pytest
from helpers.draws import normal
from helpers.exported import Program
from helpers.integer_checks import assert_gives, checked_outputs
from helpers.paths import smallest_budget

import timlpy as tl


def quantized(layers, x, **options):
    return tl.Network(layers, seed=0, **options).quantize(x, tolerance=None)


def test_a_mean_image_takes_four_bytes_a_value_and_nothing_outside_the_plan():
    rng, shape = np.random.default_rng(0), (3, 300, 400)
    mean, x = rng.uniform(90, 160, shape), rng.integers(0, 256, (1, *shape), np.uint8)
    layers = [tl.Input(shape, mean=mean, scale=0.02), tl.Pooling(20)]
    net = quantized(layers, x, max_batch_size=1).copy()
    tracemalloc.start()  # it does not see the plan's large blocks, which are mapped
    net.predict(x)
    outside = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert outside < mean.size
    assert net.allocated == net.memory().planned < 5.5 * mean.size


@pytest.mark.parametrize(
    "options",
    [
        {"shape": (3, 40, 37), "scale": [0.5, -2, 0.01]},
        {"shape": (2, 45, 9), "padding": (3, 0, 1, 4), "crop": (46, 12)},
        {"shape": (1, 70, 51), "crop": (61, 40), "scale": 3},
        {"shape": (500, 5), "scale": 0.3},
    ],
    ids=str,
)
def test_a_mean_image_gives_the_references_bits(isa, options):
    rng, shape = np.random.default_rng(0), options["shape"]
    x = 3 + normal(rng, 3, *shape)
    net = quantized([tl.Input(**options, mean=3 + normal(rng, *shape)), tl.Pooling(2)], x, threads=2)
    expected = checked_outputs(net, x)
    assert_gives(net, x, expected)
    assert_gives(net.copy(memory_budget=smallest_budget(net.copy, training=False)), x, expected)


def test_exported_c_takes_a_mean_image(tmp_path):
    rng, shape = np.random.default_rng(0), (3, 40, 9)
    x = rng.integers(0, 256, (2, *shape), np.uint8)
    source = tl.Input(shape, mean=rng.uniform(90, 160, shape), padding=1, crop=(39, 10))
    net = quantized([source, tl.Conv(4, 3)], x)
    program = Program(net, tmp_path, "sanitized", target="portable", input_dtype="uint8")
    scale, zero_point = net.layers[-1].quantization
    found = np.array([output for (output,) in program.predict(x).results()], np.float32)
    assert np.array_equal((found - zero_point) * np.float32(scale), net.predict(x))


def test_a_wide_linear_layers_scratch_does_not_grow_with_its_inputs(isa):
    rng, scratch = np.random.default_rng(0), []
    for inputs in 10_000, 100_000:
        net = quantized(
            [tl.Input(inputs), tl.Linear(10)], normal(rng, 2, inputs), max_batch_size=32, threads=4
        )
        scratch.append(max(net.memory(isa=each).scratch for each in (isa, "neon")))
    assert scratch[1] <= scratch[0] < 400_000


@pytest.mark.parametrize("threads", [1, 3])
@pytest.mark.parametrize(
    ("shape", "layer"),
    [
        ((2049,), tl.Linear(5)),
        ((3001,), tl.Linear(300)),
        ((7, 2560), tl.Linear(70)),
        ((4, 2100), tl.LSTM(9)),
        ((4102, 3, 4), tl.Conv(38, 1, groups=2, stride=2, padding=1)),
        ((601,), tl.Linear(100)),
    ],
    ids=repr,
)
def test_inputs_in_blocks_give_the_references_bits(isa, shape, layer, threads):
    x = normal(np.random.default_rng(0), 15, *shape)
    net = quantized([tl.Input(shape), layer], x, max_batch_size=13, threads=threads)
    expected = checked_outputs(net, x)
    assert_gives(net, x, expected)
    assert_gives(net.copy(memory_budget=smallest_budget(net.copy, training=False)), x, expected)
