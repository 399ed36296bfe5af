"""The integer convolutions of csrc/targets/scalar/: which op serves a layer, and its scratch."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from timlpy._compiler.conv.direct_floats import DirectFloats
from timlpy._compiler.conv.scalar_weights import BLOCK_OUTPUTS, Stored, Tiles, in_flash
from timlpy._compiler.emit.builder import Builder
from timlpy._compiler.target import Choice, Convolution, IntegerWeights
from timlpy._ir import POINT, Window
from timlpy._numbers.formats import INT16
from timlpy._support.sizes import ceil_div, round_up

_MOST_PIXELS = 64  # to stage at once; more gain nothing
_PIXELS_FOR_A_COPY, _PIXELS_FOR_NIBBLES = 6, 8  # that pay for copying weights from flash, and for unpacking
_MOST_PLANE_ROWS = 32


@dataclass
class Scalar(DirectFloats):
    """Each op needs little scratch, and is faster with the more that the builder has to `spare`."""

    tiles: Tiles

    def overwrites(self, window: Window, is_depthwise: bool, pixels: int) -> bool:
        if is_depthwise:
            return window.row_stride == window.col_stride == 1
        return window == POINT and 2 * pixels > self.tiles.pixels

    def for_integers(self, e: Builder, job: Convolution, weights: IntegerWeights) -> Choice:
        x, y = job.source.map, job.sink.map
        arguments: dict[str, Any] = {"input": x, "output": y, "window": job.window}
        arguments["nibbles"] = weights.part.packing.element.is_packed
        if job.depthwise:
            return "scalar_depthwise", 1, arguments | self._depthwise(e, job, weights)
        pixels = min(e.rows.count, y.rows) * y.cols if e.rows else y.rows * y.cols
        arguments["groups"] = job.groups
        if 2 * pixels <= self.tiles.pixels or y.element != x.element:
            return "scalar_matvec", 1, arguments | self._matvec(e, job, weights)
        return "scalar_conv", 1, arguments | self._conv(e, job, weights, pixels)

    def _conv(self, e: Builder, job: Convolution, weights: IntegerWeights, pixels: int) -> dict[str, Any]:
        x, tiles, nibbles = job.source.map, self.tiles, weights.part.packing.element.is_packed
        inputs = x.channels // job.groups
        terms = round_up(job.window.taps * inputs, max(tiles.staged_terms, 2))
        arguments = in_flash(e, Stored("conv", tiles, weights, job.groups, terms)) | {"steps": terms // 2}
        room = e.spare_bytes()
        if inputs % tiles.staged_terms:
            arguments["gathered"] = e.scratch("gathered", x.element.nbytes(terms) // 4, 1)
        tile_bytes, block_bytes = 2 * (terms + 2) * tiles.pixels, BLOCK_OUTPUTS * terms
        least = _PIXELS_FOR_NIBBLES if nibbles and not e.lean else 1
        most = min(pixels, _MOST_PIXELS)
        beside_a_block = min(tiles.pixels * (1 + (room - block_bytes * (not nibbles)) // tile_bytes), most)
        if nibbles or (tiles.waits_for_flash and beside_a_block >= _PIXELS_FOR_A_COPY):
            arguments["block"], count = e.scratch("weights", block_bytes // 4, 1), beside_a_block
        else:
            count = tiles.pixels * (1 + room // tile_bytes)
        count = round_up(min(max(count, least), most), tiles.pixels)
        count = round_up(ceil_div(pixels, ceil_div(pixels, count)), tiles.pixels)
        return arguments | {"pixels": count, "staged": e.scratch("lines", count // 2 * (terms + 2), 1)}

    def _matvec(self, e: Builder, job: Convolution, weights: IntegerWeights) -> dict[str, Any]:
        x, w = job.source.map, job.window
        inputs = x.channels // job.groups
        terms = round_up(w.taps * inputs, 4)
        arguments = in_flash(e, Stored("matvec", self.tiles, weights, job.groups, terms)) | {
            "steps": terms // 2
        }
        is_a_row = w.cols == 1 or (w.col_dilation == 1 and x.col_stride == inputs)
        is_one_run = is_a_row and (w.rows == 1 or (w.row_dilation == 1 and x.row_stride == w.cols * inputs))
        if w.padded or terms > w.taps * inputs or not is_one_run:
            arguments["gathered"] = e.scratch("gathered", x.element.nbytes(terms) // 4, 1)
        return arguments

    def _depthwise(self, e: Builder, job: Convolution, weights: IntegerWeights) -> dict[str, Any]:
        y, w = job.sink.map, job.window
        taps, words = round_up(w.taps, 2), 2 if y.element == INT16 else 1
        arguments = in_flash(e, Stored("depthwise", self.tiles, weights, 1, taps))
        down = (
            min(e.rows.count, y.rows) if e.rows else y.rows,
            w.row_stride,
            (w.rows - 1) * w.row_dilation + 1,
        )
        across = y.cols, w.col_stride, (w.cols - 1) * w.col_dilation + 1
        if y.cols == w.cols == 1:  # a sequence is taken as one row
            down, across = across, down
        (outputs, stride, span), pitch = down, words * ((across[0] - 1) * across[1] + across[2])
        rows = min(1 + e.spare_bytes() // (4 * pitch * stride), outputs, _MOST_PLANE_ROWS)
        rows = ceil_div(outputs, ceil_div(outputs, rows))
        arguments["rows"], arguments["taps"] = rows, e.scratch("taps", w.taps + 1, 1)
        arguments["staged"] = e.scratch("plane", pitch * ((rows - 1) * stride + span), 1)
        if weights.part.packing.element.is_packed:
            arguments["block"] = e.scratch("weights", taps, 1)
        if not self.tiles.pairs:
            arguments["prepared"] = e.scratch("prepared", 4 * BLOCK_OUTPUTS + (BLOCK_OUTPUTS + 1) * w.taps, 1)
        return arguments
