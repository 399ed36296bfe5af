"""Reading .caffemodel and .binaryproto files.

Protobuf decodes one blob at a time. To find them, we step over the lengths that frame the file's fields:
so a truncated file is refused unread, and loading never holds more than one layer's weights twice.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator
from typing import Any, BinaryIO, NamedTuple

import numpy as np
from numpy.typing import NDArray

from timlpy._formats import limits
from timlpy._formats.caffe.schema import binary_class
from timlpy._support.extras import require
from timlpy.errors import FormatError

_LAYER_FIELDS = {100: (1, 7), 2: (4, 6)}  # the net's field for a layer, new and V1: its name and its blobs
_V1_LAYER, _V0_LAYER = 2, 1
_VARINT, _DELIMITED, _FIXED_BYTES = 0, 2, {1: 8, 5: 4}
_MAX_NAME_BYTES = 1024
_MAX_SHAPE_BYTES = 256
_MAX_BYTES_A_VALUE = 18  # an unpacked double and its gradient


class Span(NamedTuple):
    """A stretch of a file."""

    start: int
    stop: int


class BlobFile:
    """An open binary Caffe file. `kind` says in errors what it was expected to be."""

    def __init__(self, file: BinaryIO, path: str, kind: str) -> None:
        self._file, self.path, self._kind = file, path, kind
        self._records = itertools.count(1)
        self.whole = Span(0, file.seek(0, 2))

    def layers(self) -> dict[str, list[Span]]:
        """Where the blobs of each layer that has any lie."""
        if self._bytes(Span(0, min(4, self.whole.stop))) == b"\x89HDF":
            raise FormatError(
                f"{self.path}: this is an HDF5 snapshot; expected {self._kind} in protobuf form"
            )
        found: dict[str, list[Span]] = {}
        for field, layer in self._fields(self.whole):
            if field not in _LAYER_FIELDS:
                continue
            name_field, blob_field = _LAYER_FIELDS[field]
            name, blobs = "", []
            for number, span in self._fields(layer):
                if number == name_field and span.stop - span.start <= _MAX_NAME_BYTES:
                    name = self._bytes(span).decode(errors="replace")
                elif number == blob_field:
                    blobs.append(span)
                elif (field, number) == (_V1_LAYER, _V0_LAYER):
                    raise FormatError(
                        f"{self.path}: these weights are in Caffe's V0 form; expected V1 or later, "
                        "which Caffe's upgrade_net_proto_binary writes"
                    )
            if blobs:
                found[name] = blobs
        return found

    @staticmethod
    def could_hold(span: Span, shape: tuple[int, ...]) -> bool:
        """False for a blob too long for this shape, which then need not be read."""
        return span.stop - span.start <= _MAX_BYTES_A_VALUE * math.prod(shape) + 2**20

    def blob(self, span: Span) -> NDArray[np.float32]:
        """A blob's values in its own shape, or flat if it states none."""
        for _ in self._fields(span, most=16):  # a sound frame first, as the rest reads all of it
            pass
        packed = self._decode("PackedBlob", self._bytes(span))
        shape = self._shape(packed)
        raw, dtype = (packed.double_data, "<f8") if packed.HasField("double_data") else (packed.data, "<f4")
        del packed
        values: NDArray[Any] = np.frombuffer(raw, dtype, len(raw) // np.dtype(dtype).itemsize)
        if shape is None or values.size != math.prod(shape):  # some writers don't pack, or pack in parts
            loose = self._decode("Blob", self._bytes(span))
            numbers = loose.double_data or loose.data
            if shape is not None and len(numbers) != math.prod(shape):
                raise self._damaged(f"a blob of shape {shape} holds {len(numbers):,} values")
            values = np.fromiter(numbers, np.float64, len(numbers))
        with np.errstate(over="ignore", invalid="ignore"):
            return values.astype(np.float32, copy=False).reshape(values.shape if shape is None else shape)

    def _shape(self, blob: Any) -> tuple[int, ...] | None:
        if any(blob.HasField(name) for name in ("num", "channels", "height", "width")):
            shape = (blob.num, blob.channels, blob.height, blob.width)
        elif not blob.HasField("shape"):
            return None
        elif len(blob.shape) > _MAX_SHAPE_BYTES:
            raise self._damaged("a blob has too many dimensions")
        else:
            shape = tuple(self._decode("Shape", blob.shape).dim)
        if len(shape) > 8 or min(shape, default=1) < 1:
            raise self._damaged(f"a blob has the shape {shape}")
        return shape

    def _decode(self, message: str, data: bytes) -> Any:
        try:
            return binary_class(message).FromString(data)
        except require("google.protobuf.message", "caffe").DecodeError:
            raise self._damaged("protobuf can't decode a blob") from None

    def _bytes(self, span: Span) -> bytes:
        self._file.seek(span.start)
        return self._file.read(span.stop - span.start)

    def _fields(self, span: Span, most: int | None = None) -> Iterator[tuple[int, Span]]:
        """The number and the place of each length-delimited field of the message in `span`."""
        position = span.start
        for _ in itertools.count() if most is None else range(most):
            if position == span.stop:
                return
            if most is None and next(self._records) > limits.MAX_WEIGHT_RECORDS:
                raise FormatError(
                    f"{self.path}: it is past the limit of {limits.MAX_WEIGHT_RECORDS:,} fields"
                )
            tag, start = self._varint(position)
            number, wire_type = divmod(tag, 8)
            if number == 0 or wire_type not in (_VARINT, _DELIMITED, *_FIXED_BYTES):
                raise self._damaged(f"no protobuf field starts at byte {position:,}")
            if wire_type in _FIXED_BYTES:
                position = start + _FIXED_BYTES[wire_type]
            else:
                length, start = self._varint(start)
                position = start + (length if wire_type == _DELIMITED else 0)
            if position > span.stop:
                raise self._damaged(f"a field ends at byte {position:,}, past the end at {span.stop:,}")
            if wire_type == _DELIMITED:
                yield number, Span(start, position)

    def _varint(self, position: int) -> tuple[int, int]:
        self._file.seek(position)
        value = 0
        for index, byte in enumerate(self._file.read(10)):
            value |= (byte & 0x7F) << 7 * index
            if byte < 0x80:
                return value, position + index + 1
        raise self._damaged(f"the number at byte {position:,} has no end")

    def _damaged(self, reason: str) -> FormatError:
        return FormatError(f"{self.path}: damaged, truncated or not {self._kind}: {reason}")
