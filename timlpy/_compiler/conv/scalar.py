"""The integer convolutions of csrc/targets/scalar/: which op serves a layer, and its scratch."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

from timlpy._compiler.conv.direct_floats import DirectFloats
from timlpy._compiler.conv.scalar_weights import (
    BLOCK_OUTPUTS,
    VECTOR_OUTPUTS,
    Stored,
    Tiles,
    in_flash,
    is_regular,
)
from timlpy._compiler.emit.builder import Builder
from timlpy._compiler.target import Choice, Convolution, IntegerWeights
from timlpy._ir import POINT, Window
from timlpy._numbers.formats import INT8
from timlpy._support.sizes import ceil_div, round_up

_MOST_PIXELS = 256  # to stage at once; more gain little
_PIXELS_FOR_A_COPY = 6  # that pay for copying weights from flash
_CACHED_BYTES = 256  # of flash, which need no copy
_MOST_PLANE_ROWS = 64
_WORD_BYTES, _WORDS_A_TURN = 20, 3  # of a window over a plane of two channels
_TERMS_FOR_PLAIN_ROWS = 64
_LISTED_TERMS = range(32, 8192)  # fewer do not pay for the list, and its offsets have 16 bits
_LISTED_BYTES = 6  # for each term


@dataclass
class Scalar(DirectFloats):
    """Each op needs little scratch, and is faster with the more that the builder has to `spare`."""

    tiles: Tiles

    def overwrites(self, window: Window, is_depthwise: bool, pixels: int) -> bool:
        if is_depthwise:
            return window.row_stride == window.col_stride == 1
        return window == POINT and pixels > 1

    def for_integers(self, e: Builder, job: Convolution, weights: IntegerWeights) -> Choice:
        x, y, w = job.source.map, job.sink.map, job.window
        rows = min(e.rows.count, y.rows) if e.rows else y.rows
        stored = Stored("conv", self.tiles, weights, (w.rows, w.cols), x.channels // job.groups, job.groups)
        if job.depthwise:
            kind, arguments = "scalar_depthwise", _depthwise(e, job, stored, rows)
        elif arguments := _conv(e, job, stored, rows * y.cols):
            kind = "scalar_conv"
        elif arguments := _sparse(e, job, stored):
            kind = "sparse_matvec"
        else:
            kind, arguments = "scalar_matvec", _matvec(e, job, stored)
        return kind, 1, {"input": x, "output": y, "window": w, **arguments}


def _conv(e: Builder, job: Convolution, stored: Stored, pixels: int) -> dict[str, Any]:
    """Nothing for one pixel, or where a lean plan has no room for two."""
    x, y, w, tiles = job.source.map, job.sink.map, job.window, stored.tiles
    rows_adjoin = w.rows == 1 or w.row_dilation * x.row_stride == stored.inputs
    turned = y.cols == w.cols == 1 and (rows_adjoin or stored.inputs < 4)
    taps_adjoin = rows_adjoin if turned else w.cols == 1 or w.col_dilation * x.col_stride == stored.inputs
    stored = stored._replace(turned=turned)
    line_bytes, block_bytes, nibbles = 4 * (stored.terms + 2), BLOCK_OUTPUTS * stored.terms, stored.is_packed
    gathered_bytes = 2 * round_up(x.element.nbytes(stored.run_terms), 4) if w.padded or not taps_adjoin else 0
    room = e.spare_bytes() - (line_bytes + gathered_bytes + block_bytes * nibbles) * e.lean
    if pixels == 1 or y.element != x.element or room < 0:
        return {}

    arguments = in_flash(e, stored) | {"steps": stored.terms // 2, "groups": job.groups, "turned": turned}
    if gathered_bytes:
        arguments["gathered"] = e.scratch("gathered", gathered_bytes // 4, 1)
    most = min(pixels, _MOST_PIXELS)
    beside_a_block = min(2 + (room - block_bytes * (not nibbles)) // line_bytes * 2, most)
    waits = tiles.waits_for_flash and block_bytes > _CACHED_BYTES
    if nibbles or (waits and beside_a_block >= _PIXELS_FOR_A_COPY):
        arguments["block"], count = e.scratch("weights", block_bytes // 4, 1), beside_a_block
    else:
        count = min(2 + room // line_bytes * 2, most)
    if tiles.pixels <= count < pixels:  # the batches are as even as whole tiles allow
        batches = ceil_div(pixels, count // tiles.pixels * tiles.pixels)
        count = round_up(ceil_div(pixels, batches), tiles.pixels)
    lines = ceil_div(count, 2)
    return arguments | {"pixels": 2 * lines, "staged": e.scratch("lines", lines * line_bytes // 4, 1)}


def _sparse(e: Builder, job: Convolution, stored: Stored) -> dict[str, Any]:
    """Nothing but for a large Linear layer after a ReLU, where there is room for the list."""
    x, y = job.source.map, job.sink.map
    stored = stored._replace(kind="sparse", block=VECTOR_OUTPUTS)
    is_linear = job.window == POINT and job.groups == 1 and x.rows * x.cols == 1
    has_bytes = x.element == y.element == INT8 and not stored.is_packed
    has_zeros = job.sparse and stored.weights.input_zero == INT8.low
    is_large = x.channels in _LISTED_TERMS and y.channels >= _LISTED_TERMS.start
    nbytes = _LISTED_BYTES * round_up(stored.terms, 2)
    suits = stored.tiles.pairs and is_linear and has_bytes and has_zeros and is_large
    if not (suits and nbytes <= e.spare_bytes() and is_regular(e, stored)):
        return {}
    return in_flash(e, stored) | {"listed": e.scratch("list", nbytes // 4, 1)}


def _matvec(e: Builder, job: Convolution, stored: Stored) -> dict[str, Any]:
    x, y = job.source.map, job.sink.map
    stored = stored._replace(kind="matvec", block=VECTOR_OUTPUTS)
    rest = y.channels // job.groups % VECTOR_OUTPUTS
    is_wasteful = 0 < rest <= VECTOR_OUTPUTS // 2 and stored.terms >= _TERMS_FOR_PLAIN_ROWS
    keeps_words = job.groups == 1 or not stored.is_packed
    if is_wasteful and keeps_words and (x.element == INT8 or is_regular(e, stored)):
        stored = stored._replace(rest=rest)
    arguments = in_flash(e, stored) | {"steps": stored.terms // 2, "groups": job.groups, "rest": stored.rest}
    may_overwrite = y.rows * y.cols > 1 and (x.channels, x.element) == (y.channels, y.element)
    if may_overwrite or not _lies_in_words(job, stored):
        arguments["gathered"] = e.scratch("gathered", x.element.nbytes(stored.terms) // 4, 1)
    return arguments


def _lies_in_words(job: Convolution, stored: Stored) -> bool:
    """Whether each window's terms are one run of whole words in the input."""
    x, y, w = job.source.map, job.sink.map, job.window
    cols_adjoin = w.cols == 1 or (w.col_dilation == 1 and x.col_stride == stored.inputs)
    rows_adjoin = w.rows == 1 or (w.row_dilation == 1 and x.row_stride == w.cols * stored.inputs)
    strides = x.row_stride * (y.rows > 1), x.col_stride * (y.cols > 1), stored.inputs * (job.groups > 1)
    step = math.gcd(x.offset, x.time_step, *map(x.element.nbytes, (x.sample_stride, *strides)))
    return not w.padded and cols_adjoin and rows_adjoin and stored.terms == stored.run_terms and step % 4 == 0


