"""Reads a flatbuffer's tables by the schema's names for their fields.

The schema's own readers take too long over a file at our limits, and copy a string of any length.
"""

from __future__ import annotations

import functools
import struct
from typing import Any, NamedTuple

import numpy as np
import tflite
from flatbuffers import number_types

from timlpy._formats.importing.allowance import Array
from timlpy._support.mapped import MappedFile
from timlpy.errors import FormatError

_LONGEST_TEXT, _MOST_FIELDS = 1024, 32
_OFFSET, _SIGNED, _SHORT = map(struct.Struct, ("<I", "<i", "<H"))
_DAMAGED = "the file is damaged or cut short: it refers to data outside itself"


class _Field(NamedTuple):
    slot: int
    number: struct.Struct | None  # None for the offset of a vector, a string or a table
    default: Any


# Fields that are newer than the `tflite` package's schema.
_NEWER = {
    ("BlockwiseQuantization", "Scales"): _Field(0, _SIGNED, 0),
    ("BlockwiseQuantization", "ZeroPoints"): _Field(1, _SIGNED, 0),
    ("BlockwiseQuantization", "BlockSize"): _Field(2, _SIGNED, 0),
    ("BlockwiseQuantization", "BlockShape"): _Field(3, None, 0),
    ("FullyConnectedOptions", "QuantSpec"): _Field(5, None, 0),
    ("Tensor", "ExternalBuffer"): _Field(10, _OFFSET, 0),
}


class _Recorder:
    """Stands in for a Builder, to learn what the schema says of a field as it is added."""

    field: _Field

    def __getattr__(self, method: str) -> Any:
        kind = method.removeprefix("Prepend").removesuffix("Slot")
        number = None if kind == "UOffsetTRelative" else getattr(number_types, f"{kind}Flags").packer_type
        return lambda slot, _, default: setattr(self, "field", _Field(slot, number, default))


@functools.lru_cache(maxsize=1024)
def field_of(kind: str, name: str) -> _Field | None:
    if not (add := getattr(tflite, f"{kind}Add{name}", None)):
        return _NEWER.get((kind, name))
    add(recorder := _Recorder(), 0)
    return recorder.field


class Table:
    """One of the schema's `kind`, to which the offset at `place` leads. With none, it has only defaults."""

    def __init__(self, data: MappedFile, kind: str, place: int | None) -> None:
        self._data, self.kind, self._offsets = data, kind, tuple[int, ...]()
        if place is not None:
            self._start = place + self._read(_OFFSET, place)
            listing = self._start - self._read(_SIGNED, self._start)
            count = min(self._read(_SHORT, listing) // 2 - 2, _MOST_FIELDS)
            if count < 0 or listing + 4 + 2 * count > len(data):
                raise FormatError(_DAMAGED)
            self._offsets = struct.unpack_from(f"<{count}H", data, listing + 4)

    def _read(self, number: struct.Struct, place: int) -> Any:
        if not 0 <= place <= len(self._data) - number.size:
            raise FormatError(_DAMAGED)
        return number.unpack_from(self._data, place)[0]

    def _find(self, name: str) -> tuple[_Field, int | None]:
        field = field_of(self.kind, name)
        assert field is not None
        offset = self._offsets[field.slot] if field.slot < len(self._offsets) else 0
        return field, self._start + offset if offset else None

    def _span(self, name: str, itemsize: int) -> tuple[int, int]:
        """Where a vector's items begin, and how many they are."""
        if (place := self._find(name)[1]) is None:
            return 0, 0
        place += self._read(_OFFSET, place)
        count = self._read(_OFFSET, place)
        if place + 4 + count * itemsize > len(self._data):
            raise FormatError(_DAMAGED)
        return place + 4, count

    def number(self, name: str) -> Any:
        field, place = self._find(name)
        return field.default if place is None else self._read(field.number or _OFFSET, place)

    def vector(self, name: str, dtype: str = "<i4") -> Array:
        """In the file's own pages."""
        start, count = self._span(name, int(dtype[-1]))
        return np.frombuffer(self._data, dtype, count, start)

    def text(self, name: str) -> str:
        start, count = self._span(name, 1)
        return self._data[start : start + min(count, _LONGEST_TEXT)].decode(errors="replace")

    def table(self, name: str, kind: str) -> Table:
        return Table(self._data, kind, self._find(name)[1])

    def tables(self, name: str, kind: str) -> Tables:
        return Tables(self._data, kind, *self._span(name, 4))

    def has(self, name: str) -> bool:
        return self._find(name)[1] is not None


class Tables:
    """A vector of them."""

    def __init__(self, data: MappedFile, kind: str, start: int, count: int) -> None:
        self._data, self._kind, self._start, self._count = data, kind, start, count

    def __len__(self) -> int:
        return self._count

    def first(self, most: int) -> list[Table]:
        return [self[index] for index in range(min(self._count, most))]

    def __getitem__(self, index: int) -> Table:
        if not 0 <= index < self._count:
            raise FormatError(
                f"the file is damaged: it refers to {self._kind.lower()} {index} of {self._count}"
            )
        return Table(self._data, self._kind, self._start + 4 * index)
