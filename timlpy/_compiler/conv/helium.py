"""The integer convolutions of csrc/targets/helium/: which op serves a layer, and its scratch."""

from __future__ import annotations

from typing import Any

from timlpy._compiler.conv.direct_floats import DirectFloats, is_one_to_one
from timlpy._compiler.conv.helium_weights import BLOCK_OUTPUTS, conv_in_flash, depthwise_in_flash
from timlpy._compiler.emit.builder import Builder
from timlpy._compiler.target import Choice, Convolution, IntegerWeights
from timlpy._numbers.formats import INT8
from timlpy._support.sizes import ceil_div, round_up

_GATHERED_BYTES, _LEAN_GATHERED_BYTES = 1024, 256
_USUAL_PIXELS, _MOST_PIXELS = 8, 32  # to gather at once, without and with bytes to spare
_CACHED_BYTES, _MOST_BLOCKS = 8192, 16  # of the weights that some pixels share
_MOST_NIBBLE_TERMS = 2**17  # whose sum fits 32 bits, as nibbles count 16 times


class Helium(DirectFloats):
    """Only windows that are not one run of the input need scratch."""

    def for_integers(self, e: Builder, job: Convolution, weights: IntegerWeights) -> Choice:
        x, y, element = job.source.map, job.sink.map, weights.part.packing.element
        arguments = {"input": x, "output": y, "window": job.window, "nibbles": element.is_packed}
        if is_one_to_one(job):
            return "helium_depthwise", 1, arguments | depthwise_in_flash(e, weights)

        terms = job.window.taps * x.channels // job.groups
        if element.is_packed and x.element == INT8 and terms >= _MOST_NIBBLE_TERMS:
            raise ValueError(
                f"{weights.layer.name}: on a microcontroller, an output takes fewer than "
                f"{_MOST_NIBBLE_TERMS:,} 4-bit weights, not {terms:,}; give this layer int8 weights"
            )
        blocks = _MOST_BLOCKS
        if y.rows * y.cols > 1:
            blocks = min(max(_CACHED_BYTES // element.nbytes(BLOCK_OUTPUTS * terms), 1), blocks)
        arguments |= conv_in_flash(e, weights, job, blocks) | {"groups": job.groups, "blocks": blocks}
        if not _is_one_run(job):
            arguments |= _lines(e, round_up(x.element.nbytes(terms), 4), y.rows * y.cols)
        return "helium_conv", 1, arguments


def _is_one_run(job: Convolution) -> bool:
    """Whether each window's terms adjoin in the input."""
    x, w = job.source.map, job.window
    inputs = x.channels // job.groups
    across = w.cols == 1 or w.col_dilation * x.col_stride == inputs
    down = w.rows == 1 or w.row_dilation * x.row_stride == w.cols * inputs
    return across and down and not w.padded


def _lines(e: Builder, line_bytes: int, pixels: int) -> dict[str, Any]:
    usual = min(max((_LEAN_GATHERED_BYTES if e.lean else _GATHERED_BYTES) // line_bytes, 2), _USUAL_PIXELS)
    count = min(usual + e.spare_bytes() // line_bytes, _MOST_PIXELS, pixels)
    count = ceil_div(pixels, ceil_div(pixels, count))
    return {"pixels": count, "lines": e.scratch("lines", count * line_bytes // 4, 1)}
