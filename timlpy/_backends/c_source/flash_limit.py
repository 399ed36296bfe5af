"""Holds an exported file to a limit on its flash."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from timlpy._backends.c_source.costs import flash_of, ops_in
from timlpy._backends.c_source.plan import Export, plan_export
from timlpy._compiler import Request
from timlpy._support.sizes import format_size
from timlpy.errors import MemoryBudgetError

_MORE_RAM = 1.5, 2, 4, 16
_LESS_RAM = 0.75, 0.5, 0.25


def plan_within(request: Request, ram: int | None, flash: int, classes: Sequence[str] | None) -> Export:
    """The usual plan, or else the nearest one whose file fits with room for the estimate's error."""
    sizes = []
    for export in _plans(request, ram):
        sizes.append(flash_of(export, classes))
        if sizes[-1].most <= flash:
            return export
    least = min(sizes, key=lambda each: each.most)
    is_float = not request.training and not any(layer._quantized for layer in request.layers)
    raise MemoryBudgetError(
        f"{'training' if request.training else 'inference'} on {request.target.name} needs "
        f"{format_size(least.most)} ({least.most:,} bytes) of flash, but flash is {format_size(flash)}; "
        f"the constants take {format_size(least.known)}, the code about {format_size(least.code)}, "
        "and the rest is room for that estimate's error"
        + "; quantize would leave about a quarter of the constants"
        * is_float,
        least.most,
    )


def _plans(request: Request, ram: int | None) -> Iterator[Export]:
    """With more RAM, a plan needs no bands. With less, it does without the kernels that need scratch."""
    yield (usual := plan_export(request, ram))
    if ram is None:
        for factor in _MORE_RAM if any(op.rows for op in ops_in(usual)) else ():
            yield plan_export(request, int(factor * usual.working))
        return
    for factor in _LESS_RAM:
        try:
            yield plan_export(request, int(factor * usual.working))
        except MemoryBudgetError as error:
            yield plan_export(request, error.minimum)
            return
