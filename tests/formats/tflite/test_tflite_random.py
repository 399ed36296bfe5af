"""Random networks, in float, in int8 and in any mix, give our results call after call in both runtimes."""

import random

import numpy as np
import pytest
from helpers.compare import assert_close
from helpers.draws import randomised
from helpers.random_networks import random_network, seeds
from helpers.random_networks.graph import Graph
from helpers.tflite_exports import call_by_call, imported, in_file_layout, samples, saved, wholly_int8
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
            scale, zero_point = net[name]._quantized.inputs[0]
            stored[name] = (np.round(real[name] / scale) + zero_point).clip(-128, 127).astype(np.int8)
            real[name] = as_real(stored[name], (scale, zero_point))
    return real, stored


def as_real(x, numbers):
    return (x.astype(np.float32) - numbers[1]) * np.float32(numbers[0]) if x.dtype == np.int8 else x


def check(net, folder):
    """Returns the values of `stateful` among the recurrent layers that TFLite Micro ran."""
    try:
        path, runs_on_micro = saved(net, folder)
    except tl.FormatError as error:
        assert "int8 LSTM has no" in str(error) or "would keep no state" in str(error)
        return set()
    real, stored = twice_over(net)
    y = call_by_call(net, real)
    x, expected = in_file_layout(net, path, stored, y)
    runs = {
        "LiteRT": run_litert(path, x, reset=False),
        "XNNPACK": run_litert(path, x, "AUTO", reset=False),
        "import": imported(path, in_file_layout(net, path, real, y)[0], reset=False),
    }
    if runs_on_micro:
        runs["TFLite Micro"] = run_micro(path, x, len(expected), reset=False)
    are_int8 = [bool(layer.quantization) for layer in net.layers]
    states = {layer._arguments()["stateful"] for layer in net.layers if isinstance(layer, (tl.LSTM, tl.GRU))}
    for what, outputs in runs.items():
        for name, theirs, ours in zip(net.outputs, outputs, expected, strict=True):
            numbers = net[name].quantization
            if True not in states:
                np.testing.assert_array_equal(theirs[:2], theirs[2:], what)
            if not any(are_int8):
                assert_close(theirs, ours, what=what)
            elif all(are_int8) and runs_on_micro and what in ("TFLite Micro", "import"):
                np.testing.assert_array_equal(as_real(theirs, numbers), ours, what)
            else:
                span = 255 * numbers[0] if numbers else abs(ours).max()
                assert np.sqrt(np.mean((as_real(theirs, numbers) - ours) ** 2)) <= ROUNDING * span, what
    return states if runs_on_micro else set()


@pytest.mark.parametrize("kind", ["float", "int8", "mixed"])
def test_random_networks_run_twice(kind, tmp_path):
    seen = set()
    for seed in seeds(45):
        net, rng = draw(seed), np.random.default_rng(seed)
        if kind != "float":
            pairs = zip(net.layers, wholly_int8(net, samples(net, 30)).layers, strict=True)
            layers = [pair[kind == "int8" or rng.random() < 0.5] for pair in pairs]
            net = tl.Network(layers, threads=1)
        try:
            seen |= check(net, tmp_path)
        except AssertionError as error:
            raise AssertionError(f"seed {seed}:\n{net}") from error
    assert seen == {False, True}
