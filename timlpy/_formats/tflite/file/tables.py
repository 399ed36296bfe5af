"""Bounds checks for the schema's generated classes, which trust every offset and length in a file.

A generated object reads through its `_tab`. `checked` swaps that for one that raises FormatError.
"""

from __future__ import annotations

import functools
import struct
from typing import Any

import flatbuffers
import numpy as np
import tflite
from flatbuffers.number_types import Int32Flags, SOffsetTFlags, UOffsetTFlags, VOffsetTFlags, to_numpy_type

from timlpy._formats.importing.allowance import Array
from timlpy._support.mapped import MappedFile
from timlpy.errors import FormatError

LONGEST_TEXT = 1024
_MOST_FIELDS = 32
_DAMAGED = "the file is damaged or cut short: it refers to data outside itself"
_VTABLES = [struct.Struct(f"<{count}H") for count in range(3 + _MOST_FIELDS)]
_WORD = UOffsetTFlags.packer_type
_NOTHING = np.zeros(0, np.uint8)

_dtype_of = functools.cache(to_numpy_type)


class _CheckedTable(flatbuffers.table.Table):  # type: ignore[misc]
    """It reads the list of its fields once, which pays for the checks."""

    def __init__(self, data: MappedFile | bytes, start: int) -> None:
        self.Bytes, self.Pos = data, start
        vtable = start - self.Get(SOffsetTFlags, start)
        count = min(self.Get(VOffsetTFlags, vtable) // 2, 2 + _MOST_FIELDS)  # two sizes come first
        if count < 2 or vtable + 2 * count > len(data):
            raise FormatError(_DAMAGED)
        self._fields: tuple[int, ...] = _VTABLES[count].unpack_from(data, vtable)

    def Offset(self, field: int) -> int:
        return self._fields[field // 2] if field // 2 < len(self._fields) else 0

    def Get(self, flags: Any, place: int) -> Any:
        if not 0 <= place <= len(self.Bytes) - flags.bytewidth:
            raise FormatError(_DAMAGED)
        return flags.packer_type.unpack_from(self.Bytes, place)[0]

    def Indirect(self, place: int) -> Any:
        place += self.Get(UOffsetTFlags, place)
        if place > len(self.Bytes) or place > UOffsetTFlags.max_val:
            raise FormatError(_DAMAGED)
        return place

    def _span(self, place: int, itemsize: int) -> tuple[int, int]:
        """Where a vector's items begin, and how many they are."""
        try:
            place += _WORD.unpack_from(self.Bytes, place)[0]
            count = _WORD.unpack_from(self.Bytes, place)[0]
        except (struct.error, OverflowError):
            raise FormatError(_DAMAGED) from None
        if place + 4 + count * itemsize > len(self.Bytes):
            raise FormatError(_DAMAGED)
        return place + 4, count

    def String(self, place: int) -> Any:
        start, count = self._span(place, 1)
        return self.Bytes[start : start + min(count, LONGEST_TEXT)]

    def Vector(self, offset: int) -> int:
        """This and the next serve the vectors of tables, whose items are offsets of 4 bytes."""
        return self._span(self.Pos + offset, 4)[0]

    def VectorLen(self, offset: int) -> int:
        return self._span(self.Pos + offset, 4)[1]

    def GetVectorAsNumpy(self, flags: Any, offset: int) -> Array:
        """In the file's own pages."""
        start, count = self._span(self.Pos + offset, flags.bytewidth)
        return np.frombuffer(self.Bytes, _dtype_of(flags), count, start)


_NO_FIELDS = _CheckedTable(struct.pack("<HHi", 4, 4, 4), 4)


def root(data: MappedFile) -> Any:
    model = tflite.Model()
    model._tab = _CheckedTable(data, _WORD.unpack_from(data)[0])
    return model


def checked(found: Any, kind: type) -> Any:
    """The table or the union's member that an accessor has found, as a `kind`. None has only defaults."""
    table = kind()
    if found is None:
        table._tab = _NO_FIELDS
    else:
        found = getattr(found, "_tab", found)
        table._tab = _CheckedTable(found.Bytes, found.Pos)
    return table


def vector(found: Array | int) -> Array:
    """An accessor gives 0 for one that is left out."""
    return _NOTHING if isinstance(found, int) else found


def text(found: bytes | None) -> str:
    return found.decode(errors="replace") if found else ""


class Tables:
    """A `field` of a checked table that is a vector of tables."""

    def __init__(self, owner: Any, field: str, kind: type) -> None:
        self._find, self._kind = getattr(owner, field), kind
        self._count: int = getattr(owner, f"{field}Length")()

    def __len__(self) -> int:
        return self._count

    def first(self, most: int) -> list[Any]:
        return [self[index] for index in range(min(self._count, most))]

    def __getitem__(self, index: int) -> Any:
        if not 0 <= index < self._count:
            kind = self._kind.__name__.lower()
            raise FormatError(f"the file is damaged: it refers to {kind} {index} of {self._count}")
        return checked(self._find(index), self._kind)


# These read a field by its slot in the schema, where the `tflite` package has no accessor that serves.


def offset_of(table: Any, slot: int) -> int:
    """0 for a field that is left out."""
    return int(table._tab.Offset(4 + 2 * slot))


def int32_in(table: Any, slot: int) -> int:
    offset = offset_of(table, slot)
    return int(table._tab.Get(Int32Flags, table._tab.Pos + offset)) if offset else 0


def int32s_in(table: Any, slot: int) -> Array:
    offset = offset_of(table, slot)
    return vector(table._tab.GetVectorAsNumpy(Int32Flags, offset) if offset else 0)
