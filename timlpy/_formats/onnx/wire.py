"""A look at a file's framing before protobuf builds it in memory.

Two bytes of file can become hundreds once parsed, and a truncated file fails only at its end. Skipping from
field to field finds both at once, and touches no weights.
"""

from __future__ import annotations

import functools
import mmap
from typing import Any

import onnx

from timlpy._formats.limits import MAX_NESTING
from timlpy.errors import FormatError

MAX_NODES = 10_000
MAX_FIELDS = 400_000
MAX_PACKED_INTEGER_BYTES = 2**22  # each may become eight

_VARINT, _DELIMITED = 0, 2
_FIXED_WIDTHS = {1: 8, 5: 4}
_MESSAGES_PER_GRAPH = 3  # graph, node, attribute
_DAMAGED = "the file is truncated, damaged or not an ONNX model"


@functools.cache
def _contents(message: Any) -> tuple[dict[int, Any], frozenset[int]]:
    """A message type's nested types by field number, and the numbers of its integer fields."""
    nested = {field.number: field.message_type for field in message.fields if field.message_type}
    integers = frozenset(
        field.number
        for field in message.fields
        if field.type in (field.TYPE_INT32, field.TYPE_INT64, field.TYPE_UINT64)
    )
    return nested, integers


class _Scan:
    def __init__(self, data: mmap.mmap) -> None:
        self.data = data
        self.fields = self.nodes = self.packed = 0

    def varint(self, at: int, end: int) -> tuple[int, int]:
        value = shift = 0
        while at < end and shift < 70:
            byte = self.data[at]
            at += 1
            value |= (byte & 0x7F) << shift
            if byte < 0x80:
                return value, at
            shift += 7
        raise FormatError(f"{_DAMAGED}: a number is cut off at byte {at:,}")

    def message(self, kind: Any, at: int, end: int, depth: int) -> None:
        if depth > MAX_NESTING * _MESSAGES_PER_GRAPH:
            raise FormatError(f"graphs or types are nested too deeply; the limit is {MAX_NESTING} levels")
        self.nodes += kind is onnx.NodeProto.DESCRIPTOR
        if self.nodes > MAX_NODES:
            raise FormatError(f"the model has more nodes than the limit of {MAX_NODES:,}")
        nested, integers = _contents(kind)
        while at < end:
            self.fields += 1
            if self.fields > MAX_FIELDS:
                raise FormatError(f"the model has more protobuf fields than the limit of {MAX_FIELDS:,}")
            tag, at = self.varint(at, end)
            number, encoding = tag >> 3, tag & 7
            if number == 0 or encoding not in (_VARINT, _DELIMITED, *_FIXED_WIDTHS):
                raise FormatError(f"{_DAMAGED}: there is no protobuf field at byte {at - 1:,}")
            if encoding == _VARINT:
                at = self.varint(at, end)[1]
                continue
            size, at = self.varint(at, end) if encoding == _DELIMITED else (_FIXED_WIDTHS[encoding], at)
            if size > end - at:
                raise FormatError(f"{_DAMAGED}: a field claims {size:,} bytes, but {end - at:,} are left")
            if encoding == _DELIMITED and number in nested:
                self.message(nested[number], at, at + size, depth + 1)
            elif number in integers:
                self.packed += size
            at += size


def check_framing(data: mmap.mmap) -> None:
    """Raise FormatError unless `data` is framed as an ONNX model that is within the limits."""
    scan = _Scan(data)
    scan.message(onnx.ModelProto.DESCRIPTOR, 0, len(data), 0)
    if scan.packed > MAX_PACKED_INTEGER_BYTES:
        raise FormatError(
            f"lists of integers take {scan.packed:,} bytes; the limit is {MAX_PACKED_INTEGER_BYTES:,} "
            "(store large tensors as raw_data)"
        )
