"""What layers store: weights in the kernels' layouts, and a stateful layer's state."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from timlpy._ir import FLOAT32, Element
from timlpy._support.blocks import Block, LazyBlock
from timlpy._support.checks import Checker

PANEL = 16
_MANY_INPUTS = 512
_PIECE_VALUES = 1 << 15  # 128 KiB of float32


class Packing(NamedTuple):
    """Where each value of a tensor lies in its flat storage.

    PyTorch's `shape` is read as (groups * rows, inner, taps), and stored as
    [groups][ceil(rows / lanes)][taps][inner][lanes], with unused lanes zero.
    """

    kind: str
    shape: tuple[int, ...]
    groups: int
    rows: int
    lanes: int
    taps: int
    inner: int

    @classmethod
    def plain(cls, *shape: int) -> Packing:
        """C order."""
        return cls("plain", shape, 1, shape[0], 1, 1, math.prod(shape[1:]))

    @classmethod
    def panels(cls, *shape: int, groups: int = 1) -> Packing:
        """(out, in, *kernel) in panels of 16 outputs, which one register tile reads front to back."""
        return cls("panels", shape, groups, shape[0] // groups, PANEL, math.prod(shape[2:]), shape[1])

    @classmethod
    def linear(cls, outputs: int, inputs: int) -> Packing:
        """In panels; but in C order where they would be large, and half empty or more."""
        panels = cls.panels(outputs, inputs)
        return panels._replace(lanes=1) if 2 * outputs <= PANEL and inputs >= _MANY_INPUTS else panels

    @classmethod
    def depthwise(cls, *shape: int) -> Packing:
        """(out, 1, *kernel) as [*kernel][out]."""
        return cls("depthwise", shape, 1, shape[0], shape[0], math.prod(shape[2:]), 1)

    @property
    def is_thin(self) -> bool:
        """Whether it is a matrix with no panels."""
        return self.kind == "panels" and self.lanes == 1

    @property
    def size(self) -> int:
        """The number of stored values, with the unused lanes."""
        return math.prod(self._stored_shape())

    def pieces(self) -> Iterator[tuple[int, int]]:
        """Ranges of the first axis that cover it, each about 128 KiB as float32."""
        step = max(_PIECE_VALUES // (self.inner * self.taps), 1)
        if step > PANEL:
            step -= step % PANEL
        for start in range(0, self.shape[0], step):
            yield start, min(start + step, self.shape[0])

    def unpack(self, storage: NDArray[Any], start: int = 0, stop: int | None = None) -> NDArray[Any]:
        """Rows [start, stop) of the first axis, in PyTorch's order, as new float32 or integer values."""
        stop = self.shape[0] if stop is None else stop
        values = np.empty(
            (stop - start, *self.shape[1:]), np.float32 if storage.dtype.kind == "f" else storage.dtype
        )
        for rows, stored in self._runs(storage, start, stop):
            values[rows].reshape(stored.shape)[...] = stored
        return values

    def pack(self, values: NDArray[Any], storage: NDArray[Any], start: int = 0) -> None:
        """Stores `values` as the rows from `start` on."""
        with np.errstate(under="ignore"):
            for rows, stored in self._runs(storage, start, start + len(values)):
                stored[...] = values[rows].reshape(stored.shape)

    def _stored_shape(self) -> tuple[int, ...]:
        return self.groups, -(-self.rows // self.lanes), self.taps, self.inner, self.lanes

    def _runs(self, storage: NDArray[Any], start: int, stop: int) -> Iterator[tuple[slice, NDArray[Any]]]:
        """Cuts [start, stop) into whole panels and parts of one, each a (panel, lane, inner, tap) view."""
        if not 0 <= start <= stop <= self.shape[0]:
            raise ValueError(f"rows {start} to {stop} are outside a tensor of shape {self.shape}")
        stored = storage[: self.size].reshape(self._stored_shape()).transpose(0, 1, 4, 3, 2)
        at = start
        while at < stop:
            group, row = divmod(at, self.rows)
            panel, lane = divmod(row, self.lanes)
            left = min(stop - at, self.rows - row)
            lanes = min(left, self.lanes - lane)
            panels = left // lanes if lanes == self.lanes else 1
            rows = slice(at - start, at - start + panels * lanes)
            yield rows, stored[group, panel : panel + panels, lane : lane + lanes]
            at += panels * lanes


class WeightSpec(NamedTuple):
    """A parameter's description. It starts uniform within 1 / sqrt(fan_in), or else as `value`."""

    packing: Packing
    fan_in: int = 0
    value: float = 0.0
    learned: bool = True
    element: Element | None = None  # None is the network's for a matrix, and else float32


# Writes a parameter's first values into zeroed storage.
Recipe = Callable[[Packing, NDArray[Any]], None]


class Parameter(LazyBlock):
    """One stored tensor, called `label` in errors. It takes no lock: its callers hold the network's."""

    def __init__(
        self,
        label: str,
        packing: Packing,
        recipe: Recipe | None = None,
        *,
        learned: bool = True,
        element: Element = FLOAT32,
    ) -> None:
        self.label = label
        self.packing = packing
        self.shape = packing.shape
        self.count = math.prod(packing.shape)
        self.learned = learned
        self.element = element
        self.recipe = recipe
        self.untrained = False  # its network's file had no values for it, and it has got none since
        self._dtype: np.dtype[Any] = np.dtype(element.name)
        super().__init__(packing.size * self._dtype.itemsize)

    @property
    def storage(self) -> NDArray[Any]:
        """The block as a flat array of its own element type."""
        return self.block.array.view(self._dtype)

    def read(self) -> NDArray[Any]:
        """A copy in PyTorch's shape: as float32, or the integers themselves."""
        return self.packing.unpack(self.storage)

    def check_shape(self, values: object) -> NDArray[Any]:
        """`values` as an array of the parameter's shape. None of them is read."""
        array = Checker(self.label).array("the value", values)
        if array.shape != self.shape:
            raise ValueError(f"{self.label}: expected shape {self.shape}, found {array.shape}")
        return array

    def check(self, values: object) -> NDArray[Any]:
        """`values` as an array that `write` will accept, or the error that it would raise."""
        array = self.check_shape(values)
        if not np.can_cast(array.dtype, self._dtype):
            for start, stop in self.packing.pieces():
                self._check_range(array[start:stop])
        return array

    def write(self, values: object) -> None:
        """Replaces every value, or raises and replaces none."""
        array = self.check(values)
        storage = self.storage
        for start, stop in self.packing.pieces():
            self.packing.pack(array[start:stop], storage, start)
        self.untrained = False

    def copy_from(self, source: Parameter) -> None:
        """Takes the values of a parameter with the same packing, converting them where need be."""
        ours, theirs = self.storage, source.storage
        for start in range(0, self.packing.size, _PIECE_VALUES):
            piece = slice(start, min(start + _PIECE_VALUES, self.packing.size))
            if self.element.size < source.element.size:
                self._check_range(theirs[piece])
            with np.errstate(under="ignore"):
                ours[piece] = theirs[piece]

    def _check_range(self, piece: NDArray[Any]) -> None:
        """Refuses finite values that the storage would make infinite, and integers that overflow it."""
        if self._dtype.kind == "i":
            if piece.dtype.kind not in "iu" or (piece.astype(self._dtype) != piece).any():
                raise ValueError(
                    f"{self.label}: expected integers that fit {self._dtype}, found {piece.dtype}"
                )
            return
        largest = float(np.finfo(self._dtype).max)
        if -largest <= float(piece.min()) and float(piece.max()) <= largest:
            return
        with np.errstate(all="ignore"):
            lost = piece[np.isinf(piece.astype(self._dtype)) & np.isfinite(piece)]
        if lost.size:
            raise ValueError(f"{self.label}: found {lost[0]}, but {self._dtype} holds at most {largest:g}")

    def _initialise(self, block: Block) -> None:
        if self.recipe is not None:
            self.recipe(self.packing, block.array.view(self._dtype))


_LATEST_CLOCK = 1 << 24  # a stream counts its steps in a float, which kernels use as an index


class RecurrentState(LazyBlock):
    """What a layer carries between calls: for each of `rows` samples, the floats of its `parts` in turn."""

    def __init__(self, label: str, max_rows: int, parts: dict[str, int]) -> None:
        self.parts = parts
        self.width = sum(parts.values())
        self.rows = 0
        self._label = label
        self._max_rows = max_rows
        super().__init__(4 * max_rows * self.width)

    def reset(self) -> None:
        """Forgets every sample."""
        if self.allocated:
            self.block.array.fill(0)
        self.rows = 0

    def read(self) -> list[NDArray[np.float32]]:
        """A copy of each part."""
        return [part.copy() for part in self._split(self.rows)]

    def write(self, parts: object, *, saved: bool = False) -> None:
        """Replaces the state with an array for each part, or raises and leaves it.

        A `saved` state need not be finite: a maximum's first history is minus infinity.
        """
        check = Checker(self._label)
        if not isinstance(parts, (tuple, list)) or len(parts) != len(self.parts):
            raise TypeError(check.message("state", f"an ({', '.join(self.parts)}) pair", parts))
        arrays = [(check.array if saved else check.finite_array)("state", part) for part in parts]
        rows = len(arrays[0]) if arrays[0].ndim else 0
        if [array.shape for array in arrays] != [(rows, width) for width in self.parts.values()]:
            expected = " and ".join(f"(samples, {width})" for width in self.parts.values())
            found = " and ".join(str(array.shape) for array in arrays)
            shapes = "shapes" if len(arrays) > 1 else "shape"
            raise ValueError(f"{self._label}: expected a state of {shapes} {expected}, found {found}")
        if rows > self._max_rows:
            raise ValueError(
                f"{self._label}: the state has {rows} rows, but max_batch_size is {self._max_rows}"
            )
        clock = dict(zip(self.parts, arrays, strict=True)).get("clock", np.zeros(1))
        if not ((clock >= 0) & (clock <= _LATEST_CLOCK)).all():
            raise ValueError(check.message("the state's clock", f"from 0 to {_LATEST_CLOCK}", clock))
        stored = self._split(rows)
        self.reset()
        for part, array in zip(stored, arrays, strict=True):
            part[...] = array
        self.rows = rows

    def _split(self, rows: int) -> list[NDArray[np.float32]]:
        floats = self.block.array.view(np.float32) if rows else np.empty(0, np.float32)
        table = floats[: rows * self.width].reshape(rows, self.width)
        return np.split(table, np.cumsum(list(self.parts.values()))[:-1], axis=1)
