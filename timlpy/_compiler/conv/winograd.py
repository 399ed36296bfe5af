"""Picks the form of Winograd's method for a convolution, and says what scratch that needs."""

from __future__ import annotations

from typing import Any, NamedTuple

from timlpy._compiler.conv import blocking
from timlpy._compiler.conv.blocking import Problem
from timlpy._compiler.conv.kept_filters import kept_filters
from timlpy._compiler.emit.builder import Builder
from timlpy._compiler.target import Convolution
from timlpy._ir import Blocking, View
from timlpy._numbers.formats import FLOAT32
from timlpy._numbers.packing import PANEL
from timlpy._support.sizes import ceil_div, round_up

_TILES_IN_REGISTERS = 8  # with more, storing the filters pays


class Way(NamedTuple):
    kind: str
    arguments: dict[str, Any]
    sizes: dict[str, int]  # of each shard's scratch, in floats


def way(e: Builder, job: Convolution, p: Problem, readable: View | None) -> Way | None:
    """None where the direct method is faster. `readable` are the weights, unless they must be packed."""
    if job.backward and e.phase == "backward" and (scattered := _scattered(e, job, p)):
        return scattered
    if not (b := blocking.winograd(p)):
        return None
    sizes = _gathering_sizes(p, b, packs=not readable)
    all_filters = p.groups * ceil_div(p.outputs, b.width) * ceil_div(p.inputs, b.depth) * sizes["filters"]
    spare = b.depth * PANEL  # for the weights of a tile that must be summed directly
    if small := blocking.winograd_holding(p, b):
        held = _gathering_sizes(p, small, packs=not readable) | {"filters": spare + all_filters}
        if sum(held.values()) <= sum(sizes.values()):
            return Way("winograd", {"blocking": small, "holds_filters": True}, held)
    lean = sizes | {"filters": spare}
    if readable and (kept := kept_filters(e, p, b, readable, all_filters)):
        return Way("winograd", {"blocking": b, "kept": kept}, lean)
    if readable and p.isa.lanes == 16 and p.window.rows == 3 and b.rows <= _TILES_IN_REGISTERS:
        return Way("winograd", {"blocking": b, "in_registers": True}, lean)
    return Way("winograd", {"blocking": b}, sizes)


def gradient_sizes(p: Problem, b: Blocking) -> dict[str, int]:
    return _shared_sizes(p, b) | {"packed": _outputs_side(p, b)}


def _scattered(e: Builder, job: Convolution, p: Problem) -> Way | None:
    gradient = job.source.map
    has_kernel = e.request.target.fuses_passes  # exported C has none of the desktop's own
    b = has_kernel and blocking.winograd_scatter(p, gradient.rows, gradient.cols)
    if not b or not job.source.plain or gradient.element != FLOAT32:
        return None
    rows, cols = (round_up(size, 4) + p.window.rows - 1 for size in gradient.shape[:2])
    sizes = _shared_sizes(p, b) | {
        "partial": _outputs_side(p, b),
        "packed": p.window.taps * b.depth * b.width,
        "staged": rows * cols * p.isa.lanes,
    }
    return Way("winograd_scatter", {"blocking": b}, sizes)


def _gathering_sizes(p: Problem, b: Blocking, packs: bool) -> dict[str, int]:
    packed = p.window.taps * b.depth * b.width * packs
    return _shared_sizes(p, b) | {"partial": _outputs_side(p, b), "blank": 2 * b.rows, "packed": packed}


def _shared_sizes(p: Problem, b: Blocking) -> dict[str, int]:
    """The scratch of all directions, with one block of filters."""
    size = p.window.rows + 3
    return {
        "staged": size * (4 * b.cols + size - 4) * b.pitch + PANEL,
        "tables": 2 * (b.rows + b.depth),
        "tiles": ceil_div(p.inputs, b.depth) * size**2 * (b.rows * b.depth + PANEL),
        "filters": size**2 * (b.width * b.depth + PANEL),
    }


def _outputs_side(p: Problem, b: Blocking) -> int:
    """The floats of a band's outputs, or of their gradients."""
    return (p.window.rows + 3) ** 2 * (b.width * b.rows + PANEL)
