"""The orders in which weights are stored."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from timlpy._numbers.formats import FLOAT32, INT8, Format
from timlpy._runtime import PANEL as PANEL

VALUES_AT_ONCE = 1 << 15  # 128 KiB of float32
_MANY_INPUTS = 512
_QUAD = 4
# Where each of a quad's 4-bit terms lies. The first two are high nibbles, so one shift spreads all to bytes.
_NIBBLE_OF_TERM, _TERM_OF_NIBBLE = [1, 3, 0, 2], [2, 0, 3, 1]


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
    element: Format = FLOAT32  # matters only where its values share bytes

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
        return self.groups * -(-self.rows // self.lanes) * self.lanes * self.taps * self.inner

    def pieces(self) -> Iterator[tuple[int, int]]:
        """Ranges of the first axis that cover it, each about 128 KiB as float32."""
        step = max(VALUES_AT_ONCE // (self.inner * self.taps), 1)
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
        for rows, stored in self._runs(self.element.unpack(storage), start, stop):
            values[rows].reshape(stored.shape)[...] = stored
        return values

    def pack(self, values: NDArray[Any], storage: NDArray[Any], start: int = 0) -> None:
        """Stores `values` as the rows from `start` on."""
        unpacked = self.element.unpack(storage)
        with np.errstate(under="ignore"):
            for rows, stored in self._runs(unpacked, start, start + len(values)):
                stored[...] = values[rows].reshape(stored.shape)
        if self.element.is_packed:
            storage[...] = self.element.pack(unpacked)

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


class QuadPacking(NamedTuple):
    """Integer weights of PyTorch's `shape`, stored as [group][panel][run][quad][16 outputs][4].

    A run is the terms of `run_taps` neighbouring taps, in the order (tap, input), padded to fours.
    """

    shape: tuple[int, ...]
    groups: int
    run_taps: int
    element: Format = INT8
    kind: str = "quads"

    @property
    def inner(self) -> int:
        return self.shape[1]

    @property
    def taps(self) -> int:
        return math.prod(self.shape[2:])

    @property
    def quads(self) -> int:
        """Of one output."""
        return self.taps // self.run_taps * -(-self.run_taps * self.inner // _QUAD)

    @property
    def size(self) -> int:
        return self.groups * -(-self.shape[0] // self.groups // PANEL) * self.quads * PANEL * _QUAD

    def pieces(self) -> Iterator[tuple[int, int]]:
        return Packing.plain(*self.shape).pieces()

    def unpack(self, storage: NDArray[Any], start: int = 0, stop: int | None = None) -> NDArray[Any]:
        stop = self.shape[0] if stop is None else stop
        quads = self.element.unpack(self._by_row(storage)[self._places(start, stop)])
        if self.element.is_packed:
            quads = quads[..., _NIBBLE_OF_TERM]
        runs = quads.reshape(stop - start, self.taps // self.run_taps, -1)
        terms = runs[:, :, : self.run_taps * self.inner].reshape(stop - start, self.taps, self.inner)
        return np.ascontiguousarray(terms.transpose(0, 2, 1)).reshape(stop - start, *self.shape[1:])

    def pack(self, values: NDArray[Any], storage: NDArray[Any], start: int = 0) -> None:
        count, terms = len(values), self.run_taps * self.inner
        runs = np.zeros((count, self.taps // self.run_taps, -(-terms // _QUAD) * _QUAD), self.element.dtype)
        runs[:, :, :terms] = (
            values.reshape(count, self.inner, self.taps).transpose(0, 2, 1).reshape(count, -1, terms)
        )
        quads = runs.reshape(count, self.quads, _QUAD)
        if self.element.is_packed:
            quads = quads[..., _TERM_OF_NIBBLE]
        self._by_row(storage)[self._places(start, start + count)] = self.element.pack(quads)

    def _by_row(self, storage: NDArray[Any]) -> NDArray[Any]:
        width = self.element.nbytes(_QUAD) // storage.itemsize
        stored = storage[: self.size // _QUAD * width].reshape(self.groups, -1, self.quads, PANEL, width)
        return stored.transpose(0, 1, 3, 2, 4)

    def _places(self, start: int, stop: int) -> tuple[NDArray[np.intp], ...]:
        group, row = np.divmod(np.arange(start, stop), self.shape[0] // self.groups)
        return group, *np.divmod(row, PANEL)


class Part(NamedTuple):
    """Some `rows` of a weight, and some `taps` along each axis of its kernel, stored from value `start` on.

    Without taps along some axis, it is a kernel of one tap that stays zero.
    """

    rows: range
    taps: tuple[range, ...]
    packing: Packing | QuadPacking
    start: int = 0

    @classmethod
    def whole(cls, packing: Packing | QuadPacking) -> Part:
        return cls(range(packing.shape[0]), tuple(map(range, packing.shape[2:])), packing)

    def within(self, storage: NDArray[Any]) -> NDArray[Any]:
        element = self.packing.element
        return storage[element.nbytes(self.start) : element.nbytes(self.start + self.packing.size)]

    def read(self, storage: NDArray[Any], start: int = 0, stop: int | None = None) -> NDArray[Any]:
        """Some of its own rows, from the whole weight's storage."""
        return self.packing.unpack(self.within(storage), start, stop)


