"""Sliding windows and chains of streams in exported C."""

import re

import numpy as np
import pytest
from helpers.compare import assert_close
from helpers.exported import MACHINES, Program, check
from helpers.random_networks import seeds
from helpers.streams import random_causal_layers, random_classifier

import timlpy as tl

TARGETS = {"portable": "sanitized", "avx2": "quick", "cortex-m4": "m4", "cortex-m55": "m55"}


def assert_exports(stream, folder, target="portable", machine="quick", **options):
    """Past its warm-up, and again after a reset."""
    rng, first = np.random.default_rng(0), stream.layers[0]
    shape, quantized = (stream.delay + 4, *first.input_params.shape), stream.dtype == "int8"
    x = rng.integers(-128, 128, shape).astype(first.precision[1]) if quantized else rng.normal(size=shape)
    expected = [stream.predict(part[None], quantized=quantized)[0] for part in x]
    results = (
        Program(stream, folder, machine, target=target, **options).predict(x).reset().predict(x).results()
    )
    assert_close([outputs[0] for outputs in results], expected * 2, 0 if quantized else 2e-5)


def int8(net, **options):
    x = np.random.default_rng(0).normal(size=(4, *net.layers[0].input_params.shape))
    return net.quantize(x, tolerance=None, **options)


@pytest.mark.parametrize("seed", seeds(4))
def test_a_sliding_window_gives_what_python_gives(seed, tmp_path):
    net, stride = random_classifier(np.random.default_rng(seed))
    stream = (int8(net) if seed % 3 else net).stream(4 * stride, window=True)
    target = list(TARGETS)[seed % 4]
    assert_exports(stream, tmp_path, target, TARGETS[target])


@pytest.mark.parametrize("seed", seeds(3))
def test_a_chain_of_streams_gives_what_python_gives(seed, tmp_path):
    layers, stride = random_causal_layers(np.random.default_rng(seed))
    first = tl.Network([tl.Input((48, 2)), tl.Conv(5, 8)], seed=0)
    edge = [tl.Pad((3, 0), mode="edge"), tl.Conv(5, 4), tl.RNN(4, sequence=True), tl.GRU(3, sequence=True)]
    second = tl.Network([tl.Input((42 * stride, 5), name="x"), *layers, *edge], seed=0)
    second = int8(second, maps="int16" if seed % 2 else None)
    assert_exports(tl.chain(int8(first).stream(2 * stride), second.stream(2 * stride)), tmp_path)


def test_a_long_window_is_held_once_and_outlives_the_leanest_plan(tmp_path):
    body = [tl.Conv(16, 3, padding="same"), tl.Conv(16, 3, padding="same"), tl.Pooling(8), tl.Linear(2)]
    stream = int8(tl.Network([tl.Input((400, 16)), *body], seed=0)).stream(40, window=True)
    with pytest.raises(tl.MemoryBudgetError) as refusal:
        stream.memory(target="portable", ram=1)
    assert refusal.value.minimum < 1.5 * 400 * 16
    assert_exports(stream, tmp_path, ram=refusal.value.minimum)


def test_a_front_end_before_an_int8_stream_uses_no_float(tmp_path):
    front = tl.Network([tl.Input(1600), tl.MicroFrontend(hop=160)])
    model = tl.Network([tl.Input((8, 40)), tl.Pad((2, 0)), tl.Conv(4, 3), tl.Linear(2)], seed=0)
    small = model.quantize(np.random.default_rng(0).uniform(0, 26, (4, 8, 40)), tolerance=None)
    assert_exports(tl.chain(front.stream(480), small.stream(3)), tmp_path, "cortex-m0plus", "m0")
    only_the_run = ["-ffunction-sections", "-nostartfiles", "-Wl,--gc-sections,-e,model_run"]
    check([*MACHINES["m0"].compiler, *only_the_run, "model.c", "-o", "run.elf"], tmp_path)
    symbols = check(["arm-none-eabi-nm", "run.elf"], tmp_path)
    assert "model_run" in symbols and not re.search(r"__aeabi_([fd]|u?[il]2[fd])", symbols)


def test_the_window_itself_may_be_the_output(tmp_path):
    assert_exports(tl.Network([tl.Input((12, 2)), tl.Reshape(-1)]).stream(2, window=True), tmp_path)
