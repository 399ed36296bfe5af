"""The convolutions that work on planes: when they pay, and how large their boxes and scratch are."""

from __future__ import annotations

from functools import lru_cache

from timlpy._compiler.conv.blocking import Problem, even_rows
from timlpy._ir import Blocking
from timlpy._numbers.packing import PANEL
from timlpy._runtime import PLANAR_VECTORS
from timlpy._support.sizes import ceil_div, round_up

_FEWEST_PIXELS = 256  # of a sample
_MOST_TERMS = 1024
_BOX_FLOATS = 8 << 10  # of the staged planes and the outputs' together
_MOST_BOX_FLOATS = 32 << 10
_BOX_PIXELS = 512  # the fewest that waste little in their last tile
_WORK_FOR_A_TURN = 8  # the multiply-adds that each input must feed, to pay for turning pixels into planes


def _spans(p: Problem) -> tuple[int, int]:
    """How many more rows and cols a box reads than it makes."""
    w = p.window
    rows, cols = (w.rows - 1) * w.row_dilation, (w.cols - 1) * w.col_dilation
    return ceil_div(rows, w.row_stride), ceil_div(cols, w.col_stride)


def _suits(p: Problem, ends: int) -> bool:
    w, half = p.window, p.isa.lanes // 2
    moves_by_one = p.cols % w.col_stride == 0 if p.backward else w.row_stride == w.col_stride == 1
    _, rows, cols = p.extent
    is_large = rows * cols >= _FEWEST_PIXELS and cols >= max(4 * _spans(p)[1], p.isa.lanes)
    if not moves_by_one or not is_large or p.rows < w.row_stride or w.taps * p.inputs > _MOST_TERMS:
        return False
    if p.outputs > half:
        return ends == 2 and p.inputs <= half
    return ends == 2 or p.inputs <= half or w.taps * p.outputs >= _WORK_FOR_A_TURN or p.backward


def _odd_lines(floats: int) -> int:
    """Planes that are an odd number of cache lines apart do not compete for the same sets."""
    return (ceil_div(floats, PANEL) | 1) * PANEL


@lru_cache(maxsize=1024)
def conv(p: Problem, ends: int) -> tuple[Blocking, dict[str, int]] | None:
    """With its scratch's floats, or None where another kernel is faster. So many `ends` may be planes."""
    if not _suits(p, ends):
        return None
    (more_rows, more_cols), (samples, all_rows, all_cols) = _spans(p), p.extent
    groups = min(p.groups, max(PANEL // min(p.inputs, p.outputs), 1))
    inputs, outputs = groups * p.inputs, groups * p.outputs * p.window.col_stride
    pixels = max(_BOX_FLOATS // (inputs + outputs), _BOX_PIXELS)
    widest = min(max(pixels // min(max(2 * more_rows, 1), all_rows), 8 * more_cols), all_cols)
    # Neither the batch nor the threads have a say, so that a sample has the same bits with any.
    largest = (min(max(pixels // widest, 1), all_rows) + more_rows) * (widest + more_cols)
    if largest * (inputs + outputs) > _MOST_BOX_FLOATS:
        return None
    across = ceil_div(all_cols, widest)
    if all_rows == 1:
        across = round_up(across, p.shards)
    cols = ceil_div(all_cols, across)
    rows = even_rows(p, pixels // cols, samples * across * ceil_div(p.groups, groups))
    line, tile = cols + more_cols, PLANAR_VECTORS * p.isa.lanes
    pitch, width = _odd_lines((rows + more_rows) * line), _odd_lines(rows * line + tile)
    sizes = {
        "staged": inputs * pitch + tile,
        "partial": outputs * width,
        "tables": 4 * p.window.taps * p.inputs,
    }
    return Blocking(1, rows, cols, groups, pitch, width=width), sizes


@lru_cache(maxsize=1024)
def depthwise(p: Problem, input_rows: int, input_cols: int) -> tuple[Blocking, dict[str, int]] | None:
    """The same for a depthwise convolution that reads or writes the caller's array."""
    w = p.window
    span = (w.rows - 1) * w.row_dilation + 1
    # Small maps go several panels at a time: a power of two, which shares most counts out evenly.
    panels = min(max(_BOX_FLOATS // (2 * PANEL * input_rows * input_cols), 1), ceil_div(p.groups, PANEL))
    depth = PANEL << (panels.bit_length() - 1)
    most = max(_BOX_FLOATS // (depth * (p.cols + w.row_stride * input_cols)), 4 * span // w.row_stride)
    if min(most, p.rows) * (p.cols + w.row_stride * input_cols) * depth > 2 * _MOST_BOX_FLOATS:
        return None
    rows = even_rows(p, most, p.samples * ceil_div(p.groups, depth))
    staged = min((rows - 1) * w.row_stride + span, input_rows) * input_cols
    sizes = {"staged": staged * depth, "partial": rows * p.cols * depth}
    return Blocking(1, rows, p.cols, depth, depth), sizes
