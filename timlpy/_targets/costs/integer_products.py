"""What the loops of csrc/targets/scalar/ and dsp/sparse_matvec.c do."""

from __future__ import annotations

from collections import defaultdict
from typing import Any

import numpy as np

from timlpy._compiler.conv.scalar_weights import BLOCK_OUTPUTS, VECTOR_OUTPUTS
from timlpy._numbers.formats import INT8, INT16
from timlpy._support.sizes import ceil_div, round_up
from timlpy._targets.costs.axes import Axis, axes_of
from timlpy._targets.costs.calls import CACHED_BYTES, Call, Counter, Counts, has_zeros

_MOST_TERMS = {INT8: 492, INT16: 256}  # whose products a tile sums at once
_CACHED_STEPS = 3
_USUAL_DENSITY = 0.4  # the share of a ReLU's outputs that are not zero


def moves(name: str, times: float, nbytes: int, call: Call, step: int = 0) -> Counts:
    """Runs of bytes that start a multiple of `step` apart. The Cortex-M0+ moves only aligned words."""
    in_words = nbytes // 4 * (call.is_m4 or step % 4 == 0)
    return {
        name: times,
        f"{name}, words": times * in_words,
        f"{name}, bytes": times * (nbytes - 4 * in_words),
    }


def _width(op: Any) -> str:
    return "int16" if op.input.element == INT16 else "int8"


def _limited(op: Any, values: int) -> Counts:
    """The tiles only saturate, and give 16-bit outputs their ReLU."""
    element = op.output.element
    lows = (element.low, 0) if element == INT16 else (element.low,)
    return {"limited values": values * (op.low not in lows or op.high < element.high)}


def _turned_axes(op: Any, call: Call) -> tuple[Axis, Axis]:
    down, across = axes_of(op.input, op.output, op.window, call.rows(op.output))
    return (across, down) if op.turned else (down, across)


