"""What the loops of csrc/targets/microcontroller/float/ do."""

from __future__ import annotations

import itertools
import math
from collections import defaultdict
from collections.abc import Iterator
from functools import partial
from typing import Any

from timlpy._support.sizes import ceil_div
from timlpy._targets.costs.axes import Stretch, axes_of, stretches, turned_stretches
from timlpy._targets.costs.calls import CACHED_BYTES, Call, Counter, Counts, has_zeros

_QUAD = 4
_PENDING_SUMS = 8  # of a pixel whose input has a BatchNorm or a ReLU pending


def _tile_pixels(call: Call) -> int:
    return 4 if call.is_m4 else 1


def _products(has_sparse_terms: bool, call: Call) -> str:
    """Without an FPU, a product with zero takes less time."""
    return "sparse products" if has_sparse_terms and not call.is_m4 else "products"


def _blocks(op: Any, call: Call, y: Any, is_turned: bool = False) -> Iterator[tuple[Stretch, Stretch]]:
    axes = axes_of(op.input.map, y, op.window, call.rows(y))
    down, across = map(turned_stretches if is_turned else stretches, axes)
    return itertools.product(down, across)


def _tiled(op: Any, call: Call, *, is_depthwise: bool, is_turned: bool) -> Counts:
    x, sink, w, plain = op.input.map, op.output, op.window, op.input.plain
    groups = 1 if is_depthwise else op.groups
    inputs, outputs = 1 if is_depthwise else x.channels // groups, sink.map.channels // groups
    pitch = 12 if call.trains else 16
    passes = groups * ceil_div(outputs, pitch if plain else _PENDING_SUMS)
    quads, lone = groups * (outputs // _QUAD), groups * (outputs % _QUAD)
    if call.is_m4 and not (is_depthwise or is_turned):  # spare products fill the last quad
        quads, lone = quads + groups * bool(lone), 0
    taps_adjoin = plain and not (is_depthwise or is_turned) and w.col_dilation * x.col_stride == inputs
    pieces = 1 if plain else ceil_div(inputs, pitch - _PENDING_SUMS)
    waits = call.is_m4 and not call.trains and 4 * w.taps * inputs * sink.map.channels > CACHED_BYTES
    products, staged = _products(has_zeros(op.input, call.sparse), call), "" if plain else "staged "
    counts: Counts = defaultdict(float)
    for down, across in _blocks(op, call, sink.map, is_turned):
        pixels, taps = call.samples * down.outputs * across.outputs, down.taps * across.taps
        whole, rest = divmod(pixels, _tile_pixels(call))
        tiles, runs = whole + bool(rest), pieces * (down.taps if taps_adjoin else taps)
        counts["stretches"] += 1
        counts["tiles"] += tiles
        counts["passes"] += tiles * passes
        counts["quads"] += tiles * (quads + lone)
        counts[f"{staged}runs"] += tiles * passes * runs
        counts[f"{staged}runs of quads"] += tiles * (quads + lone) * runs
        counts[f"{staged}runs of pixels"] += pixels * (quads + lone) * runs
        counts["rows of taps"] += tiles * (quads + lone) * down.taps
        counts[products] += pixels * taps * inputs * (_QUAD * quads + lone)
        counts["lone products"] += pixels * taps * inputs * lone
        counts["products of last tiles"] += rest * taps * inputs * quads
        counts["weights"] += tiles * taps * inputs * (quads + lone) * call.is_m4
        counts["weights from flash"] += tiles * taps * inputs * (_QUAD * quads + lone) * waits
        if not plain:
            terms = "scaled terms" if op.input.scale else "clamped terms"
            counts[terms] += pixels * taps * (outputs if is_depthwise else passes * inputs)
    values = call.pixels(sink.map) * sink.map.channels
    return counts | {
        "pixels": call.pixels(sink.map),
        "values": values,
        "lone values": call.pixels(sink.map) * groups * (outputs % _QUAD),
        "scaled values": values * bool(sink.scale),
        "shifted values": values * bool(sink.shift),
        "added values": values * bool(sink.addend),
        "bounds": values * (math.isfinite(sink.low) + math.isfinite(sink.high)),
    }


def _gradient(op: Any, call: Call, *, is_depthwise: bool) -> Counts:
    """Each block of pixels is taken in lines along its longest axis."""
    x, w, plain = op.input.map, op.window, op.input.plain
    groups = 1 if is_depthwise else op.groups
    inputs, outputs = x.channels // groups, 1 if is_depthwise else op.gradient.channels // groups
    joins_taps = plain and op.groups == 1 and w.col_dilation * x.col_stride == inputs
    zeros = has_zeros(op.input, call.sparse) + has_zeros(op.gradient, call.sparse)
    products = "products" if call.is_m4 else f"products of {zeros} sparse maps"
    counts: Counts = defaultdict(float)
    for down, across in _blocks(op, call, op.gradient):
        pixels, length = call.samples * down.outputs * across.outputs, max(down[0], across[0], call.samples)
        runs = groups * down.taps * (bool(across.taps) if joins_taps else across.taps)
        channels, lines = inputs * across.taps if joins_taps else inputs, pixels // length * runs
        pieces = lines * (1 if plain else ceil_div(length, 4))
        parts = 1 if plain else ceil_div(channels, 8 if call.is_m4 else 4)
        (quads, lone), (whole, rest) = divmod(channels, _QUAD), divmod(outputs, _tile_pixels(call))
        counts["stretches"] += 1
        counts["lines"] += lines
        counts["pieces"] += pieces * parts
        counts["tiles"] += pieces * parts * (whole + bool(rest))
        counts["blocks"] += pieces * (whole + rest) * (quads + lone)
        counts["sums"] += pieces * outputs * channels
        counts["steps"] += pixels * runs * (whole + rest) * (quads + lone)
        counts[products] += pixels * runs * outputs * channels
        if not plain:
            counts["staged pixels"] += pixels * runs * parts
            counts["scaled terms" if op.input.scale else "clamped terms"] += pixels * runs * channels
    return counts


def _matvec(op: Any, call: Call) -> Counts:
    inputs, outputs = op.input.channels, op.output.channels
    quads = ceil_div(outputs, _QUAD)
    return {
        "quads": quads,
        "last quads": bool(outputs % _QUAD),
        _products(has_zeros(op.input, call.sparse), call): quads * inputs,
        "last products": quads * (inputs % 4),
        "products from flash": quads * inputs * (call.is_m4 and not call.trains),
        "clamped values": outputs * (math.isfinite(op.low) or math.isfinite(op.high)),
    }


COUNTERS: dict[str, Counter] = {
    "direct_conv": partial(_tiled, is_depthwise=False, is_turned=False),
    "direct_conv_backward": partial(_tiled, is_depthwise=False, is_turned=True),
    "direct_conv_gradient": partial(_gradient, is_depthwise=False),
    "direct_depthwise": partial(_tiled, is_depthwise=True, is_turned=False),
    "direct_depthwise_backward": partial(_tiled, is_depthwise=True, is_turned=True),
    "direct_depthwise_gradient": partial(_gradient, is_depthwise=True),
    "direct_matvec": _matvec,
}
