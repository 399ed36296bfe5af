"""A model's bytes without its weights, so that protobuf builds little in memory.

Two bytes of file can become hundreds once parsed, so the walk also holds the file to the limits.
"""

from __future__ import annotations

import functools
from collections.abc import Iterator
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray

from timlpy._formats.limits import MAX_NESTING
from timlpy._formats.protobuf import DELIMITED, VARINT, Field, Walker, heading
from timlpy._support.mapped import MappedFile, in_pieces
from timlpy.errors import FormatError

MAX_NODES = 10_000
MAX_FIELDS = 400_000
MAX_PACKED_INTEGER_BYTES = 2**22  # each may become eight

_MESSAGES_PER_GRAPH = 3  # graph, node, attribute
_TENSOR = onnx.TensorProto
_DATA_FIELDS = (
    _TENSOR.RAW_DATA_FIELD_NUMBER,
    _TENSOR.FLOAT_DATA_FIELD_NUMBER,
    _TENSOR.DOUBLE_DATA_FIELD_NUMBER,
    _TENSOR.INT32_DATA_FIELD_NUMBER,
)
_LIST_FIELDS: dict[int, int] = {  # by element type: the packed list that can be read where it lies
    _TENSOR.FLOAT: _TENSOR.FLOAT_DATA_FIELD_NUMBER,
    _TENSOR.DOUBLE: _TENSOR.DOUBLE_DATA_FIELD_NUMBER,
    _TENSOR.FLOAT16: _TENSOR.INT32_DATA_FIELD_NUMBER,
    _TENSOR.BFLOAT16: _TENSOR.INT32_DATA_FIELD_NUMBER,
}
_VARINT_BYTES_AT_ONCE = 2**16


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


class Skeleton:
    """`content` is the model. In it, a tensor's doc_string is empty, or the key of its values in the file."""

    def __init__(self, data: MappedFile) -> None:
        self._walker = Walker(data, "an ONNX model", MAX_FIELDS)
        self._nodes = self._packed = 0
        self._values: dict[str, Field] = {}
        self.content = b"".join(self._message(onnx.ModelProto.DESCRIPTOR, self._walker.whole, 0))
        data.release()

    def values_of(self, tensor: onnx.TensorProto) -> tuple[memoryview, bool] | None:
        """The bytes that were left out of a tensor, if any, and whether they are varints."""
        field = self._values.get(tensor.doc_string)
        if field is None:
            return None
        return self._walker.value(field), field.number == _TENSOR.INT32_DATA_FIELD_NUMBER

    def _message(self, kind: Any, message: Field, depth: int) -> list[bytes | memoryview]:
        if depth > MAX_NESTING * _MESSAGES_PER_GRAPH:
            raise FormatError(f"graphs or types are nested too deeply; the limit is {MAX_NESTING} levels")
        self._nodes += kind is onnx.NodeProto.DESCRIPTOR
        if self._nodes > MAX_NODES:
            raise FormatError(f"the model has more nodes than the limit of {MAX_NODES:,}")
        if not message.size:
            return []
        nested, integers = _contents(kind)
        fields = self._walker.fields(message)
        left_out, key = None, None
        if kind is _TENSOR.DESCRIPTOR:
            listed = list(fields)
            fields, left_out = iter(listed), self._data_field(listed)
            key = b"%d" % left_out.tag if left_out else b""
        data, kept_from = memoryview(self._walker.data), message.start
        parts: list[bytes | memoryview] = []
        for field in fields:
            if field is left_out:
                self._values[str(field.tag)] = field
                parts.append(data[kept_from : field.tag])
                kept_from = field.stop
            elif field.encoding == DELIMITED and field.number in nested:
                inner = self._message(nested[field.number], field, depth + 1)
                if len(inner) > 1:
                    start = heading(field.number, sum(map(len, inner)))
                    parts += [data[kept_from : field.tag], start, *inner]
                    kept_from = field.stop
            elif field.encoding != VARINT and field.number in integers:
                self._count_integers(field.size)
        parts.append(data[kept_from : message.stop])
        if key is not None:  # the last of two strings counts
            parts.append(heading(_TENSOR.DOC_STRING_FIELD_NUMBER, len(key)) + key)
        if left_out:  # copied now, while these pages are resident anyway
            parts = [bytes(part) for part in parts]
        return parts

    def _data_field(self, fields: list[Field]) -> Field | None:
        """The one field that holds all of a tensor's values, if NumPy can read it."""
        data = [field for field in fields if field.number in _DATA_FIELDS]
        if len(data) != 1 or data[0].encoding != DELIMITED:
            return None
        element = 0
        for field in fields:
            if field.number == _TENSOR.DATA_TYPE_FIELD_NUMBER and field.encoding == VARINT:
                element = self._walker.varint(field.start, field.stop)[0]
        readable = (_TENSOR.RAW_DATA_FIELD_NUMBER, _LIST_FIELDS.get(element))
        return data[0] if data[0].number in readable else None

    def _count_integers(self, size: int) -> None:
        self._packed += size
        if self._packed > MAX_PACKED_INTEGER_BYTES:
            raise FormatError(
                f"lists of integers take {self._packed:,} bytes; the limit is {MAX_PACKED_INTEGER_BYTES:,} "
                "(store large tensors as raw_data)"
            )


def count_varints(data: memoryview) -> int:
    return sum(int(np.count_nonzero(piece < 0x80)) for piece in in_pieces(np.frombuffer(data, np.uint8)))


def low_halves(data: memoryview) -> Iterator[NDArray[np.uint16]]:
    """The low 16 bits of each packed varint, in pieces."""
    head = np.empty(0, np.uint8)  # of the number that the last piece ended in
    for piece in in_pieces(np.frombuffer(data, np.uint8)):
        for start in range(0, len(piece), _VARINT_BYTES_AT_ONCE):
            run = np.concatenate([head, piece[start : start + _VARINT_BYTES_AT_ONCE]])
            bounds = np.concatenate([[0], np.flatnonzero(run < 0x80) + 1])
            values = np.zeros(len(bounds) - 1, np.uint16)
            for byte in range(3):
                at = bounds[:-1] + byte
                bits = (run.take(at, mode="clip") & 0x7F).astype(np.uint16) << np.uint16(7 * byte)
                values |= bits * (at < bounds[1:])
            head = run[bounds[-1] :][:3]
            yield values
