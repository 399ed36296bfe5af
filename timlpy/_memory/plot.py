"""The chart of a plan: where each buffer lies, and for how long."""

from __future__ import annotations

import itertools
import math
from collections.abc import Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from timlpy._support.extras import require
from timlpy._support.sizes import format_size
from timlpy._support.text import printable

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from timlpy._memory.plan import Placement

# Okabe and Ito's palette, which colour-blind readers can tell apart.
_COLOURS = {
    "parameters": "#56b4e9",
    "gradients": "#d55e00",
    "optimizer_state": "#cc79a7",
    "activations": "#009e73",
    "scratch": "#e69f00",
}
_LINE_STYLES = ("-", "--", ":")
_TO_SCALE = 1.6  # times the height of the buffers; the axis is compressed up to a higher line
_COMPRESSED = 0.14  # the height that this takes, against the buffers'
_WEIGHTS_HEIGHT = 0.25  # and the most that the weights and their state take below them
_LABELS = 10
_LEAST_LABELLED = 0.01  # of the buffers' bytes at the peak
_LONGEST_LABEL = 36
_LABEL_SPACING = 0.042  # of the chart's height


def draw(
    title: str, placements: Sequence[Placement], parts: Mapping[str, int], limits: Mapping[str, int | None]
) -> Figure:
    """Draw a box a buffer, and a line for the planned total and for each of the `limits` that is set."""
    figure, axes = require("matplotlib.pyplot", "plot").subplots(figsize=(10, 6), layout="constrained")
    planned = sum(parts.values())
    lines = {"planned": planned, **{name: size for name, size in limits.items() if size is not None}}
    unit_name, unit = _unit(planned)
    ops = max((placement.last for placement in placements), default=0) + 1
    floor = _top_of_weights(placements, ops)
    highest_near = max(size for size in lines.values() if size - floor <= _TO_SCALE * (planned - floor))

    for (name, size), style in zip(lines.items(), _LINE_STYLES, strict=False):
        axes.axhline(size / unit, color="0.15", linestyle=style, label=f"{name}: {format_size(size)}")
    for kind, size in parts.items():
        if boxes := [_corners(placement, unit) for placement in placements if placement.kind == kind]:
            axes.add_collection(_boxes(boxes, _COLOURS[kind], f"{kind}: {format_size(size)}"))

    knee = floor + 1.05 * max(highest_near - floor, 1)
    _scale_offsets(axes, floor / unit, knee / unit, max(lines.values()) / unit)
    axes.set(title=title, xlim=(0, ops), xlabel="time (operations)", ylabel=f"offset ({unit_name})")
    axes.locator_params(axis="x", integer=True)
    axes.spines[["top", "right"]].set_visible(False)
    _label_the_peak(axes, [each for each in placements if each.offset >= floor], ops, unit)
    downwards = sorted(axes.lines, key=lambda line: -line.get_ydata()[0])
    figure.legend(handles=downwards, loc="outside lower left", frameon=False)
    figure.legend(
        handles=axes.collections, loc="outside lower right", frameon=False, ncols=3, title="at the peak"
    )
    return cast("Figure", figure)


def _top_of_weights(placements: Sequence[Placement], ops: int) -> int:
    """They lie lowest, with the optimiser's state, and last throughout."""
    top = 0
    for each in sorted(placements, key=lambda placement: placement.offset):
        if each.kind in ("activations", "scratch") or (each.first, each.last) != (0, ops - 1):
            break
        top = each.offset + each.size
    return top