class PartedPacking(NamedTuple):
    """Integer weights whose `parts` are multiplied at different times, so that each is packed by itself."""

    shape: tuple[int, ...]
    parts: tuple[Part, ...]
    kind: str = "parts"

    @classmethod
    def of(cls, shape: tuple[int, ...], parts: Iterable[Part]) -> PartedPacking:
        """Lays the parts one after another."""
        placed, start = [], 0
        for part in parts:
            placed.append(part._replace(start=start))
            start += -(-part.packing.size // (2 * _QUAD)) * 2 * _QUAD
        return cls(shape, tuple(placed))

    @property
    def size(self) -> int:
        return self.parts[-1].start + self.parts[-1].packing.size

    def pieces(self) -> Iterator[tuple[int, int]]:
        return Packing.plain(*self.shape).pieces()

    def unpack(self, storage: NDArray[Any], start: int = 0, stop: int | None = None) -> NDArray[Any]:
        stop = self.shape[0] if stop is None else stop
        values = np.empty((stop - start, *self.shape[1:]), storage.dtype)
        for part, own, places in self._among(start, stop):
            values[places] = part.read(storage, own.start, own.stop)
        return values

    def pack(self, values: NDArray[Any], storage: NDArray[Any], start: int = 0) -> None:
        for part, own, places in self._among(start, start + len(values)):
            part.packing.pack(values[places], part.within(storage), own.start)

    def _among(self, start: int, stop: int) -> Iterator[tuple[Part, range, tuple[slice, ...]]]:
        """Each part that has some of these rows: which of its own they are, and their place among these."""
        for part in self.parts:
            first, last = max(start, part.rows.start), min(stop, part.rows.stop)
            if first < last and all(part.taps):
                taps = (
                    slice(each.start, each.stop if each.stop >= 0 else None, each.step) for each in part.taps
                )
                places = slice(first - start, last - start), slice(None), *taps
                yield part, range(first - part.rows.start, last - part.rows.start), places


def phase_taps(kernel: int, stride: int, dilation: int, phase: int) -> range:
    """The taps of a transposed convolution that reach the outputs at `phase` past a multiple of the stride.

    They are in the order of the inputs that they read.
    """
    taps = range(kernel - 1, -1, -1)
    step = stride // math.gcd(stride, dilation)
    first = next((index for index, tap in enumerate(taps[:step]) if tap * dilation % stride == phase), kernel)
    return taps[first::step] or range(0)


def swap_channels(weights: NDArray[Any], groups: int) -> NDArray[Any]:
    """A ConvTranspose's weights in the shape of a Conv's, (outputs, inputs / groups, *kernel); or back."""
    by_group = weights.reshape(groups, -1, *weights.shape[1:]).swapaxes(1, 2)
    return by_group.reshape(-1, *by_group.shape[2:])
