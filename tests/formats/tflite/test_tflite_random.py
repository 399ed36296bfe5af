"""Random networks, in each format and in any mix, give our results call after call in both runtimes."""

import random
import re

import numpy as np
import pytest
from helpers.compare import assert_close
from helpers.draws import randomised
from helpers.random_networks import random_network, seeds
from helpers.random_networks.graph import Graph
from helpers.tflite_exports import call_by_call, imported, in_file_layout, samples, saved, versions
from helpers.tflite_runtimes import run_litert, run_micro

import timlpy as tl

# The root mean square of the error, over an output's range. A value that rounds the other way is a step off,
# and later layers carry that on, or magnify it in a few places.
ROUNDING = 0.05


class PlainLstms(Graph):
    """Most other random LSTMs have something that TFLite Micro lacks."""

    def lstm_options(self, sequence, reverse):
        return self.direction(sequence, reverse)


def draw(seed):
    if seed % 3:
        options = {"deployed": seed % 2 == 0, "several_ends": seed % 4 == 0}
        return random_network(seed, side_outputs=True, random_draws=True, **options).build(threads=1)
    graph = PlainLstms(random.Random(seed), random_draws=False, smooth=False)
    graph.add(tl.Input, (graph.pick(1, 2, 9), graph.rng.randint(1, 20)))
    graph.lstm(sequence=True)
    for _ in range(graph.rng.randint(0, 3)):
        graph.grow()
    return randomised(graph.layers, threads=1)


def twice_over(net):
    """Real samples that the file's inputs hold exactly, and the same as it takes them."""
    real, stored = {}, {}
    for name, x in samples(net, 2).items():
        real[name] = stored[name] = np.concatenate([x, x])
        if net[name].quantization:
            (scale, zero_point), element = net[name]._quantized.inputs[0], net[name]._quantized.element
            stored[name] = element.saturate(np.round(real[name] / scale) + zero_point)
            real[name] = as_real(stored[name], (scale, zero_point))
    return real, stored


def as_real(x, numbers):
    return (x.astype(np.float32) - numbers[1]) * np.float32(numbers[0]) if x.dtype.kind == "i" else x


def check(net, folder):
    """Returns the values of `stateful` among the recurrent layers, and whether TFLite Micro gave our bits."""
    try:
        path, runs_on_micro = saved(net, folder)
    except tl.FormatError as error:
        assert re.search("LSTM has no|would keep no state|LiteRT lacks a 16-bit LSTM", str(error))
        return set(), False
    real, stored = twice_over(net)
    y = call_by_call(net, real)
    x, expected = in_file_layout(net, path, stored, y)
    runs = {"import": imported(path, in_file_layout(net, path, real, y)[0], reset=False)}
    if versions(path).get("UNIDIRECTIONAL_SEQUENCE_LSTM") != 5:  # LiteRT has none for 16-bit maps
        runs["LiteRT"] = run_litert(path, x, reset=False)
        runs["XNNPACK"] = run_litert(path, x, "AUTO", reset=False)
    if runs_on_micro:
        runs["TFLite Micro"] = run_micro(path, x, len(expected), reset=False)
    are_integers = [bool(layer.quantization) for layer in net.layers]
    states = {layer._arguments()["stateful"] for layer in net.layers if isinstance(layer, (tl.LSTM, tl.GRU))}
    for what, outputs in runs.items():
        for name, theirs, ours in zip(net.outputs, outputs, expected, strict=True):
            numbers = net[name].quantization
            if True not in states:
                np.testing.assert_array_equal(theirs[:2], theirs[2:], what)
            if not any(are_integers):
                assert_close(theirs, ours, what=what)
            elif all(are_integers) and runs_on_micro and what in ("TFLite Micro", "import"):
                np.testing.assert_array_equal(as_real(theirs, numbers), ours, what)
            else:
                span = net[name]._quantized.element.steps * numbers[0] if numbers else abs(ours).max()
                assert np.sqrt(np.mean((as_real(theirs, numbers) - ours) ** 2)) <= ROUNDING * span, what
    return states if runs_on_micro else set(), runs_on_micro and all(are_integers)


FORMATS = {
    "float": [None],
    "int8": [("int8", "int8")],
    "mixed": [None, ("int8", "int8")],
    "int16": [("int16", "int8")],
    "integers": [(maps, weights) for maps in ("int8", "int16") for weights in ("int8", "int4")],
    "all": [None, ("int8", "int4"), ("int16", "int8")],
}


def in_formats(net, formats, rng):
    """Each layer gets one of them."""
    x = samples(net, 30)
    copies = [
        net.quantize(x, tolerance=None, maps=each[0], weights=each[1]) if each else net for each in formats
    ]
    choices = zip(*(each.layers for each in copies), strict=True)
    return tl.Network([layers[rng.integers(len(layers))] for layers in choices], threads=1)


@pytest.mark.parametrize("kind", FORMATS)
def test_random_networks_run_twice(kind, tmp_path):
    seen, judged = set(), 0
    for seed in seeds(45):
        net = in_formats(draw(seed), FORMATS[kind], np.random.default_rng(seed))
        try:
            states, is_exact = check(net, tmp_path)
        except AssertionError as error:
            raise AssertionError(f"seed {seed}:\n{net}") from error
        seen, judged = seen | states, judged + is_exact
    assert seen == {False, True} and (judged >= 10 or None in FORMATS[kind])
