"""The LSTM with peepholes, CIFG, projection and clipping, and its gradient through time."""

import numpy as np
from scipy.special import expit

from .layers import activate


def _clip(call, x, limit):
    """The clipped value and its slope."""
    if not limit:
        return x, 1.0
    call.note_gaps(np.abs(x) - limit, x)
    return np.clip(x, -limit, limit), np.abs(x) < limit


def step(call, x, h, c):
    """One step: the new output and cell, and a function that takes their gradients a step back."""
    options, weights = call.arguments, call.weights
    gates, peeping = ("fgo", "fo") if options["cifg"] else ("ifgo", "ifo")
    sums = x @ weights["weight_ih"].T + h @ weights["weight_hh"].T + weights["bias"]
    sums = dict(zip(gates, np.split(sums, len(gates), axis=1), strict=True))
    peephole = dict(zip(peeping, weights.get("weight_peephole", np.zeros(len(peeping))), strict=True))

    f = expit(sums["f"] + peephole["f"] * c)
    i = 1 - f if options["cifg"] else expit(sums["i"] + peephole["i"] * c)
    g, g_slope = activate(call, options["activation"], sums["g"])
    new_c, c_slope = _clip(call, f * c + i * g, options["cell_clip"])
    o = expit(sums["o"] + peephole["o"] * new_c)
    squashed, squashed_slope = activate(call, options["activation"], new_c)
    new_h = hidden = o * squashed
    if options["projection"]:
        projected = hidden @ weights["weight_projection"].T + weights["bias_projection"]
        new_h, h_slope = _clip(call, projected, options["projection_clip"])

    def backward(dh, dc, totals):
        if options["projection"]:
            dh = dh * h_slope
            totals["weight_projection"] += dh.T @ hidden
            totals["bias_projection"] += dh.sum(0)
            dh = dh @ weights["weight_projection"]
        d = {"o": dh * squashed * o * (1 - o)}
        dc = (dc + dh * o * squashed_slope + d["o"] * peephole["o"]) * c_slope
        d["g"] = dc * i * g_slope
        d["f"] = dc * (c - g if options["cifg"] else c) * f * (1 - f)
        d["i"] = dc * g * i * (1 - i)
        d_sums = np.concatenate([d[gate] for gate in gates], axis=1)
        totals["weight_ih"] += d_sums.T @ x
        totals["weight_hh"] += d_sums.T @ h
        totals["bias"] += d_sums.sum(0)
        if options["peephole"]:
            totals["weight_peephole"] += [(d[n] * (new_c if n == "o" else c)).sum(0) for n in peeping]
        earlier_dc = dc * f + sum(d[gate] * peephole[gate] for gate in peeping[:-1])
        return d_sums @ weights["weight_ih"], d_sums @ weights["weight_hh"], earlier_dc

    return new_h, new_c, backward


def lstm(call, x):
    options = call.arguments
    order = list(range(x.shape[1]))[:: -1 if options["reverse"] else 1]
    c = np.zeros((len(x), options["channel"]))
    h = np.zeros((len(x), options["projection"] or options["channel"]))
    outputs, backwards = np.empty((*x.shape[:2], h.shape[1])), {}
    for t in order:
        h, c, backwards[t] = step(call, x[:, t], h, c)
        outputs[:, t] = h

    def backward(dy):
        totals = {key: np.zeros_like(value) for key, value in call.weights.items()}
        dx, dh, dc = np.empty_like(x), 0 if options["sequence"] else dy, 0
        for t in reversed(order):
            dx[:, t], dh, dc = backwards[t](dh + dy[:, t] if options["sequence"] else dh, dc, totals)
        return [dx], totals

    return outputs if options["sequence"] else h, backward
