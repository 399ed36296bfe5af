"""What layers store: weights in the kernels' layouts, and a stateful layer's state."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from timlpy._numbers.formats import FLOAT32, Format
from timlpy._numbers.packing import VALUES_AT_ONCE, Packing
from timlpy._support.blocks import Block, LazyBlock
from timlpy._support.checks import Checker


class WeightSpec(NamedTuple):
    """A parameter's description. It starts uniform within 1 / sqrt(fan_in), or else as `value`."""

    packing: Packing
    fan_in: int = 0
    value: float = 0.0
    learned: bool = True
    element: Format | None = None  # None is the network's for a matrix, and else float32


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
        element: Format = FLOAT32,
    ) -> None:
        self.label = label
        self.packing = packing
        self.shape = packing.shape
        self.count = math.prod(packing.shape)
        self.learned = learned
        self.element = element
        self.recipe = recipe
        self.untrained = False  # its network's file had no values for it, and it has got none since
        self._dtype = element.dtype
        super().__init__(element.nbytes(packing.size))

    @property
    def storage(self) -> NDArray[Any]:
        """The block as a flat array of its own element type. Values of less than a byte are still packed."""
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
        if self.element.is_packed or not np.can_cast(array.dtype, self._dtype):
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
        for start in range(0, self.packing.size, VALUES_AT_ONCE):
            piece = slice(start, min(start + VALUES_AT_ONCE, self.packing.size))
            if self.element.bits < source.element.bits:
                self._check_range(theirs[piece])
            with np.errstate(under="ignore"):
                ours[piece] = theirs[piece]

    def _check_range(self, piece: NDArray[Any]) -> None:
        """Refuses finite values that the storage would make infinite, and integers that overflow it."""
        if self._dtype.kind == "i":
            if piece.dtype.kind not in "iu" or (self.element.saturate(piece) != piece).any():
                raise ValueError(
                    f"{self.label}: expected integers that fit {self.element.name}, found {piece.dtype}"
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