def _depthwise(e: Builder, job: Convolution, stored: Stored, rows: int) -> dict[str, Any]:
    x, y, w, tiles = job.source.map, job.sink.map, job.window, stored.tiles
    stored = stored._replace(kind="depthwise", groups=1, turned=rows > y.cols)
    down = rows, w.row_stride, (w.rows - 1) * w.row_dilation + 1
    across = y.cols, w.col_stride, (w.cols - 1) * w.col_dilation + 1
    (outputs, stride, span), (cols, col_stride, col_span) = (
        (across, down) if stored.turned else (down, across)
    )
    taps_adjoin = col_span == (w.rows if stored.turned else w.cols)
    suits_two = (
        tiles.pairs and x.element == INT8 and taps_adjoin and col_stride <= 2 and min(w.rows, w.cols) > 1
    )
    if suits_two and is_regular(e, stored._replace(block=2)):
        stored, cols = stored._replace(block=2), round_up(cols, 2)

    arguments = in_flash(e, stored) | {"turned": stored.turned, "block": stored.block, "rows": outputs}
    arguments["block_weights"] = stored.block * stored.terms
    arguments["taps"] = e.scratch("taps", w.taps + 1, 1)
    if stored.is_packed:
        arguments["unpacked"] = e.scratch("weights", stored.block * stored.terms // 4, 1)
    if not tiles.pairs:
        arguments["prepared"] = e.scratch("prepared", 4 * BLOCK_OUTPUTS + (BLOCK_OUTPUTS + 1) * w.taps, 1)
    elif stored.block == 2 and not (w.taps == 9 and span == col_span == 3):
        words = round_up(w.taps // col_span * ceil_div(col_stride + col_span, 2), _WORDS_A_TURN)
        arguments["prepared"] = e.scratch("prepared", words * _WORD_BYTES // 4, 1)
    has_whole_blocks = stored.block == BLOCK_OUTPUTS and x.channels == round_up(y.channels, BLOCK_OUTPUTS)
    if tiles.pairs and has_whole_blocks and not w.padded:
        return arguments  # it reads the input where that lies

    pitch = ceil_div(x.element.nbytes(stored.block) * ((cols - 1) * col_stride + col_span), 4)
    count = min(1 + e.spare_bytes() // (4 * pitch * stride), outputs, _MOST_PLANE_ROWS)
    count = ceil_div(outputs, ceil_div(outputs, count))
    return arguments | {"rows": count, "staged": e.scratch("plane", pitch * ((count - 1) * stride + span), 1)}
