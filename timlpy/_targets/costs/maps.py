"""What the loops of the kernels that walk a map do: mostly the same thing to each value of each pixel."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from timlpy._ir import Source, View
from timlpy._numbers.formats import FLOAT32, INT8
from timlpy._targets.costs.axes import axes_of
from timlpy._targets.costs.calls import CACHED_BYTES, Call, Counter, Counts, has_zeros, map_of
from timlpy._targets.costs.integer_products import moves

_SMALL_WINDOW = 256  # as in kernels/windows/pool.h

# The ways in which an op's work on a value differs, by their names.
_Ways = Callable[[Any], dict[str, Any]]


def _walk(key: str, *options: str, ways: _Ways | None = None) -> Counter:
    """A value of the map that `key` names has a cost, and more for the state of each of these arguments."""

    def count(op: Any, call: Call) -> Counts:
        view = map_of(getattr(op, key))
        pixels = call.pixels(view)
        names = [f"{view.element.name} values", *(_state(name, getattr(op, name)) for name in options)]
        names += (name for name, holds in (ways(op) if ways else {}).items() if holds)
        counts: Counts = {"pixels": pixels, "channels": view.channels, "values": pixels * view.channels}
        return counts | dict.fromkeys(names, pixels * view.channels)

    return count


def _state(name: str, value: object) -> str:
    if isinstance(value, str):
        return value
    if isinstance(value, Source):
        return f"{name} {'scaled' if value.scale else 'plain' if value.plain else 'clamped'}"
    return f"with {name}" if value else f"without {name}"


def _fixed(op: Any, call: Call) -> Counts:
    return {}


def _bounds(op: Any) -> dict[str, Any]:
    return {"with low": op.low not in (None, -math.inf), "with high": op.high not in (None, math.inf)}


def _copy(op: Any, call: Call) -> Counts:
    x, y = op.input, op.output
    if not y:
        return {}
    pixels = call.pixels(y)
    if not x:
        way = "filled"
    elif x.element != y.element:
        way = "dequantised" if y.element == FLOAT32 else "quantised"
    elif x.channel_stride == y.channel_stride == 1:
        return moves("pixels", pixels, y.element.nbytes(y.channels), call, y.element.nbytes(y.channels))
    else:
        way = "strided"
    return {f"{way} pixels": pixels, f"{way} values": pixels * y.channels}


def _integer_combine(op: Any, call: Call) -> Counts:
    y, maps = op.output, (op.input, op.other, op.output)
    is_wide = all(each.channel_stride for each in maps)
    pixels_adjoin = is_wide and all(each.col_stride == y.channels for each in maps)
    values = call.pixels(y) * y.channels
    in_bulk = is_wide and y.element == INT8 and op.operation == "add"
    return {
        "runs in bulk" if in_bulk else "runs": call.pixels(y) // (y.cols if pixels_adjoin else 1),
        "values in bulk" if in_bulk else f"{y.element.name} {op.operation}": values,
        "limited values": values * (in_bulk and (op.low > INT8.low or op.high < INT8.high)),
    }


def _window_counts(op: Any, call: Call, x: View, y: View) -> tuple[int, int, int]:
    """The windows, and their rows and their taps that are inside the map."""
    down, across = axes_of(x, y, op.window, call.rows(y))
    rows = call.samples * down.taps_inside
    return call.pixels(y), rows * y.cols, rows * across.taps_inside


def _integer_pool(op: Any, call: Call) -> Counts:
    windows, rows, taps = _window_counts(op, call, op.input, op.output)
    element, channels = op.output.element, op.output.channels
    way = "rescaled" if op.scalers else "mean" if op.mean else "max"
    is_plain = way == "max" and op.low <= element.low and op.high >= element.high
    nbytes = element.nbytes(channels)
    words = nbytes // 4 * (is_plain and (call.is_m4 or nbytes % 4 == 0))
    alone = channels - 32 * words // element.bits
    return {
        "windows": windows,
        "words": windows * words,
        "rows of words": rows * words,
        f"{element.name} taps of words": taps * words,
        f"{way} values": windows * alone,
        "rows": rows * alone,
        f"{element.name} {'mean' if op.mean else 'max'} taps": taps * alone,
    }


def _pool(op: Any, call: Call) -> Counts:
    windows, rows, taps = _window_counts(op, call, op.input.map, op.output)
    channels, way = op.output.channels, "mean" if op.mean else "noted max" if op.winners else "max"
    in_fours = (channels & -4) * (op.input.plain and not op.winners and op.window.taps <= _SMALL_WINDOW)
    alone = channels - in_fours
    return {
        "windows": windows,
        "windows of means": windows * bool(op.mean),
        f"{way} values in fours": windows * in_fours,
        "rows in fours": rows * in_fours,
        f"{way} taps in fours": taps * in_fours,
        f"{way} values": windows * alone,
        "rows": rows * alone,
        f"{way} taps": taps * alone,
        "long sums": taps * alone * (op.window.taps > _SMALL_WINDOW and bool(op.mean)),
        _state("input", op.input): taps * alone,
    }


def _pool_backward(op: Any, call: Call) -> Counts:
    _, rows, taps = _window_counts(op, call, op.output, op.gradient)
    w, channels, way = op.window, op.output.channels, "mean" if op.mean else "max"
    return {
        "rows": call.samples * op.output.rows,
        "values": call.pixels(op.output) * channels,
        f"{way} rows of windows": rows,
        f"{way} rows of channels": rows * channels,
        f"{way} taps": taps * channels,
        "overlapping taps": taps * channels * (w.row_stride < w.rows or w.col_stride < w.cols),
    }


def _resample(op: Any, call: Call) -> Counts:
    y = op.output
    # A table has where each output's taps start, their end, and two words for each tap.
    down, across = (
        (taps.size - size - 1) / 2 / size for taps, size in ((op.row_taps, y.rows), (op.col_taps, y.cols))
    )
    values = call.pixels(y) * y.channels
    return {
        "pixels": call.pixels(y),
        "values": values,
        "rounded values": values * bool(op.fraction_bits),
        "rows of taps": values * down,
        "taps": values * down * across,
        "weighted taps": values * down * across * (down * across > 1),
    }


def _mean_taps(radius: int | None, size: int) -> float:
    radius = min(radius or 0, size - 1)
    return 2 * radius + 1 - radius * (radius + 1) / size


def _lrn(op: Any, call: Call) -> Counts:
    y = op.output
    rows, cols, channels = map(_mean_taps, (op.row_radius, op.col_radius, op.channel_radius), y.shape)
    values, way = call.pixels(y) * y.channels, "across channels" if op.channel_radius else "in a map"
    return {
        "pixels": call.pixels(y),
        f"values {way}": values,
        "powers": values * (op.beta not in (None, 0.75)),
        f"taps {way}": values * rows * cols * channels,
    }


def _arg_max(op: Any, call: Call) -> Counts:
    values = call.pixels(op.output) * op.output.channels
    return {
        "values": values,
        f"{'float' if op.input.element == FLOAT32 else 'integer'} inputs": values * op.count,
    }


def _lookup(op: Any, call: Call) -> Counts:
    y = op.output
    joined = y.cols if not op.by_channel and op.input.col_stride == y.col_stride == y.channels else 1
    pixels, width = call.pixels(y) // joined, joined * y.channels
    in_fours = (width & -4) * (y.element == INT8 and not op.by_channel)
    return {
        "pixels": pixels,
        "values in fours": pixels * in_fours,
        "values": pixels * (width - in_fours),
        "values from a large table": pixels * width * (op.table.buffer.nbytes > CACHED_BYTES),
    }


def _update(op: Any, call: Call) -> Counts:
    rule = "adam" if op.learner.square else "momentum" if op.learner.mean else "plain"
    return {f"{rule} calls": 1, "values": op.gradient.channels, f"{rule} values": op.gradient.channels}


def _vector(key: str, *options: str) -> Counter:
    """For an op that is the same at any number of samples."""
    count = _walk(key, *options)
    return lambda op, call: count(op, call._replace(samples=1))


def _channel_sums(op: Any, call: Call) -> Counts:
    counts = _walk("gradient", "input", "gated")(op, call)
    return counts | {"sparse values": counts["values"] * has_zeros(op.gradient, call.sparse) * bool(op.input)}


def _groups(op: Any, call: Call) -> Counts:
    groups = call.samples * op.output.channels // op.group_channels
    counts = _walk("output", "weight")(op, call)
    return counts | {"groups": groups, "channels": call.samples * op.output.channels}


_CELL = "cifg", "peephole", "function"
_LOSS = _walk("input", "function", "labels", "smoothing")

COUNTERS: dict[str, Counter] = {
    # Inputs and moves
    "prepare": _walk("output", "means"),
    "augment": _walk("output", "means"),
    "quantize_int16": _walk("output"),
    "copy": _copy,
    "convert": _copy,
    "resample": _resample,
    "integer_resample": _resample,
    "arg_max": _arg_max,
    # After its first calls, a stream replaces no rows.
    "warm_up": _fixed,
    "integer_warm_up": _fixed,
    "tick": _fixed,
    # Integers
    "integer_combine": _integer_combine,
    "integer_scale": _walk("output"),
    "integer_rescale": _walk("output", "bends"),
    "integer_pool": _integer_pool,
    "integer_lrn": _lrn,
    "lookup": _lookup,
    "interpolate": _walk("output"),
    "integer_squash": _walk("output", "function"),
    "integer_softmax": _walk("output"),
    "int16_softmax": _walk("output"),
    "integer_log_softmax": _walk("output"),
    "integer_layer_norm": _walk("output"),
    "integer_group_norm": _groups,
    "integer_lstm_cell": _walk("cell", *_CELL),
    "integer_gru_cell": _walk("cell", "only_resets"),
    # Floats
    "activation": _walk("output", "function"),
    "combine": _walk("output", "input", "other", "operation", ways=_bounds),
    "pool": _pool,
    "lrn": _lrn,
    "softmax": _walk("output", "log"),
    "layer_norm": _walk("output", "weight"),
    "group_norm": _groups,
    "fold": _vector("scale", "variance"),
    "lstm_cell": _walk("cell", *_CELL),
    "gru_gates": _walk("previous", "reset_output"),
    "gru_cell": _walk("previous"),
    # Training
    "loss": _LOSS,
    "moved_loss": _LOSS,
    "loss_scale": lambda op, call: {"labels": call.samples * op.labels.size if op.labels else 0},
    "total": lambda op, call: {"samples": call.samples},
    "dropout": _walk("output"),
    "fill": lambda op, call: {"runs": op.bytes // 32, "last bytes": op.bytes % 32},
    "activation_backward": _walk("output", "function"),
    "affine_backward": _walk("output", "input", "slope"),
    "maximum_backward": _walk("gradient"),
    "broadcast_sums": _walk("gradient"),
    "pixel_sums": _walk("gradient", "other"),
    "channel_sums": _channel_sums,
    "pool_backward": _pool_backward,
    "lrn_terms": _lrn,
    "lrn_backward": _lrn,
    "softmax_backward": _walk("output", "log"),
    "layer_norm_backward": _walk("output"),
    "group_norm_backward": _groups,
    "moments": _walk("input"),
    "statistics": _vector("mean"),
    "batch_norm_backward": _vector("scale"),
    "blend": _vector("running"),
    "sum_copies": _vector("output"),
    "lstm_cell_backward": _walk("cell", *_CELL),
    "gru_cell_backward": _walk("previous"),
    "gru_gates_backward": _walk("previous"),
    "update": _update,
    "sum_squares": _vector("gradient"),
    "clip": _fixed,
}
