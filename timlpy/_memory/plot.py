"""The chart of a plan: where each buffer lies, and for how long."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from timlpy._extras import require
from timlpy._memory.sizes import format_size
from timlpy._text import printable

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
_HEADROOM = 0.35  # of the plan's height: the most that the lines above it may take


def draw(
    title: str, placements: Sequence[Placement], parts: Mapping[str, int], limits: Mapping[str, int | None]
) -> Figure:
    """Draw a box a buffer, and a line for the planned total and for each of the `limits` that is set."""
    figure, axes = require("matplotlib.pyplot", "plot").subplots(figsize=(10, 5), layout="constrained")
    planned = sum(parts.values())
    lines = {"planned": planned, **{name: size for name, size in limits.items() if size is not None}}
    unit_name, unit = _unit(planned)
    ops = max((placement.last for placement in placements), default=0) + 1

    for kind, size in parts.items():
        boxes = [_corners(placement, unit) for placement in placements if placement.kind == kind]
        if boxes:
            axes.add_collection(
                require("matplotlib.collections", "plot").PolyCollection(
                    boxes,
                    facecolor=_COLOURS[kind],
                    edgecolor="white",
                    linewidth=0.4 if ops < 500 else 0,
                    label=f"{kind}: {format_size(size)} at the peak",
                )
            )
    for (name, size), style in zip(lines.items(), ("-", "--", ":"), strict=False):
        axes.axhline(size / unit, color="0.15", linestyle=style, label=f"{name}: {format_size(size)}")
    for placement in placements:
        _name_if_large(axes, placement, ops, planned, unit)

    _scale_offsets(axes, max(planned, 1) / unit, max(1, *lines.values()) / unit)
    axes.set(title=title, xlim=(0, ops), xlabel="time (operations)", ylabel=f"offset ({unit_name})")
    axes.locator_params(axis="x", integer=True)
    axes.legend(loc="upper left", bbox_to_anchor=(1.01, 1), frameon=False)
    return cast("Figure", figure)


def _unit(size: int) -> tuple[str, int]:
    for name, unit in (("GiB", 1 << 30), ("MiB", 1 << 20)):
        if size >= 2 * unit:
            return name, unit
    return "KiB", 1 << 10


def _corners(placement: Placement, unit: int) -> list[tuple[float, float]]:
    left, right = placement.first, placement.last + 1
    bottom, top = placement.offset / unit, (placement.offset + placement.size) / unit
    return [(left, bottom), (right, bottom), (right, top), (left, top)]


def _name_if_large(axes: Any, placement: Placement, ops: int, planned: int, unit: int) -> None:
    name = printable(placement.name)
    life = placement.last + 1 - placement.first
    if placement.size > 0.045 * planned and life / ops > 0.0095 * (len(name) + 1):
        centre = placement.first + life / 2, (placement.offset + placement.size / 2) / unit
        axes.text(*centre, name, ha="center", va="center", fontsize=7, parse_math=False, usetex=False)


def _scale_offsets(axes: Any, planned: float, highest: float) -> None:
    """Keep the buffers legible under a line many times their height, by compressing the axis above them."""
    if highest <= planned * (1 + _HEADROOM):
        axes.set_ylim(0, highest * 1.04)
        return
    squeeze = planned * _HEADROOM / (highest - planned)

    def stretch(factor: float) -> Any:
        return lambda y: np.minimum(y, planned) + np.maximum(np.subtract(y, planned), 0) * factor

    top = planned + (highest - planned) * 1.15
    ticks = require("matplotlib.ticker", "plot").MaxNLocator(6).tick_values(0, planned)
    ticks = [*(tick for tick in ticks if tick <= planned), highest]
    axes.set_yscale("function", functions=(stretch(squeeze), stretch(1 / squeeze)))
    axes.set_yticks(ticks, [f"{tick:,.0f}" if tick >= 100 else f"{tick:.3g}" for tick in ticks])
    axes.set_ylim(0, top)
    axes.axhspan(planned, top, color="0.95", zorder=0, label="axis compressed")
