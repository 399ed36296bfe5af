"""The ratios against the best peer, on a scale where a loss is as long as the same win."""

from __future__ import annotations

from typing import Any

from matplotlib.figure import Figure

from benchmarks.sections import Rows
from benchmarks.sections.peers import memory_saving, speedup

_WIN, _LOSS = "#0072b2", "#d55e00"
_COLUMNS = (("fastest peer's time / timlpy's", speedup), ("leanest peer's memory / timlpy's", memory_saving))


def draw(modes: dict[str, Rows], machine: str) -> Figure:
    figure = Figure(figsize=(10, 0.6 + 2.6 * len(modes)), layout="constrained")
    figure.suptitle(f"Right of 1, timlpy wins; left of 1, it loses\n{machine}", fontsize=11)
    grid = figure.subplots(len(modes), len(_COLUMNS), squeeze=False, sharey="row")
    for panels, (mode, rows) in zip(grid, modes.items(), strict=True):
        for axes, (title, gain) in zip(panels, _COLUMNS, strict=True):
            _draw_bars(axes, {case: gain(row) for case, row in rows.items()})
            axes.set_title(f"{mode}: {title}", fontsize=10)
        panels[0].invert_yaxis()
    return figure


def _draw_bars(axes: Any, ratios: dict[str, float]) -> None:
    values = list(ratios.values())
    colours = [_WIN if value >= 1 else _LOSS for value in values]
    bars = axes.barh(list(ratios), [value - 1 for value in values], left=1, color=colours)
    axes.bar_label(bars, [f"{value:.2f}" for value in values], padding=3)
    axes.axvline(1, color="0.15", linewidth=1)
    axes.set_xscale("log", base=2)
    axes.set_xlim(min(0.5, min(values) / 1.5), max(2.0, max(values) * 1.5))
    axes.xaxis.set_major_formatter("{x:g}")
    axes.spines[["top", "right"]].set_visible(False)
