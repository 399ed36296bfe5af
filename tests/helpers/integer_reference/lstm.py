"""The integer LSTM. Gates are int16, with 12 fraction bits before their activation and 15 after."""

import math

import numpy as np

from .arithmetic import dequantize, quantize, rescale, saturate, sigmoid, tanh


def product(call, key, x, source, targets, bias=0):
    """`targets` has a scale for each equal part of the rows."""
    weights = call.weights[key]
    factors = source[0] * call.weights[f"{key}_scale"].astype(np.float64)
    return call.rescale_sums(
        (x - source[1]) @ weights.T + bias, factors / np.repeat(targets, len(weights) // len(targets))
    )


def _step(call, x, h, c):
    options, weights, inner = call.arguments, call.weights, call.inner
    gates, peeping = ("fgo", "fo") if options["cifg"] else ("ifgo", "ifo")
    cell, hidden = inner["cell"], inner.get("hidden", call.output)
    squash = {"tanh": tanh, "sigmoid": sigmoid}.get(options["activation"])
    scales = [inner["candidate"][0] if gate == "g" and not squash else 2**-12 for gate in gates]
    sums = saturate(product(call, "weight_ih", x, call.inputs[0], scales, weights["bias"]), 16)
    sums = saturate(sums + saturate(product(call, "weight_hh", h, call.output, scales), 16), 16)
    sums = dict(zip(gates, np.split(sums, len(gates), axis=1), strict=True))

    def gate(name, c):
        if not options["peephole"]:
            return sigmoid(sums[name])
        row = peeping.index(name)
        factor = float(weights["weight_peephole_scale"][row]) * cell[0] * 2**12
        return sigmoid(
            saturate(sums[name] + saturate(rescale(weights["weight_peephole"][row] * c, factor), 16), 16)
        )

    def activated(x, scale):
        """The values and their scale."""
        if squash:
            return squash(x, -round(math.log2(scale))), 2**-15
        return np.clip(
            x, 0, quantize(6 if options["activation"] == "relu6" else np.inf, (scale, 0), 16)
        ), scale

    f = gate("f", c)
    i = 2**15 - 1 - f if options["cifg"] else gate("i", c)
    g, g_scale = activated(sums["g"], scales[-2])
    c = saturate(rescale(f * c, 2**-15), 16) + saturate(rescale(i * g, 2**-15 * g_scale / cell[0]), 16)
    if options["cell_clip"]:
        limit = min(int(options["cell_clip"] / cell[0]), 2**15 - 1)
        c = np.clip(c, -limit, limit)
    c = saturate(c, 16)
    shown, shown_scale = activated(c, cell[0])
    h = saturate(rescale(gate("o", c) * shown, 2**-15 * shown_scale / hidden[0]) + hidden[1], call.bits)
    if options["projection"]:
        h = product(call, "weight_projection", h, hidden, [call.output[0]], weights["bias_projection"])
        limit = options["projection_clip"] or np.inf
        h = np.clip(h + call.output[1], *call.quantize([-limit, limit]))
    return h, c


def lstm(call, x, h=None, c=None):
    """The first state is in real values."""
    options, cell = call.arguments, call.inner["cell"]
    width = options["projection"] or options["channel"]
    h = call.quantize(np.zeros((len(x), width)) if h is None else h)
    c = quantize(np.zeros((len(x), options["channel"])) if c is None else c, cell, 16)
    outputs = np.empty((*x.shape[:2], width), np.int64)
    for t in range(x.shape[1])[:: -1 if options["reverse"] else 1]:
        h, c = _step(call, x[:, t], h, c)
        outputs[:, t] = h
    call.final = {"output": dequantize(h, call.output), "cell": dequantize(c, cell)}
    return outputs if options["sequence"] else h
