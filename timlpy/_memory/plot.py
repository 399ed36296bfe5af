"""The chart of a plan: where each buffer lies, and for how long."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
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
_TO_SCALE = 1.75  # times the plan's height; the axis is compressed up to a higher line
_COMPRESSED = 0.14  # the height that this takes, against the rest


def draw(
    title: str, placements: Sequence[Placement], parts: Mapping[str, int], limits: Mapping[str, int | None]
) -> Figure:
    """Draw a box a buffer, and a line for the planned total and for each of the `limits` that is set."""
    figure, axes = require("matplotlib.pyplot", "plot").subplots(figsize=(10, 5.6), layout="constrained")
    planned = sum(parts.values())
    lines = {"planned": planned, **{name: size for name, size in limits.items() if size is not None}}
    to_scale = max(1, *(size for size in lines.values() if size <= _TO_SCALE * planned))
    unit_name, unit = _unit(planned)
    ops = max((placement.last for placement in placements), default=0) + 1

    for (name, size), style in zip(lines.items(), _LINE_STYLES, strict=False):
        axes.axhline(size / unit, color="0.15", linestyle=style, label=f"{name}: {format_size(size)}")
    for kind, size in parts.items():
        if boxes := [_corners(placement, unit) for placement in placements if placement.kind == kind]:
            axes.add_collection(_boxes(boxes, _COLOURS[kind], f"{kind}: {format_size(size)}"))
    for placement in placements:
        _name_if_large(axes, placement, ops, to_scale, unit)

    _scale_offsets(axes, 1.04 * to_scale / unit, max(lines.values()) / unit)
    axes.set(title=title, xlim=(0, ops), xlabel="time (operations)", ylabel=f"offset ({unit_name})")
    axes.locator_params(axis="x", integer=True)
    axes.spines[["top", "right"]].set_visible(False)
    downwards = sorted(axes.lines, key=lambda line: -line.get_ydata()[0])
    figure.legend(handles=downwards, loc="outside right upper", frameon=False)
    figure.legend(handles=axes.collections, loc="outside right center", frameon=False, title="at the peak")
    return cast("Figure", figure)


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


def _name_if_large(axes: Any, placement: Placement, ops: int, height: int, unit: int) -> None:
    name = printable(placement.name)
    life = placement.last + 1 - placement.first
    if placement.size > 0.032 * height and life / ops > 0.0095 * (len(name) + 1):
        centre = placement.first + life / 2, (placement.offset + placement.size / 2) / unit
        axes.text(*centre, name, ha="center", va="center", fontsize=7, parse_math=False, usetex=False)


def _scale_offsets(axes: Any, knee: float, highest: float) -> None:
    """Keep the buffers legible under a line many times their height, by compressing the axis above `knee`."""
    if highest <= knee * (1 + _COMPRESSED):
        axes.set_ylim(0, max(knee, 1.04 * highest))
        return
    top = knee + (highest - knee) * 1.3
    squeeze = knee * _COMPRESSED / (top - knee)

    def stretch(factor: float) -> Any:
        return lambda y: np.minimum(y, knee) + np.maximum(np.subtract(y, knee), 0) * factor

    ticks = require("matplotlib.ticker", "plot").MaxNLocator(6, steps=[1, 2, 5, 10]).tick_values(0, knee)
    ticks = [*(tick for tick in ticks if tick <= knee), highest]
    axes.set_yscale("function", functions=(stretch(squeeze), stretch(1 / squeeze)))
    axes.set_yticks(ticks, [f"{tick:,.0f}" if tick >= 100 else f"{tick:.3g}" for tick in ticks])
    axes.set_ylim(0, top)
    axes.axhspan(knee, top, color="0.94", zorder=0)
    axes.text(0.01, 0.9, "not to scale", transform=axes.transAxes, color="0.4", fontsize=8)
