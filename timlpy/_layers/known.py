"""Weights whose values are known, and wait outside a network's memory until it needs them."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass, replace
from typing import Any, Protocol, runtime_checkable

import numpy as np
from numpy.typing import NDArray

from timlpy._layers.weights import Parameter
from timlpy._numbers.packing import Packing
from timlpy._support.mapped import PIECE_VALUES, RESIDENT_BYTES, Spool, gathered, in_pieces, is_uniform

_MOST_PASSES = 32  # each piece of a transposed matrix is a pass over all its pages


@dataclass(frozen=True, eq=False)
class KnownValues:
    """A recipe. `values` are in PyTorch's order, and have been stored as each type in `through`."""

    values: NDArray[Any]
    through: tuple[np.dtype[Any], ...] = ()

    def __call__(self, packing: Packing, storage: NDArray[Any]) -> None:
        for start, rows in self.rows():
            packing.pack(rows, storage, start)
            del rows  # before the next are gathered

    def write(self, parameter: Parameter) -> None:
        """Put the values into a new parameter's memory now."""
        parameter.recipe = None  # drawing random weights first would be wasted
        for start, rows in self.rows():
            if rows.dtype != parameter._dtype:
                parameter._check_range(rows)
            parameter.packing.pack(rows, parameter.storage, start)
            del rows

    def defer(self, parameter: Parameter) -> None:
        """Make the values a new parameter's recipe. Those that its type can't hold are refused now."""
        parameter.recipe, dtype = self, parameter._dtype
        if dtype not in (self.values.dtype, np.float32, *self.through):
            values = self.values.flat[:1] if is_uniform(self.values) else self.values
            for piece in in_pieces(values.transpose(np.argsort(values.strides)[::-1])):
                parameter._check_range(piece)
            parameter.recipe = replace(self, through=(*self.through, dtype))

    def pieces(self, packing: Packing, start: int, stop: int) -> Iterator[NDArray[Any]]:
        return map(self.rounded, in_pieces(self.values[start:stop]))

    def rounded(self, piece: NDArray[Any]) -> NDArray[Any]:
        with np.errstate(under="ignore"):
            for dtype in self.through:
                piece = piece.astype(dtype)
        return piece

    def rows(self) -> Iterator[tuple[int, NDArray[Any]]]:
        values = self.values
        most = max(PIECE_VALUES, 0 if values.flags.c_contiguous else values.size // _MOST_PASSES)
        step = max(most * len(values) // values.size, 1)
        for start in range(0, len(values), step):
            yield start, self.rounded(gathered(values[start : start + step]))


@runtime_checkable
class _Readable(Protocol):
    """A recipe that can give its values without the parameter's memory."""

    def pieces(self, packing: Packing, start: int, stop: int) -> Iterator[NDArray[Any]]: ...


def read_rows(parameter: Parameter, start: int = 0, stop: int | None = None) -> Iterator[NDArray[Any]]:
    """These rows of a parameter in PyTorch's order, in pieces. Values that wait get no memory for it."""
    stop = parameter.shape[0] if stop is None else stop
    if not parameter.allocated and isinstance(parameter.recipe, _Readable):
        yield from parameter.recipe.pieces(parameter.packing, start, stop)
        return
    for first, last in parameter.packing.pieces():
        if first < stop and last > start:
            yield parameter.packing.unpack(parameter.storage, max(first, start), min(last, stop))


def read_transposed(parameter: Parameter) -> Iterator[NDArray[Any]]:
    """The same for the transpose of a whole matrix."""
    recipe = parameter.recipe
    if not parameter.allocated and isinstance(recipe, KnownValues):
        yield from map(recipe.rounded, in_pieces(np.moveaxis(recipe.values, 0, -1)))
        return
    if not parameter.allocated:
        with closing(Spool(RESIDENT_BYTES)) as spool:
            values = spool.keep(lambda: read_rows(parameter), parameter.count, np.float32)
        yield from in_pieces(values.reshape(parameter.shape).T)
        return
    rows, columns = parameter.shape
    runs = list(parameter.packing._runs(parameter.storage, 0, rows))
    step = max(PIECE_VALUES // rows, 1)
    for start in range(0, columns, step):
        inner, tap = np.divmod(np.arange(start, min(start + step, columns)), parameter.packing.taps)
        yield np.concatenate([stored[:, :, inner, tap].reshape(-1, len(tap)) for _, stored in runs]).T