def _label_the_peak(axes: Any, buffers: Sequence[Placement], ops: int, unit: int) -> None:
    """Mark the moment when most is alive, and name the largest buffers then, down the right side."""
    changes = [0] * (ops + 1)
    for each in buffers:
        changes[each.first] += each.size
        changes[each.last + 1] -= each.size
    live = list(itertools.accumulate(changes))
    peak = live.index(max(live))
    copies: dict[tuple[str, int], list[Placement]] = {}  # each strand has its own
    for each in buffers:
        if each.first <= peak <= each.last:
            copies.setdefault((each.name, each.size), []).append(each)
    by_size = sorted(copies.values(), key=lambda same: -len(same) * same[0].size)[:_LABELS]
    largest = [same for same in by_size if len(same) * same[0].size >= _LEAST_LABELLED * live[peak]]
    largest.sort(key=lambda same: same[0].offset)

    line = {"color": "0.15", "linewidth": 0.6, "shrinkA": 0, "shrinkB": 0}
    time, moment = axes.get_xaxis_transform(), peak + 0.5
    axes.annotate("", (moment, 0), (moment, 1), time, time, line | {"arrowstyle": "-", "linestyle": "-."})
    axes.annotate("peak", (moment, 0), (3, 3), time, "offset points", fontsize=8)
    axes.text(1.04, 1, "largest at the peak", transform=axes.transAxes, va="top")
    spots = [(moment, (same[0].offset + same[0].size / 2) / unit) for same in largest]
    heights = _spread([(axes.transData - axes.transAxes).transform(spot)[1] for spot in spots])
    for same, spot, height in zip(largest, spots, heights, strict=True):
        if len(name := printable(same[0].name)) > _LONGEST_LABEL:
            name = f"...{name[3 - _LONGEST_LABEL :]}"
        axes.annotate(
            f" {name}: {f'{len(same)} x ' * (len(same) > 1)}{format_size(same[0].size)}",
            spot,
            (1.035, height),
            textcoords="axes fraction",
            va="center",
            fontsize=8,
            arrowprops=line | {"arrowstyle": "-|>", "relpos": (0, 0.5), "patchA": None},
            parse_math=False,
            usetex=False,
        )


def _spread(heights: list[float]) -> list[float]:
    """Move rising labels apart, and keep them under their heading."""
    steps = _LABEL_SPACING * np.arange(len(heights))
    lowest = np.maximum.accumulate(np.array(heights) - steps)
    return list(np.minimum(lowest, 0.96 - _LABEL_SPACING * len(heights)) + steps)


def _boxes(corners: list[list[tuple[float, float]]], colour: str, label: str) -> Any:
    """A pale fill in a strong outline tells neighbours apart, and shows boxes thinner than a pixel."""
    pale = 0.55 * np.array(require("matplotlib.colors", "plot").to_rgb(colour)) + 0.45
    collections = require("matplotlib.collections", "plot")
    return collections.PolyCollection(corners, facecolor=pale, edgecolor=colour, linewidth=0.6, label=label)


def _unit(size: int) -> tuple[str, int]:
    for name, unit in (("GiB", 1 << 30), ("MiB", 1 << 20)):
        if size >= 2 * unit:
            return name, unit
    return "KiB", 1 << 10


def _corners(placement: Placement, unit: int) -> list[tuple[float, float]]:
    left, right = placement.first, placement.last + 1
    bottom, top = placement.offset / unit, (placement.offset + placement.size) / unit
    return [(left, bottom), (right, bottom), (right, top), (left, top)]


def _scale_offsets(axes: Any, floor: float, knee: float, highest: float) -> None:
    """Keep the buffers legible, by compressing the axis below `floor` and above `knee`."""
    span = knee - floor
    below = min(floor, _WEIGHTS_HEIGHT * span)
    top = knee + max(highest - knee, 0) * 1.3
    above = min(top - knee, _COMPRESSED * span)
    offsets = [-span, 0, floor, knee, top, top + span]
    heights = [-span, 0, below, below + span, below + span + above, below + 2 * span + above]
    scale = partial(np.interp, xp=offsets, fp=heights), partial(np.interp, xp=heights, fp=offsets)
    axes.set_yscale("function", functions=scale)

    start = floor if below < floor else 0
    ticks = require("matplotlib.ticker", "plot").MaxNLocator(6, steps=[1, 2, 5, 10]).tick_values(start, knee)
    digits = max(0, -math.floor(math.log10(ticks[1] - ticks[0]) + 1e-9))
    ticks = [0, *(tick for tick in ticks if start < tick <= knee), *[highest] * (above < top - knee)]
    axes.set_yticks(ticks, [f"{tick:,.{digits}f}" for tick in ticks])
    axes.set_ylim(0, top)
    for low, high, height in (0, floor, below), (knee, top, above):
        if height < high - low:
            axes.axhspan(low, high, color="0.94", zorder=0)
            pale = {"facecolor": "0.94", "edgecolor": "none", "pad": 2}
            where = 0.01, low + 0.35 * (high - low)
            axes.text(
                *where,
                "not to scale",
                transform=axes.get_yaxis_transform(),
                va="center",
                fontsize=8,
                bbox=pale,
            )
