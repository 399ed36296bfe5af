"""The int8 layer cases on the emulated boards, bit for bit. Many share a network, and so one compilation."""

import functools

import numpy as np
import pytest
from helpers.compare import assert_close
from helpers.draws import normal, randomised
from helpers.exported import Program
from helpers.integer_checks import is_all_int8
from helpers.layer_cases import ALL_CASES

import timlpy as tl

GROUPS, SAMPLES = 6, 2


def renamed(name, case):
    """The case's layers, each with the case's name before its own."""
    layers = tl.Network([tl.Input(case.shape, name="x"), *case.layers]).layers
    for layer in layers:
        inputs = {"inputs": [f"{name}: {source}" for source in layer.inputs]} if layer.inputs else {}
        yield type(layer)(**layer._arguments(), **inputs, name=f"{name}: {layer.name}")


@functools.cache
def joined(group):
    """A network of the group's cases, its samples, Python's results, and the outputs that are wholly int8."""
    rng, layers, x, exact = np.random.default_rng(group), [], {}, []
    for name, case in list(ALL_CASES.items())[group::GROUPS]:
        net = randomised(list(renamed(name, case)), max_batch_size=SAMPLES, threads=1)
        samples = case.spread * normal(rng, SAMPLES, *case.shape)
        small = net.quantize(samples, tolerance=None)
        layers += small.layers
        is_int8 = small.layers[0].quantization
        x[small.inputs[0]] = rng.integers(-128, 128, samples.shape, np.int8) if is_int8 else samples
        if is_all_int8(small):
            exact += small.outputs
    net = tl.Network(layers, max_batch_size=SAMPLES, threads=1)
    return net, x, net.predict(x, quantized=True), exact


@pytest.mark.parametrize(("target", "machine"), [("cortex-m4", "m4"), ("cortex-m55", "m55 with DDR")])
@pytest.mark.parametrize("group", range(GROUPS))
def test_the_layer_cases(group, target, machine, tmp_path):
    net, x, expected, exact = joined(group)
    rows = Program(net, tmp_path, machine, target=target).predict(x).results()
    assert len(exact) > len(net.outputs) / 2
    for index, name in enumerate(net.outputs):
        actual = np.stack([row[index] for row in rows])
        if name in exact:
            assert np.array_equal(actual, expected[name]), name
        elif actual.dtype == np.int8:  # a float that rounds the other way is a whole step
            assert abs(actual.astype(int) - expected[name]).max() <= 1, name
        else:
            assert_close(actual, expected[name], what=name)
