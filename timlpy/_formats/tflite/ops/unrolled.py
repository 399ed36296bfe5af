"""Float recurrent layers for which TFLite has no operator, spelled out a step at a time."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from timlpy._formats.tensors.allowance import Unsupported
from timlpy._formats.tflite.export import Builder, Tensor
from timlpy._formats.tflite.ops.activations import write_clamp, write_function
from timlpy._formats.tflite.sites import Site, writes

_MOST_STEPS = 256


def _product(
    site: Site, weight: str, bias: str | None, start: int = 0, stop: int | None = None
) -> Callable[[Tensor], Tensor]:
    """With these rows of a matrix, which all steps share."""
    stop = stop or site.layer._parameters[weight].shape[0]
    count = stop - start
    stored = site.matrix(weight, start, stop), site.matrix(bias, start, stop) if bias else None
    return lambda x: site.tfl.op("FULLY_CONNECTED", x, *stored, shape=(x.shape[0], count))


def _first(site: Site, index: int, width: int, sample: Tensor) -> Tensor:
    """A first state. Zeros are made from the input, so that no operator has only constants."""
    if index < len(site.maps):
        return site.input(index)
    one = site.tfl.op("TANH", site.tfl.select(sample, {0: range(1), 1: range(1)}))
    return site.tfl.op("MUL", one, site.tfl.constant("zeros", np.zeros((1, width))))


def _steps(site: Site, reason: str) -> range:
    if site.settings["stateful"]:
        raise Unsupported(f"{reason}, and its steps, spelled out, would keep no state")
    if site.shape[0] > _MOST_STEPS:
        raise Unsupported(f"{reason}, and at most {_MOST_STEPS} steps are spelled out, not {site.shape[0]:,}")
    return range(site.shape[0])[:: -1 if site.settings["reverse"] else 1]


def _result(site: Site, outputs: dict[int, Tensor]) -> Tensor:
    if not site.settings["sequence"]:
        return list(outputs.values())[-1]
    return site.tfl.concat([outputs[step] for step in sorted(outputs)], 0)


@writes("gru")
def _write_gru(tfl: Builder, site: Site) -> Tensor:
    steps, width = _steps(site, "TFLite has no GRU"), site.layer.channel
    spans = (0, 2 * width), (2 * width, 3 * width)  # the two gates, and the new value
    hoisted = [
        _product(site, "weight_ih", "bias_ih", *span)(tfl.reshape(site.input(), site.shape)) for span in spans
    ]
    for_gates, for_fresh = (_product(site, "weight_hh", "bias_hh", *span) for span in spans)
    state, outputs = _first(site, 1, width, hoisted[0]), {}
    for step in steps:
        gates, fresh = (tfl.select(each, {0: range(step, step + 1)}) for each in hoisted)
        gates = tfl.op("LOGISTIC", tfl.op("ADD", gates, for_gates(state)))
        reset, update = (tfl.select(gates, {1: range(start, start + width)}) for start in (0, width))
        if site.settings["reset_after"]:
            recalled = tfl.op("MUL", reset, for_fresh(state))
        else:
            recalled = for_fresh(tfl.op("MUL", reset, state))
        fresh = tfl.op("TANH", tfl.op("ADD", fresh, recalled))
        outputs[step] = state = tfl.op("ADD", fresh, tfl.op("MUL", update, tfl.op("SUB", state, fresh)))
    return _result(site, outputs)


def unrolled_lstm(tfl: Builder, site: Site, reason: str) -> Tensor:
    settings, steps = site.settings, _steps(site, reason)
    width, names = settings["channel"], "fgo" if settings["cifg"] else "ifgo"
    hoisted = _product(site, "weight_ih", "bias")(tfl.reshape(site.input(), site.shape))
    recurrent = _product(site, "weight_hh", None)
    projection = _product(site, "weight_projection", "bias_projection") if settings["projection"] else None
    peepholes = {
        name: site.matrix("weight_peephole", row, row + 1)
        for row, name in enumerate(names.replace("g", ""))
        if settings["peephole"]
    }

    def part(sums: Tensor, name: str) -> Tensor:
        return tfl.select(sums, {1: range(names.index(name) * width, (names.index(name) + 1) * width)})

    def gate(sums: Tensor, name: str, cell: Tensor) -> Tensor:
        x = part(sums, name)
        return tfl.op("LOGISTIC", tfl.op("ADD", x, tfl.op("MUL", cell, peepholes[name])) if peepholes else x)

    def gated(share: Tensor, x: Tensor) -> Tensor:
        tfl.shared.add(x)
        return tfl.op("MUL", share, write_function(tfl, x, settings["activation"], 0, None))

    def clipped(x: Tensor, limit: float | None) -> Tensor:
        return write_clamp(tfl, x, -limit, limit) if limit else x

    output, cell, outputs = _first(site, 1, site.layer.channel, hoisted), _first(site, 2, width, hoisted), {}
    for step in steps:
        sums = tfl.op("ADD", tfl.select(hoisted, {0: range(step, step + 1)}), recurrent(output))
        forget = gate(sums, "f", cell)
        entry = tfl.op("SUB", tfl.like(forget, 1), forget) if settings["cifg"] else gate(sums, "i", cell)
        cell = clipped(
            tfl.op("ADD", tfl.op("MUL", forget, cell), gated(entry, part(sums, "g"))), settings["cell_clip"]
        )
        output = gated(gate(sums, "o", cell), cell)
        outputs[step] = output = (
            clipped(projection(output), settings["projection_clip"]) if projection else output
        )
    tfl.last_cells[site.layer.name] = cell
    return _result(site, outputs)
