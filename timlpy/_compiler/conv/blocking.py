"""Cuts a convolution into boxes that stay in cache and share out evenly. Only sizes decide, never timing."""

from __future__ import annotations

import math
from functools import lru_cache
from typing import NamedTuple

from timlpy._ir import Blocking, Window
from timlpy._numbers.packing import PANEL
from timlpy._runtime import SEGMENT, Isa
from timlpy._support.sizes import ceil_div, round_up

MOST_GRADIENT_COPIES = 8
_SMALL_GRADIENT_BYTES = 1 << 20  # up to here, a copy for each shard costs less than sharing out the weights

# Sizes are in floats, for a second-level cache of 512 KiB or more.
_BOX_INPUT = 48 << 10
_BOX_PIXELS = 128  # the fewest that pay for reading all of the weights; twice that where they are repacked
_OWN_PIXELS = 48  # of a sample, for each shard
_NEAR_WEIGHTS = 512 << 10
_TERMS = 512  # of one pass of the register tile
_GRADIENT_ROWS = 384
_GRADIENT_PIXELS = 256
_UPDATE_INPUTS = 192
_DEPTHWISE_CHANNELS = 128
_DEPTHWISE_INPUT = 32 << 10
_BOTH_GRADIENTS_CHANNELS = 32
_BOTH_GRADIENTS_INPUT = 8 << 10
_MOST_PLANES = 4  # with more inputs in a group, staging each of them costs too much
_DEPTHWISE_PIXELS = 4096
_NARROW_PIXELS = 16  # of a sample, the fewest that pay for packing the weights
_NARROW_TERMS_FOR_AN_OUTPUT = 24  # and with fewer pixels, the fewest that pay in a large batch
_NARROW_TERMS = 64 << 10
_INTEGER_TERMS = 8 << 10  # of a staged box, which then stays in the first-level cache
_INTEGER_PIXELS = 96  # the fewest that pay for widening the weights
_INTEGER_INPUTS = 512  # of a block, where a kernel of one tap has over four times as many
_INTEGER_OUTPUTS = 256  # that share the staging of such a block
_INTEGER_DEPTHWISE_INPUT = 4 << 10
_WINOGRAD_INPUTS = 64
_WINOGRAD_OUTPUTS = 32
_WINOGRAD_POSITIONS = 96 * 36  # of all the tiles in a band
_HELD_FILTERS = 160 << 10
_HELD_POSITIONS = 24 * 36  # of a band, beside those
_WINOGRAD_STAGED = 6 << 10
# What transforming one value of a map, or of a filter, costs in multiply-adds.
_MAP_TRANSFORM, _FILTER_TRANSFORM = 8, 5
_SCRATCH_VISIT = 10  # and bringing one value of the filters' scratch into cache


class Problem(NamedTuple):
    """A convolution by its output's extent, and the channels of one group."""

    isa: Isa
    shards: int
    strands: int
    lean: bool
    samples: int
    rows: int
    cols: int
    inputs: int
    outputs: int
    groups: int
    window: Window
    backward: bool
    must_stage: bool
    pixel_stride: int  # floats between the input's pixels where they lie
    trains: bool = False  # on the desktop, with no need to save memory

    @property
    def strip(self) -> int:
        """The columns of one register tile, in whole panels."""
        return min(round_up(self.outputs, PANEL), self.isa.tile_width)

    @property
    def strips(self) -> int:
        return self.groups * ceil_div(self.outputs, self.isa.tile_width)

    @property
    def extent(self) -> tuple[int, int, int]:
        """Backward, each phase of the stride is a sweep of its own."""
        if self.backward:
            return (
                self.samples,
                ceil_div(self.rows, self.window.row_stride),
                ceil_div(self.cols, self.window.col_stride),
            )
        return self.samples, self.rows, self.cols

    def reach(self, samples: int, rows: int, cols: int) -> int:
        """The input pixels under a box."""
        w = self.window
        axes = (rows, w.rows, w.row_stride, w.row_dilation), (cols, w.cols, w.col_stride, w.col_dilation)
        for outputs, taps, stride, dilation in axes:
            own, span = (outputs - 1) * stride + 1, (taps - 1) * dilation
            if self.backward:
                own, span = outputs, span // stride
            samples *= min(own + span, own * taps)
        return samples

    def reached(self, samples: int, rows: int, cols: int) -> int:
        """The most output pixels whose windows reach a box of the input."""
        w = self.window
        rows = (rows - 1 + (w.rows - 1) * w.row_dilation) // w.row_stride + 1
        cols = (cols - 1 + (w.cols - 1) * w.col_dilation) // w.col_stride + 1
        return samples * rows * cols

    def count(self, box: tuple[int, int, int]) -> int:
        return math.prod(map(ceil_div, self.extent, box))


