"""The RNN, the GRU, the LSTM with all its options, and their gradients through time."""

import numpy as np
from scipy.special import expit

from .layers import activate


def _clip(call, x, limit):
    """The clipped value and its slope."""
    if not limit:
        return x, 1.0
    call.note_gaps(np.abs(x) - limit, x)
    return np.clip(x, -limit, limit), np.abs(x) < limit


def lstm_step(call, x, h, c):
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


def gru_step(call, x, h):
    """The same for a GRU, whose gates are the reset, the update and the new value."""
    weights, after = call.weights, call.arguments["reset_after"]
    x_r, x_z, x_n = np.split(x @ weights["weight_ih"].T + weights["bias_ih"], 3, axis=1)
    (w_r, w_z, w_n), (b_r, b_z, b_n) = np.split(weights["weight_hh"], 3), np.split(weights["bias_hh"], 3)
    r, z = expit(x_r + h @ w_r.T + b_r), expit(x_z + h @ w_z.T + b_z)
    read = h if after else r * h
    product = read @ w_n.T + b_n
    n = np.tanh(x_n + (r * product if after else product))

    def backward(dh, totals):
        d_n, d_z = dh * (1 - z) * (1 - n * n), dh * (h - n) * z * (1 - z)
        d_product = d_n * r if after else d_n
        d_read = d_product @ w_n
        d_r = (d_n * product if after else d_read * h) * r * (1 - r)
        d_sums = np.hstack([d_r, d_z, d_n])
        totals["weight_ih"] += d_sums.T @ x
        totals["bias_ih"] += d_sums.sum(0)
        totals["weight_hh"] += np.vstack([d_r.T @ h, d_z.T @ h, d_product.T @ read])
        totals["bias_hh"] += np.hstack([d_r, d_z, d_product]).sum(0)
        return d_sums @ weights["weight_ih"], dh * z + d_r @ w_r + d_z @ w_z + d_read * (1 if after else r)

    return (1 - z) * n + z * h, backward


def rnn_step(call, x, h):
    weights = call.weights
    sums = x @ weights["weight_ih"].T + weights["bias_ih"] + h @ weights["weight_hh"].T + weights["bias_hh"]
    output, slope = activate(call, call.arguments["activation"], sums)

    def backward(dh, totals):
        d_sums = dh * slope
        for part, read in ("ih", x), ("hh", h):
            totals[f"weight_{part}"] += d_sums.T @ read
            totals[f"bias_{part}"] += d_sums.sum(0)
        return d_sums @ weights["weight_ih"], d_sums @ weights["weight_hh"]

    return output, backward


def _through_time(call, step, widths, x, given):
    """`widths` has each part of the state, the output first. Parts not `given` start at zero."""
    options = call.arguments
    order = list(range(x.shape[1]))[:: -1 if options["reverse"] else 1]
    state = [*given, *(np.zeros((len(x), width)) for width in list(widths.values())[len(given) :])]
    outputs, backwards = np.empty((*x.shape[:2], widths["output"])), {}
    for t in order:
        *state, backwards[t] = step(call, x[:, t], *state)
        outputs[:, t] = state[0]
    call.final = dict(zip(widths, state, strict=True))

    def backward(dy):
        totals, dx = {key: np.zeros_like(value) for key, value in call.weights.items()}, np.empty_like(x)
        carried = [call.final_gradients.pop(part, 0) for part in widths]
        for t in reversed(order):
            if options["sequence"] or t == order[-1]:
                carried[0] = carried[0] + (dy[:, t] if options["sequence"] else dy)
            dx[:, t], *carried = backwards[t](*carried, totals)
        return [dx, *carried[: len(given)]], totals

    return outputs if options["sequence"] else state[0], backward


def lstm(call, x, *given):
    cells = call.arguments["channel"]
    return _through_time(
        call, lstm_step, {"output": call.arguments["projection"] or cells, "cell": cells}, x, given
    )


def gru(call, x, *given):
    return _through_time(call, gru_step, {"output": call.arguments["channel"]}, x, given)


def rnn(call, x, *given):
    return _through_time(call, rnn_step, {"output": call.arguments["channel"]}, x, given)


def final_state(call, x):
    (source,), part = call.sources, call.arguments["part"]

    def backward(dy):
        source.final_gradients[part] = source.final_gradients.get(part, 0) + dy
        return [np.zeros_like(x)], {}

    return source.final[part], backward


KINDS = {"lstm": lstm, "gru": gru, "rnn": rnn, "final_state": final_state}