def _conv(op: Any, call: Call) -> Counts:
    times, pixels = call.samples * op.groups, len(call.rows(op.output)) * op.output.cols
    batches, pairs = times * ceil_div(pixels, op.pixels), times * ceil_div(pixels, 2)
    odd_lines = times * (pixels // op.pixels * (op.pixels // 2 % 2) + ceil_div(pixels % op.pixels, 2) % 2)
    blocks: float = ceil_div(op.output.channels // op.groups, BLOCK_OUTPUTS)
    has_a_tile = op.regular and (call.is_m4 or op.input.element != INT16)
    if has_a_tile and not call.is_m4:  # it takes one output at a time, so a lone block may be short
        blocks *= min(op.output.channels // op.groups / BLOCK_OUTPUTS, 1)
    tile = _width(op) if has_a_tile else f"{_width(op)} plain" if op.regular else f"{_width(op)} irregular"
    turn = 10 if call.is_m4 and tile == "int8" else 8
    counts: Counts = {
        "batches": batches,
        f"{tile} blocks": batches * blocks,
        f"{tile} tiles": pairs * blocks,
        f"{tile} steps": pairs * blocks * op.steps,
        "turns": pairs * blocks * ceil_div(op.steps - call.is_m4, turn) * has_a_tile,
        "general steps": pairs * blocks * op.steps * bool(op.general),
        "signed tiles": pairs * blocks * (call.is_m4 and op.low < op.output_zero),
    }
    if call.is_m4:
        counts |= _refills(op, batches, blocks)
    elif has_a_tile:  # its tile takes two lines at once, and then any that is left
        counts |= {"last tiles": odd_lines * blocks, "steps of last tiles": odd_lines * blocks * op.steps}
    if op.nibbles:
        counts |= {"unpacked blocks": batches * blocks, "unpacked steps": batches * blocks * op.steps}
    elif op.block and has_a_tile:
        counts |= {"copied blocks": batches * blocks, "copied steps": batches * blocks * op.steps}
    elif call.is_m4:
        counts["flash lines"] = (batches if 8 * op.steps <= CACHED_BYTES else pairs) * blocks * op.steps
    return (
        counts
        | _conv_staging(op, call, batches, pairs)
        | _limited(op, call.pixels(op.output) * op.output.channels)
    )


def _refills(op: Any, batches: int, blocks: float) -> Counts:
    """Staging and the tile evict each other's code, unless few terms leave most of the tile's loop out."""
    evicts = op.steps > _CACHED_STEPS
    return {
        "refills": batches * (evicts or op.nibbles or not op.regular),
        "refilled steps": batches * min(op.steps, 11) * evicts,
        "refills for unpacking": batches * blocks * (op.nibbles and evicts),
        "refills for padding": batches * bool(op.gathered),
    }


def _conv_staging(op: Any, call: Call, batches: int, pairs: int) -> Counts:
    """Pairs of pixels in one row that meet no padding are staged in stretches, and the others alone."""
    down, across = _turned_axes(op, call)
    times, inputs = call.samples * op.groups, op.input.channels // op.groups
    taps_adjoin = across.taps == 1 or across.dilation * across.step == inputs
    cols, inner = len(across.outputs), across.inner if taps_adjoin else range(0)
    before = inner.start - across.outputs.start if inner else 0
    # After a row of odd length, the next one's pairs start a pixel later.
    phases = (0, 1) if cols % 2 and len(down.outputs) > 1 else (0,)
    in_a_row = sum(max(len(inner) - (before + phase) % 2, 0) // 2 for phase in phases) / len(phases)
    rows = times * len(down.inner)
    quick = rows * in_a_row
    run_terms, tap_bytes = across.taps * inputs, op.input.element.nbytes(inputs)
    outer, pieces = cols - len(inner), 1 if taps_adjoin else across.taps
    gathered = times * down.taps_inside * outer
    filled = times * (len(down.outputs) * outer + (len(down.outputs) - len(down.inner)) * len(inner))
    taps_inside = (across.taps_inside - len(inner) * across.taps) / max(outer, 1)
    piece_bytes = round(taps_inside) * tap_bytes if taps_adjoin else tap_bytes
    return {
        "stretches": min(quick, rows + batches - times),
        "pairs": quick,
        "runs": pairs * down.taps,
        f"{_width(op)} terms": pairs * down.taps * (run_terms & -4),
        "last terms": pairs * down.taps * (run_terms % 4),
        "lone pairs": pairs - quick,
        "lone runs": (pairs - quick) * down.taps,
        "padded runs": times * (len(down.outputs) * down.taps - down.taps_inside) * cols + gathered,
        **moves("fills", filled, across.taps * tap_bytes, call),
        **moves("gathers", gathered * pieces, piece_bytes, call, tap_bytes),
    }


def _depthwise(op: Any, call: Call) -> Counts:
    down, across = _turned_axes(op, call)
    whole, rest = divmod(op.output.channels, op.block)
    rows, cols, taps = len(down.outputs), len(across.outputs), round_up(op.window.taps, 2)
    pieces, width = ceil_div(rows, op.rows), _width(op)
    counts: Counts = defaultdict(float, {"taps": op.window.taps})
    if op.block == 2:
        tile, steep = "any window" if op.prepared else f"3x3 at stride {across.stride}", _steep_pairs(op)
        alone = "lone channels" if op.prepared else "3x3 lone channels"
        tiles = {tile: whole - steep}
        counts[f"{alone}, pixels"] = call.samples * (rest + 2 * steep) * rows * cols
        counts[f"{alone}, taps"] = counts[f"{alone}, pixels"] * op.window.taps * bool(op.prepared)
        words = round_up(down.taps * ceil_div(across.stride + across.taps, 2), 3)
        cols, taps = round_up(cols, 2), words * bool(op.prepared)
    elif not op.regular:
        tiles = {f"{width} irregular": whole + bool(rest)}
    elif width == "int8" and not call.is_m4:
        by_threes = op.window.taps == 9 and across.taps == 3 and across.dilation == 1
        tiles = {"3x3" if by_threes else "int8": whole, "int8 last": bool(rest)}
        taps = op.window.taps
    else:
        tiles = {width: whole, f"{width} last": bool(rest)}
    for tile, blocks in tiles.items():
        counts[f"{tile} pixels"] = call.samples * blocks * rows * cols
        counts[f"{tile} taps"] = call.samples * blocks * rows * cols * taps * (tile != "3x3")
    blocks = call.samples * (whole + bool(rest))
    counts["blocks"] = blocks
    counts["planes of two" if op.block == 2 else "planes"] = blocks * pieces
    counts["taps of planes"] = blocks * pieces * op.window.taps * bool(op.prepared)
    counts["rows"] = blocks * rows
    counts["unpacked taps"] = blocks * op.block_weights * bool(op.nibbles)
    if op.staged:
        counts |= _depthwise_staging(op, call, down, across)
    return counts | _limited(op, call.pixels(op.output) * op.output.channels)


def _steep_pairs(op: Any) -> int:
    """A pair of channels takes no tile if either has a factor of a half or more."""
    shifts, pairs = np.frombuffer(op.shifts.buffer.owner.contents(), np.int8), op.output.channels // 2
    if op.same_factors:
        return int(pairs * (shifts[0] >= 0))
    return int(np.count_nonzero(shifts[: 2 * pairs].reshape(-1, 2).max(axis=1) >= 0))


def _depthwise_staging(op: Any, call: Call, down: Axis, across: Axis) -> Counts:
    x, channels, pieces = op.input, op.output.channels, ceil_div(len(down.outputs), op.rows)
    is_aligned = call.is_m4 or x.element.nbytes(across.step | down.step) % 4 == 0
    whole = call.samples * (channels // op.block) * (is_aligned and channels == x.channels)
    blocks, alone = call.samples * ceil_div(channels, op.block), call.samples * channels - whole * op.block
    pixel_bytes = x.element.nbytes(op.block)
    pitch = pixel_bytes * across.inputs_under(len(across.outputs))
    held = max(down.inputs_under(1) - down.stride, 0)
    padding = down.inputs_under(len(down.outputs)) - down.inputs
    return {
        "staged planes": blocks * pieces,
        "cut planes": blocks * pieces * (pieces > 1),
        "filled bytes": pitch * (down.inputs_under(op.rows) + blocks * padding * (pieces > 1)),
        "held bytes": blocks * (pieces - 1) * held * pitch,
        "staged rows": whole * down.inputs,
        f"staged pixels of {pixel_bytes} bytes": whole * down.inputs * across.inputs,
        "last staged pixels": whole * down.inputs * (across.inputs % (2 if pixel_bytes == 8 else 4)),
        "rows of lone channels": alone * down.inputs,
        "divided channels": alone * down.inputs * (channels > x.channels),
        "values of lone channels": alone * down.inputs * across.inputs,
    }


def _stored(op: Any, call: Call, vectors: int, outputs: int) -> Counts:
    has_relu = op.output.element == INT16 and op.low == 0
    in_fours = (outputs & -4) * (call.is_m4 and op.regular and not has_relu)
    form = "irregular" if not op.regular else "long" if op.long_sums else "usual"
    return {
        "outputs in fours": vectors * in_fours,
        "last outputs": vectors * (in_fours < outputs),
        f"{form} outputs": vectors * (outputs - in_fours),
        "factors": vectors * outputs * (not op.same_factors),
        **_limited(op, vectors * outputs),
    }


def _matvec(op: Any, call: Call) -> Counts:
    x, w, rest = op.input, op.window, op.rest or 0
    vectors, outputs, terms = (
        call.pixels(op.output) * op.groups,
        op.output.channels // op.groups,
        2 * op.steps,
    )
    blocks = vectors * ceil_div(outputs - rest, VECTOR_OUTPUTS)
    tile = _width(op) + " by nibbles" * bool(op.nibbles)
    # The Cortex-M0+'s tile passes over the least int8 value, and over 16-bit zeros.
    skips = not (call.is_m4 or call.most) and has_zeros(x, call.sparse)
    skips &= x.element == INT16 or op.input_zero == INT8.low
    is_long = x.element == INT16 and not op.regular
    parts = ceil_div(terms, _MOST_TERMS[x.element]) if call.is_m4 or is_long else 1
    counts: Counts = {
        "vectors": vectors,
        f"{_width(op)} terms": vectors * terms,
        "runs of outputs": vectors * ceil_div(outputs, 4 * VECTOR_OUTPUTS),
        f"{tile} blocks": blocks,
        f"{tile} {'sparse products' if skips else 'products'}": blocks * terms,
        "later parts": blocks * (parts - 1),
        "long parts": blocks * parts * is_long,
        "plain products": vectors * rest * terms,
        "refills": vectors * (call.is_m4 and bool(op.gathered) and blocks > 0),
    }
    if op.gathered:  # a window's row is one run, unless it meets the padding beside the map
        inputs, across = x.channels // op.groups, axes_of(x, op.output, w, range(1))[1]
        whole = len(across.inner) / op.output.cols * (w.col_dilation == 1 and x.col_stride == inputs)
        runs, nbytes = whole + (1 - whole) * w.cols, x.element.nbytes(inputs)
        counts |= moves("gathers", vectors * w.rows * runs, round(nbytes * w.cols / runs), call, nbytes)
    return counts | _stored(op, call, vectors, outputs)


def _sparse_matvec(op: Any, call: Call) -> Counts:
    terms, outputs = op.input.channels, op.output.channels
    listed = round_up(int(terms * (1 if call.most else _USUAL_DENSITY)), 2)
    return {
        "terms": call.samples * listed,
        "outputs": call.samples * outputs,
        "products": call.samples * listed * ceil_div(outputs, VECTOR_OUTPUTS),
    }


def _slide(op: Any, call: Call) -> Counts:
    """Upward, it goes in pieces that do not overlap."""
    lead = op.output.offset - op.input.offset
    piece = min(lead, op.bytes) if lead > 0 else op.bytes
    return moves("pieces", op.bytes / piece, piece, call, lead)


COUNTERS: dict[str, Counter] = {
    "scalar_conv": _conv,
    "scalar_depthwise": _depthwise,
    "scalar_matvec": _matvec,
    "sparse_matvec": _sparse_matvec,
    "slide": _slide,
}
