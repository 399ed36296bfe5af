"""Protobuf's framing. Stepping from field to field finds a truncated file at once, and reads no weights."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from timlpy._support.mapped import RESIDENT_BYTES, MappedFile
from timlpy.errors import FormatError

VARINT, DELIMITED = 0, 2
_FIXED_BYTES = {1: 8, 5: 4}


class Field(NamedTuple):
    """A field's value lies from `start` to `stop`, after a tag that begins at `tag`."""

    number: int
    encoding: int
    tag: int
    start: int
    stop: int

    @property
    def size(self) -> int:
        return self.stop - self.start


class Walker:
    """Walks over at most `most` fields of a file. An error starts with `label`, and names the `kind`."""

    def __init__(self, data: MappedFile, kind: str, most: int, label: str = "") -> None:
        self.data = data
        self.whole = Field(0, DELIMITED, 0, 0, len(data))
        self._kind, self._most, self._label = kind, most, label and f"{label}: "
        self._count = self._released_at = 0

    def fields(self, message: Field) -> Iterator[Field]:
        at, end = message.start, message.stop
        while at < end:
            self._count += 1
            if self._count > self._most:
                raise FormatError(f"{self._label}it is past the limit of {self._most:,} fields of protobuf")
            if abs(at - self._released_at) > RESIDENT_BYTES:
                self.data.release()
                self._released_at = at
            tag, start = self.varint(at, end)
            number, encoding = tag >> 3, tag & 7
            if number == 0 or not (encoding in (VARINT, DELIMITED) or encoding in _FIXED_BYTES):
                raise self.damaged(f"no protobuf field starts at byte {at:,}")
            if encoding == DELIMITED:
                size, start = self.varint(start, end)
                stop = start + size
            else:
                stop = self.varint(start, end)[1] if encoding == VARINT else start + _FIXED_BYTES[encoding]
            if stop > end:
                raise self.damaged(f"a field ends at byte {stop:,}, past the end at {end:,}")
            yield Field(number, encoding, at, start, stop)
            at = stop

    def varint(self, at: int, end: int) -> tuple[int, int]:
        """The number that starts at `at`, and where it stops."""
        value = shift = 0
        while at < end and shift < 70:
            byte = self.data[at]
            at += 1
            value |= (byte & 0x7F) << shift
            if byte < 0x80:
                return value, at
            shift += 7
        raise self.damaged(f"a number is cut off at byte {at:,}")

    def value(self, field: Field) -> memoryview:
        return memoryview(self.data)[field.start : field.stop]

    def damaged(self, reason: str) -> FormatError:
        return FormatError(f"{self._label}damaged, truncated or not {self._kind}: {reason}")


def heading(number: int, size: int) -> bytes:
    """What comes before the `size` bytes of a delimited field."""
    encoded = bytearray()
    for value in (number << 3 | DELIMITED, size):
        while value > 0x7F:
            encoded.append(value & 0x7F | 0x80)
            value >>= 7
        encoded.append(value)
    return bytes(encoded)
