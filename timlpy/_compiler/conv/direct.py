"""The convolutions of microcontrollers, in csrc/targets/: their ops, and their int8 weights in flash."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from timlpy._compiler.emit.builder import Builder
from timlpy._compiler.target import Choice, Convolution, Convolutions, IntegerWeights
from timlpy._ir import View
from timlpy._layers.integers import SCALE
from timlpy._layers.known import read_rows
from timlpy._layers.weights import Parameter
from timlpy._numbers.formats import INT8, INT32, Format
from timlpy._numbers.packing import by_taps, in_blocks
from timlpy._numbers.tables import Table
from timlpy._support.sizes import ceil_div, round_up

_GATHERED_BYTES, _LEAN_GATHERED_BYTES = 1024, 256
_BIASES, _MULTIPLIERS, _SHIFTS = 0, 2, 3  # rows of a table of scalers

_Order = Callable[..., NDArray[Any]]


@dataclass
class Direct(Convolutions):
    """They read their maps where they lie, and need almost no scratch."""

    block: Callable[[], tuple[int, int]]  # the outputs and the terms of a block of int8 weights
    most_pixels: int  # to gather at once
    widens: bool = False  # it copies its terms to 16 bits
    panel = 1
    is_tiled = False

    def for_floats(self, e: Builder, job: Convolution, weights: View) -> Choice:
        arguments = {"input": job.source, "output": job.sink, **_geometry(job)}
        if job.backward:
            return "direct_conv_backward", 1, arguments
        return "direct_depthwise" if _is_one_to_one(job) else "direct_conv", 1, arguments

    def for_gradient(self, e: Builder, job: Convolution, weights: Parameter) -> Choice:
        return "direct_conv_gradient", 1, {"input": job.source, "gradient": job.sink.map, **_geometry(job)}

    def for_integers(self, e: Builder, job: Convolution, weights: IntegerWeights) -> Choice:
        x, y, window = job.source.map, job.sink.map, job.window
        block_outputs, block_terms = self.block()
        parameter, same_factors = weights.layer._parameters[weights.key], _has_one_factor(weights)
        arguments = {"input": x, "output": y, "window": window, "same_factors": same_factors}
        groups = 1 if _is_one_to_one(job) else job.groups
        padded = round_up(y.channels // groups, block_outputs)
        # With a multiplier, a depthwise layer is convolved by groups, whose biases must hold the zero point.
        unfolded = weights.input_zero if job.depthwise and groups > 1 else 0
        for name, row, element in (
            ("biases", _BIASES, INT32),
            ("multipliers", _MULTIPLIERS, INT32),
            ("shifts", _SHIFTS, INT8),
        ):
            count = block_outputs if same_factors and row != _BIASES else groups * padded
            settings = weights.scalers, parameter, row, groups, padded, count, unfolded, element
            arguments[name] = e.table(Table(element.nbytes(count), _scaler_row, settings, element), name)
        if _is_one_to_one(job):
            arguments["weights"] = _in_flash(e, parameter, parameter.count, by_taps)
            arguments["taps"] = e.scratch("taps", 2 * window.taps, 1)
            return "direct_integer_depthwise", 1, arguments

        exact = window.taps * x.channels // groups
        terms = round_up(exact, block_terms)
        stored = _in_flash(
            e, parameter, groups * padded * terms, in_blocks, groups, block_outputs, block_terms
        )
        pixels = min(max((_LEAN_GATHERED_BYTES if e.lean else _GATHERED_BYTES) // terms, 2), self.most_pixels)
        pixels = min(pixels, y.rows * y.cols) if y.element == INT8 else 1
        arguments.update(weights=stored, groups=groups, pixels=pixels)
        if window.taps > 1 or window.padded or terms > exact:
            arguments["im2col"] = e.scratch("lines", ceil_div(pixels * terms, 4), 1)
        if self.widens and pixels > 1:
            arguments["widened"] = e.scratch("widened", terms, 1)
        return "direct_integer_conv", 1, arguments


def _is_one_to_one(job: Convolution) -> bool:
    return job.depthwise and job.source.map.channels == job.sink.map.channels


def _geometry(job: Convolution) -> dict[str, Any]:
    x, y = (job.sink.map, job.source.map) if job.backward else (job.source.map, job.sink.map)
    inputs = x.channels // job.groups
    output_step, tap_step = (1, y.channels) if job.depthwise else (job.window.taps * inputs, inputs)
    return {"window": job.window, "groups": job.groups, "output_step": output_step, "tap_step": tap_step}


def _has_one_factor(weights: IntegerWeights) -> bool:
    scales = np.concatenate(list(read_rows(weights.layer._parameters[weights.key + SCALE])))
    return bool(weights.has_one_output_scale and np.ptp(scales) == 0)


def _in_flash(e: Builder, weights: Parameter, count: int, order: _Order, *sizes: int) -> View:
    """The weights in a kernel's own order, in which they are `count` values."""
    element = weights.element
    return e.table(Table(element.nbytes(count), _packed, (weights, order, sizes), element), "weights")


def _packed(weights: Parameter, order: _Order, sizes: tuple[int, ...]) -> bytes:
    return weights.element.pack(order(weights.read(), *sizes).ravel()).tobytes()


def _scaler_row(
    scalers: Table,
    weights: Parameter,
    row: int,
    groups: int,
    padded: int,
    count: int,
    zero: int,
    element: Format,
) -> bytes:
    rows = np.frombuffer(scalers.contents(), np.int32).reshape(4, -1)[:, : weights.shape[0]].astype(np.int64)
    # The kernels take no multiplier below 2^30, so the least factor stands for 0.
    rows[[_MULTIPLIERS, _SHIFTS]] = np.where(
        rows[_MULTIPLIERS], rows[[_MULTIPLIERS, _SHIFTS]], [[2**30], [-31]]
    )
    values = rows[row]
    if row == _BIASES and zero:
        values -= zero * weights.read().reshape(len(values), -1).sum(axis=1, dtype=np.int64)
    by_group = values.reshape(groups, -1)
    whole = np.pad(by_group, ((0, 0), (0, padded - by_group.shape[1])), mode="edge")
    return bytes(whole.ravel()[:count].astype(element.name).tobytes())
