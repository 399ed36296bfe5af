"""Saving charts."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from timlpy._support.extras import require


def check_figure_path(path: str | None) -> None:
    """Find out before the work, not after it, that a chart can't be saved."""
    if path is None:
        return
    require("matplotlib", "plot").use("agg")
    formats = require("matplotlib.backend_bases", "plot").FigureCanvasBase.get_supported_filetypes()
    if Path(path).suffix[1:].lower() not in formats:
        raise ValueError(
            f"{path}: can't tell the chart's format; expected a name ending in .png, .svg or .pdf"
        )
    check_folder(path)


def check_folder(path: str) -> None:
    if not Path(path).parent.is_dir():
        raise FileNotFoundError(f"{path}: can't save, as there is no folder {Path(path).parent}")


def save_figure(figure: Any, path: str) -> None:
    figure.savefig(path, dpi=150)
    require("matplotlib.pyplot", "plot").close(figure)