def _pitch(channels: int) -> int:
    """Pixels that lie a large power of two apart would compete for the same cache sets."""
    return channels + PANEL if channels % 128 == 0 else channels


def _evened(extent: int, most: int) -> int:
    return ceil_div(extent, ceil_div(extent, max(most, 1)))


def _box(p: Problem, pixels: int, pitch: int, staged_floats: int) -> tuple[int, int, int]:
    """The largest box of at most `pixels` whose staged input fits, or is as small as it usefully gets."""
    samples, rows, cols = p.extent
    box = _evened(samples, pixels // (rows * cols)), _evened(rows, pixels // cols), _evened(cols, pixels)
    while p.reach(*box) * pitch > staged_floats:
        axis = 0 if box[0] > 1 else 1 if box[1] > 1 and 2 * box[1] >= box[2] else 2
        smaller = _with(box, axis, _evened(p.extent[axis], ceil_div(box[axis], 2)))
        if 4 * p.reach(*smaller) > 3 * p.reach(*box):
            break
        box = smaller
    return box


def _with(box: tuple[int, int, int], axis: int, size: int) -> tuple[int, int, int]:
    return (size if axis == 0 else box[0], size if axis == 1 else box[1], size if axis == 2 else box[2])


def balance(units: int, shards: int) -> float:
    return units / round_up(units, shards)


def _shared_out(p: Problem, box: tuple[int, int, int], shards: int, units: int) -> tuple[int, int, int]:
    """Shrinks a box until its count, at `units` of work each, gives every shard nearly the same."""
    best = box
    for _ in range(4 * shards):
        if balance(p.count(box) * units, shards) > balance(p.count(best) * units, shards):
            best = box
        if balance(p.count(best) * units, shards) >= 0.97 or max(box) == 1:
            break
        axis = next(axis for axis, size in enumerate(box) if size > 1)
        box = _with(box, axis, _evened(p.extent[axis], box[axis] - 1))
    return best


def even_rows(p: Problem, most: int, units: int) -> int:
    """At most so many rows, in boxes that share out evenly at `units` of work for each row of them."""
    rows = p.extent[1]
    least = ceil_div(rows, max(most, 1))
    counts = range(least, min(least + p.shards, rows + 1))
    return ceil_div(rows, max(counts, key=lambda count: min(balance(count * units, p.shards), 0.95)))


def _copies(p: Problem, weight_bytes: int, units: int) -> int:
    """How many ways to split a weight gradient by pixels; its `units` of weights split it further."""
    most = max(MOST_GRADIENT_COPIES, _SMALL_GRADIENT_BYTES // weight_bytes) // p.strands
    options = [n for n in range(1, min(p.shards, max(most, 1), math.prod(p.extent)) + 1) if p.shards % n == 0]
    if weight_bytes <= _SMALL_GRADIENT_BYTES // (8 if p.lean else 1):
        return options[-1]
    return next((n for n in options if balance(units, p.shards // n) >= 0.8), options[-1])


@lru_cache(maxsize=1024)
def direct(p: Problem, packs: bool) -> Blocking:
    """`pitch` is zero where the input is read in place."""
    crowded = p.pixel_stride % 1024 == 0 and p.strips > 2 and math.prod(p.extent) > 4
    pitch = _pitch(p.inputs) if p.must_stage or crowded else 0
    terms = p.window.taps * p.inputs
    floats = _BOX_INPUT // (8 if p.lean else 1)
    least = 24 if p.lean else _BOX_PIXELS * (2 if packs else 1)
    pixels = min(max(floats * math.prod(p.extent) // (p.reach(*p.extent) * p.inputs), least), 1024)
    box = _box(p, pixels, pitch, max(2 * floats, 2 * least * pitch))
    # Shards share out the pixels, or where the weights are the larger part, the strips.
    weights_dominate = terms * p.outputs > p.reach(*p.extent) * p.inputs
    # Its own rows are in a core's cache already, and the others' take longer to come than small weights.
    keeps_rows = p.rows * p.cols >= _OWN_PIXELS * p.shards and terms * p.outputs <= _NEAR_WEIGHTS
    box = _shared_out(p, box, p.shards, p.strips if weights_dominate and not keeps_rows else 1)
    depth = 128 if p.lean else _TERMS
    return Blocking(*box, depth, pitch)


def may_skip_zeros(p: Problem) -> bool:
    """Whether an input with many zeros is worth looking at for them."""
    is_large = p.outputs > 2 * PANEL and 2 * p.inputs >= SEGMENT and math.prod(p.extent) >= 16
    return is_large and p.isa.lanes >= 8 and not p.lean


@lru_cache(maxsize=1024)
def direct_gradient(p: Problem, weight_bytes: int) -> Blocking:
    depth = _evened(p.inputs, max(_GRADIENT_ROWS // p.window.taps, 16 if p.lean else 64))
    depth = min(round_up(depth, PANEL), p.inputs)
    copies = _copies(p, weight_bytes, p.strips * ceil_div(p.inputs, depth))
    while depth > 1 and balance(p.strips * ceil_div(p.inputs, depth), p.shards // copies) < 0.8:
        depth = _evened(p.inputs, depth - 1)
    pitch = _pitch(depth) if p.must_stage or p.pixel_stride % 128 == 0 else 0
    box = _box(p, 48 if p.lean else _GRADIENT_PIXELS, pitch, 64 << 10)
    return Blocking(*_shared_out(p, box, copies, 1), depth, pitch, copies)


def update(p: Problem) -> Blocking:
    """One box holds the whole batch."""
    depth = min(p.inputs, _UPDATE_INPUTS)
    return Blocking(p.samples, 1, 1, depth, _pitch(depth) if p.must_stage or p.pixel_stride % 128 == 0 else 0)


@lru_cache(maxsize=1024)
def depthwise(p: Problem, weight_bytes: int = 0) -> Blocking:
    multiplier, planes = (p.inputs, 1) if p.backward else (p.outputs, p.inputs)
    filters = p.groups * multiplier
    depth = min(
        round_up(_DEPTHWISE_CHANNELS // planes, math.lcm(multiplier, PANEL) if planes > 1 else multiplier),
        filters,
    )
    pitch = _pitch(round_up(depth, PANEL))
    floats = _DEPTHWISE_INPUT // planes // (8 if p.lean else 1)
    box = _box(p, max(floats * math.prod(p.extent) // (p.reach(*p.extent) * pitch), 8), pitch, 2 * floats)
    if not weight_bytes:
        return Blocking(*_shared_out(p, box, p.shards, ceil_div(filters, depth)), depth, pitch)
    copies = _copies(p, weight_bytes, ceil_div(filters, depth))
    return Blocking(*_shared_out(p, box, copies, 1), depth, pitch, copies)


@lru_cache(maxsize=1024)
def both_gradients(p: Problem, weight_bytes: int) -> Blocking | None:
    """Of a depthwise convolution, by boxes of its input. None where those are mostly border."""
    depth = min(_evened(ceil_div(p.groups, PANEL), _BOTH_GRADIENTS_CHANNELS // PANEL) * PANEL, p.groups)
    pitch = _pitch(round_up(depth, PANEL))
    pixels, (samples, rows, cols) = _BOTH_GRADIENTS_INPUT // pitch, p.extent
    cols = _evened(cols, max(2 * math.isqrt(pixels), pixels // rows))
    rows = _evened(rows, pixels // cols)
    box = _evened(samples, pixels // p.reached(1, rows, cols) * ((rows, cols) == p.extent[1:])), rows, cols
    if p.reached(*box) > 4 * pixels:
        return None
    copies = _copies(p, weight_bytes, ceil_div(p.groups, depth))
    return Blocking(*_shared_out(p, box, copies, 1), depth, pitch, copies)


@lru_cache(maxsize=1024)
def depthwise_in_place(p: Problem) -> Blocking:
    """With no staging, boxes only share out the work."""
    return Blocking(*_shared_out(p, _box(p, _DEPTHWISE_PIXELS, 0, 0), p.shards, 1), p.groups, 0)


def has_narrow_groups(p: Problem) -> bool:
    """Whether the depthwise kernel should take groups that each fill at most half of a vector."""
    half = p.isa.lanes // 2
    are_narrow = p.inputs <= _MOST_PLANES and p.outputs <= half < p.groups * p.outputs
    return p.groups > 1 and not p.backward and are_narrow


def lanes_for_an_output(p: Problem) -> int:
    """In a narrow convolution."""
    return p.isa.lanes >> (p.outputs - 1).bit_length()


def count_loads(p: Problem, run: int, width: int) -> int:
    return p.window.taps * p.inputs // run * ceil_div(run, width)


@lru_cache(maxsize=1024)
def narrow(p: Problem) -> Blocking | None:
    """None where the register tile is faster."""
    w, terms = p.window, p.window.taps * p.inputs
    run = p.inputs * (w.cols if w.col_dilation == 1 and not p.backward else 1)
    width = min(lanes_for_an_output(p), 1 << (run.bit_length() - 1))
    # The batch has no say, so that a sample has the same bits in any.
    pays = math.prod(p.extent[1:]) >= _NARROW_PIXELS or terms >= _NARROW_TERMS_FOR_AN_OUTPUT * p.outputs
    if p.lean or width < 2 or not pays or terms > _NARROW_TERMS:
        return None
    has_gaps = run > p.inputs and p.pixel_stride != p.inputs
    pitch = p.inputs if p.must_stage or has_gaps else 0
    pixels = min(max(_BOX_INPUT // 8 * math.prod(p.extent) // (p.reach(*p.extent) * p.inputs), 256), 1024)
    box = _box(p, pixels, pitch, 2 * _BOX_INPUT)
    return Blocking(*_shared_out(p, box, p.shards, p.groups), run, pitch, width=width)


@lru_cache(maxsize=1024)
def integer(p: Problem, is_int16: bool) -> Blocking:
    """The sums of 16-bit terms would not fit the scratch between blocks, so those are staged whole."""
    terms = _INTEGER_TERMS // (8 if p.lean else 1)
    least = 24 if p.lean else _INTEGER_PIXELS
    depth, width = p.inputs, 0
    block = _INTEGER_INPUTS // (4 if p.lean else 1)
    if p.window.taps == 1 and p.inputs > 4 * block and (p.lean or math.prod(p.extent) > 1) and not is_int16:
        depth = block
        width = min(round_up(p.outputs, p.isa.tile_width), _INTEGER_OUTPUTS // (4 if p.lean else 1))
    pixels = min(max(terms * math.prod(p.extent) // (p.reach(*p.extent) * depth), least), 512)
    box = _box(p, pixels, depth, max(2 * terms, 4 * least * depth))
    weights_dominate = p.window.taps * p.outputs > 2 * p.reach(*p.extent)
    box = _shared_out(p, box, p.shards, p.strips if weights_dominate else 1)
    return Blocking(*box, depth, depth, width=width)


@lru_cache(maxsize=1024)
def integer_depthwise(p: Problem) -> Blocking:
    """`pitch` is the most floats that a staged pixel takes: a vector, or its channels as 16-bit terms."""
    filters, w = p.groups * p.outputs, p.window
    pitch = min(p.isa.lanes, 1 << max(filters, 8).bit_length() - 2)
    pixels = _INTEGER_DEPTHWISE_INPUT // (4 if p.lean else 1) // pitch
    # A box's border is staged again for its neighbours, but long rows cost less to start and to fetch.
    samples, rows, cols = p.extent
    cols = _evened(
        cols, max(max(math.isqrt(4 * pixels), pixels // p.reach(1, rows, 1) * w.cols) // w.col_stride, 4)
    )
    line = p.reach(1, 1, cols) // w.rows
    rows = _evened(rows, (pixels // line - w.rows) // w.row_stride + 1)
    box = _evened(samples, pixels // p.reach(1, rows, cols)), rows, cols
    blocks = ceil_div(filters, 4 * p.isa.lanes) if filters > 4 * math.prod(p.extent) else 1
    return Blocking(*_shared_out(p, box, p.shards, blocks), filters, pitch)


@lru_cache(maxsize=1024)
def winograd(p: Problem, weight_bytes: int = 0) -> Blocking | None:
    """None where the direct method is faster. `weight_bytes` is given for a weight gradient."""
    w = p.window
    is_plain = w.row_stride == w.col_stride == w.row_dilation == w.col_dilation == 1
    if p.lean or not is_plain or (w.rows, w.cols) not in ((3, 3), (5, 5)) or p.outputs < 8:
        return None
    if p.inputs < 8 and not (p.trains and w.rows == 5 and p.isa.lanes <= 8):
        return None
    across = ceil_div(p.cols, 4)
    tiles, positions = p.samples * ceil_div(p.rows, 4) * across, (w.rows + 3) ** 2
    depth = _evened(round_up(p.inputs, PANEL) // PANEL, _WINOGRAD_INPUTS // PANEL) * PANEL
    depth = min(depth, round_up(p.inputs, p.isa.lanes))
    band = _WINOGRAD_POSITIONS // positions
    bands, copies = ceil_div(tiles, band), 1
    width = min(p.strip, _WINOGRAD_OUTPUTS)
    strips = p.groups * ceil_div(p.outputs, width)
    if weight_bytes:
        copies = _copies(p, weight_bytes, strips)
        if balance(strips, p.shards // copies) < 0.5:  # the direct method can also share out the inputs
            return None
        bands = round_up(bands, copies)
    elif balance(bands * strips, p.shards) < 0.9 or tiles >= band // 4 * p.shards:
        bands = round_up(bands, p.shards)
    # In multiply-adds for each position of a square: the products, then the three transforms.
    inputs, outputs = round_up(p.inputs, p.isa.lanes), round_up(p.outputs, p.isa.lanes)
    cost = (
        tiles * (p.inputs * outputs + _MAP_TRANSFORM * (inputs + outputs))
        + _FILTER_TRANSFORM * bands * p.inputs * outputs
    )
    cost += _SCRATCH_VISIT * p.shards * depth * width
    if positions * cost > 0.9 * p.samples * p.rows * p.cols * w.taps * p.inputs * outputs:
        return None
    pitch = _pitch(round_up(p.inputs, p.isa.lanes))
    staged = _evened(across, _WINOGRAD_STAGED // (4 * (w.rows + 3) * pitch))
    return Blocking(1, ceil_div(tiles, bands), staged, depth, pitch, copies, width)


def winograd_holding(p: Problem, b: Blocking) -> Blocking | None:
    """Bands are large only to share a block of filters. Beside all the filters, small ones stay in cache."""
    tiles, positions = p.samples * ceil_div(p.rows, 4) * ceil_div(p.cols, 4), (p.window.rows + 3) ** 2
    filters = positions * p.groups * round_up(p.inputs, b.depth) * round_up(p.outputs, b.width)
    if filters > _HELD_FILTERS or tiles <= b.rows * p.shards:
        return None
    bands = round_up(ceil_div(tiles, _HELD_POSITIONS // positions), p.shards)
    return b._replace(rows=ceil_div(tiles, bands))


@lru_cache(maxsize=1024)
def winograd_scatter(p: Problem, rows: int, cols: int) -> Blocking | None:
    """Backward from a gradient of this extent. None unless it has far fewer tiles than the input."""
    tiles, positions = ceil_div(rows, 4) * ceil_div(cols, 4), (p.window.rows + 3) ** 2
    gathered = winograd(p)
    most = _WINOGRAD_POSITIONS // positions // tiles
    if not gathered or not most or 4 * tiles > 3 * ceil_div(p.rows, 4) * ceil_div(p.cols, 4):
        return None
    bands = round_up(ceil_div(p.samples, most), p.shards)
    if bands > p.samples:
        return None
    samples = ceil_div(p.samples, bands)
    return gathered._replace(samples=samples, rows=samples * tiles)
