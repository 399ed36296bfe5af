"""The convolutions of microcontrollers, in csrc/targets/: their ops, and their integer weights in flash."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from timlpy._compiler.conv.direct_floats import DirectFloats, is_one_to_one
from timlpy._compiler.emit.builder import Builder
from timlpy._compiler.target import Choice, Convolution, IntegerWeights
from timlpy._ir import View
from timlpy._layers.integers import SCALE
from timlpy._layers.known import read_rows
from timlpy._numbers.fixed_point import long_multipliers
from timlpy._numbers.formats import INT8, INT16, INT32, INT64, Format
from timlpy._numbers.packing import by_taps, in_blocks
from timlpy._numbers.tables import Table
from timlpy._support.sizes import ceil_div, round_up

_GATHERED_BYTES, _LEAN_GATHERED_BYTES = 1024, 256
_SAFE_INT16_TERMS, _MOST_NIBBLE_TERMS = 256, 2**17  # whose sum fits 32 bits; nibbles count 16 times

_Order = Callable[..., NDArray[Any]]


@dataclass
class Direct(DirectFloats):
    """They read their maps where they lie, and need almost no scratch."""

    block: Callable[[], tuple[int, int]]  # the outputs and the terms of a block of integer weights
    most_pixels: int  # to gather at once

    def for_integers(self, e: Builder, job: Convolution, weights: IntegerWeights) -> Choice:
        x, y, window = job.source.map, job.sink.map, job.window
        block_outputs, block_terms = self.block()
        nibbles, is_int16 = weights.part.packing.element.is_packed, x.element == INT16
        by_channel = is_one_to_one(job) and not (is_int16 and window.taps > _SAFE_INT16_TERMS)
        groups = 1 if by_channel else job.groups
        padded = round_up(y.channels // groups, block_outputs)
        arguments = {"input": x, "output": y, "window": window, "nibbles": nibbles}
        # With a multiplier, a depthwise layer is convolved by groups, whose biases must hold the zero point.
        unfolded = weights.input_zero if job.depthwise and groups > 1 else 0
        arguments |= _requantization(e, weights, _Padding(groups, padded), block_outputs, unfolded)
        if by_channel:
            count = window.taps * round_up(y.channels, 8 if nibbles else 1)
            arguments["weights"] = _in_flash(e, weights, count, by_taps)
            arguments["taps"] = e.scratch("taps", 2 * window.taps, 1)
            return "direct_integer_depthwise", 1, arguments

        exact = window.taps * x.channels // groups
        terms = round_up(exact, block_terms)
        if nibbles and not is_int16 and exact >= _MOST_NIBBLE_TERMS:
            raise ValueError(
                f"{weights.layer.name}: on a microcontroller, an output takes fewer than "
                f"{_MOST_NIBBLE_TERMS:,} 4-bit weights, not {exact:,}; give this layer int8 weights"
            )
        order = tuple(range(block_terms))
        stored = _in_flash(e, weights, groups * padded * terms, in_blocks, groups, block_outputs, order)
        line = x.element.nbytes(terms)
        pixels = min(max((_LEAN_GATHERED_BYTES if e.lean else _GATHERED_BYTES) // line, 2), self.most_pixels)
        pixels = min(pixels, y.rows * y.cols) if y.element == x.element else 1
        arguments.update(weights=stored, groups=groups, pixels=pixels)
        if window.taps > 1 or window.padded or terms > exact:
            arguments["im2col"] = e.scratch("lines", ceil_div(pixels * line, 4), 1)
        return "direct_integer_conv", 1, arguments


class _Padding(NamedTuple):
    """Each of the `groups` has room for so many `outputs`."""

    groups: int
    outputs: int

    def of(self, values: NDArray[Any]) -> NDArray[Any]:
        by_group = values.reshape(self.groups, -1)
        return np.pad(by_group, ((0, 0), (0, self.outputs - by_group.shape[1])), mode="edge").ravel()


def _requantization(
    e: Builder, weights: IntegerWeights, padding: _Padding, block_outputs: int, unfolded: int
) -> dict[str, Any]:
    """An op's biases and factors. Where all outputs have one factor, it is stored for one block."""
    scales = np.concatenate(list(read_rows(weights.layer._parameters[weights.key + SCALE])))
    same_factors, long_sums = (
        bool(weights.has_one_output_scale and np.ptp(scales) == 0),
        weights.has_long_sums,
    )
    element = INT64 if weights.layer._quantized.element == INT16 else INT32
    biases = Table(
        element.nbytes(math.prod(padding)), _biases, (weights, padding, unfolded, element), element
    )
    arguments = {"same_factors": same_factors, "long_sums": long_sums, "biases": e.table(biases, "biases")}
    count = block_outputs if same_factors else math.prod(padding)
    for name, element in ("multipliers", INT32), ("shifts", INT8):
        settings = weights.factors, len(weights.part.rows), padding, count, long_sums, name
        arguments[name] = e.table(Table(element.nbytes(count), _factors, settings, element), name)
    return arguments


def _rows_of(scalers: Table, outputs: int) -> NDArray[np.int64]:
    return np.frombuffer(scalers.contents(), np.int32).reshape(4, -1)[:, :outputs].astype(np.int64)


def _biases(weights: IntegerWeights, padding: _Padding, zero: int, element: Format) -> bytes:
    values, high, *_ = _rows_of(weights.scalers, len(weights.part.rows))
    if element == INT64:
        values = high << 32 | values % 2**32
    if zero:
        values -= zero * _read(weights).reshape(len(values), -1).sum(axis=1, dtype=np.int64)
    return padding.of(values).astype(element.dtype).tobytes()


def _factors(table: Table, outputs: int, padding: _Padding, count: int, long_sums: bool, name: str) -> bytes:
    *_, multipliers, shifts = _rows_of(table, outputs)
    if long_sums:
        multipliers = long_multipliers(multipliers)
    else:  # the kernels take no multiplier below 2^30, so the least factor stands for 0
        multipliers, shifts = np.where(multipliers, [multipliers, shifts], [[2**30], [-31]])
    values = multipliers.astype(np.int32) if name == "multipliers" else shifts.astype(np.int8)
    return padding.of(values)[:count].tobytes()


def _read(weights: IntegerWeights) -> NDArray[Any]:
    return weights.part.read(weights.layer._parameters[weights.key].storage)


def _in_flash(e: Builder, weights: IntegerWeights, count: int, order: _Order, *sizes: object) -> View:
    """The weights in a kernel's own order, in which they are `count` values."""
    element = weights.part.packing.element
    return e.table(Table(element.nbytes(count), _packed, (weights, order, sizes), element), "weights")


def _packed(weights: IntegerWeights, order: _Order, sizes: tuple[object, ...]) -> bytes:
    element = weights.part.packing.element
    return element.pack(order(_read(weights), element.is_packed, *sizes).ravel()).tobytes()
