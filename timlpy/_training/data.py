"""Labelled data for `fit` and `evaluate`: a pair of arrays, or a stream of such pairs."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from timlpy._backends.protocol import Feed
from timlpy._session.samples import Arrays, Inputs
from timlpy._support.checks import describe
from timlpy._training.targets import Outputs


class Batch(NamedTuple):
    """`size` rows of checked arrays, which are not copied."""

    x: Arrays
    y: Arrays
    rows: slice | NDArray[np.unsignedinteger[Any]]
    size: int

    def part(self, start: int, stop: int) -> Batch:
        """A run of the batch's samples."""
        rows = self.rows
        rows = slice(rows.start + start, rows.start + stop) if isinstance(rows, slice) else rows[start:stop]
        return Batch(self.x, self.y, rows, stop - start)

    def feed(self) -> Feed:
        rows = self.rows
        if isinstance(rows, slice):
            return Feed([x[rows] for x in self.x], [y[rows] for y in self.y], self.size)
        return Feed(self.x, self.y, self.size, rows.astype(np.int64))

    def cut(self, size: int) -> Iterator[Batch]:
        """Consecutive parts of at most `size` samples."""
        return (self.part(start, min(start + size, self.size)) for start in range(0, self.size, size))


class Data:
    """Whatever can be checked beforehand is checked here; a lazy stream's batches are as they come."""

    def __init__(self, inputs: Inputs, targets: Outputs, x: Any, y: Any, what: str = "x") -> None:
        self._inputs, self._targets, self._what = inputs, targets, what
        self._source = x
        is_folder = y is None and hasattr(x, "_batches") and hasattr(x, "classes")
        self.classes: list[str] | None = list(x.classes) if is_folder else None  # an ImageFolder's
        self._numbers: NDArray[np.int64] | None = None
        self.whole = None if y is None else checked_batch(inputs, targets, x, y)
        if y is None and (hasattr(x, "__array__") or isinstance(x, Mapping) or not _is_iterable(x)):
            raise TypeError(
                f"expected arrays x and y, or an iterable of (x, y) batches; "
                f"found only {type(x).__name__} as {what}"
            )
        if y is None and isinstance(x, (list, tuple)):
            for pair in x:
                self._checked(pair)
        if self.classes is not None:
            targets.each[0].check(np.arange(len(self.classes)), len(self.classes))

    @classmethod
    def for_validation(cls, inputs: Inputs, targets: Outputs, given: Any) -> Data:
        """From an (x, y) pair or a stream."""
        if _is_pair(given) and not all(_is_batch(item, inputs) for item in given):
            return cls(inputs, targets, given[0], given[1], "validation")
        return cls(inputs, targets, given, None, "validation")

    def number_as(self, known: list[str] | None) -> None:
        """Makes a folder's labels index `known`, of which it may lack some. Unrelated names stay."""
        if self.classes is None or known is None or set(known).isdisjoint(self.classes):
            return
        if unknown := [name for name in self.classes if name not in known]:
            raise ValueError(
                f"{self._what} has the classes {unknown[:8]}, which are not among the network's {known[:20]}"
            )
        if self.classes != known:
            self._numbers = np.array([known.index(name) for name in self.classes], np.int64)

    def require_passes(self, passes: int) -> None:
        """Refuses an iterator that would be empty the second time."""
        if passes > 1 and self.whole is None and isinstance(self._source, Iterator):
            raise ValueError(
                f"{self._what} is an iterator, which gives its batches once, but epochs is {passes}; "
                "pass a list, or an object whose __iter__ starts again"
            )

    def count(self, size: int) -> int | None:
        """How many batches a pass has, where that is known."""
        if self.whole is not None:
            return -(-self.whole.size // size)
        try:
            return len(self._source)
        except TypeError:
            return None

    def batches(self, size: int, shuffle: tuple[int, int] | None = None) -> Iterator[Batch]:
        """One pass. Arrays are cut into `size`; `shuffle` is the seed and the epoch that decide the order."""
        if self.whole is None:
            yield from self._streamed(shuffle)
        elif shuffle is None:
            yield from self.whole.cut(size)
        else:
            order = np.arange(self.whole.size, dtype=np.min_scalar_type(self.whole.size))
            np.random.default_rng(shuffle).shuffle(order)
            yield from self.whole._replace(rows=order).cut(size)

    def _streamed(self, shuffle: tuple[int, int] | None) -> Iterator[Batch]:
        source, is_empty = self._source, True
        if shuffle is not None and self.classes is not None:
            source = source._batches(*shuffle, True)
        for pair in source:
            is_empty = False
            yield self._checked(pair if self._numbers is None else (pair[0], self._numbers[pair[1]]))
        if is_empty:
            raise ValueError(f"{self._what} gave no batches; expected at least one (x, y) pair")

    def _checked(self, pair: Any) -> Batch:
        if not _is_pair(pair):
            raise TypeError(f"without y, {self._what} must give (x, y) batches, but it gave {describe(pair)}")
        return checked_batch(self._inputs, self._targets, *pair)


def checked_batch(inputs: Inputs, targets: Outputs, x: Any, y: Any) -> Batch:
    """All of `x` and `y`."""
    arrays = inputs.check(x)
    size = len(arrays[0])
    return Batch(arrays, targets.check(y, size), slice(0, size), size)


def _is_iterable(value: object) -> bool:
    return isinstance(value, Iterable) or hasattr(value, "__getitem__")


def _is_pair(value: object) -> bool:
    return isinstance(value, (tuple, list)) and len(value) == 2


def _is_batch(value: Any, inputs: Inputs) -> bool:
    return _is_pair(value) and (
        isinstance(value[0], Mapping) or np.ndim(value[0]) > len(inputs.each[0].shape)
    )
