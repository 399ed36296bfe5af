"""Reading .caffemodel and .binaryproto files. Packed floats are used where they lie in the file."""

from __future__ import annotations

import itertools
import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from timlpy._formats import limits
from timlpy._formats.caffe.schema import binary_class
from timlpy._formats.protobuf import DELIMITED, Field, Walker
from timlpy._support.extras import require
from timlpy._support.mapped import MappedFile, Spool
from timlpy.errors import FormatError

_LAYER_FIELDS = {100: (1, 7), 2: (4, 6)}  # the net's field for a layer, new and V1: its name and its blobs
_V1_LAYER, _V0_LAYER = 2, 1
_VALUE_FIELDS: dict[int, np.dtype[Any]] = {5: np.dtype("<f4"), 8: np.dtype("<f8")}
_SHAPE_FIELDS = (1, 2, 3, 4, 7)
_MOST_PACKED_FIELDS = 16  # a blob with more has a field for each value
_MAX_NAME_BYTES = 1024
_MAX_SHAPE_BYTES = 256
_MAX_BYTES_A_VALUE = 18  # an unpacked double and its gradient


class BlobFile:
    """A binary Caffe file. `kind` says in errors what was expected; `spool` holds converted blobs."""

    def __init__(self, path: str, kind: str, spool: Spool) -> None:
        self.path, self._kind, self._spool = path, kind, spool
        self._walker = Walker(MappedFile.at(path), kind, limits.MAX_WEIGHT_RECORDS, path)
        self.whole = self._walker.whole

    def layers(self) -> dict[str, list[Field]]:
        """Where the blobs of each layer that has any lie."""
        walker = self._walker
        if walker.data[:4] == b"\x89HDF":
            raise FormatError(
                f"{self.path}: this is an HDF5 snapshot; expected {self._kind} in protobuf form"
            )
        found: dict[str, list[Field]] = {}
        for layer in walker.fields(self.whole):
            if layer.number not in _LAYER_FIELDS or layer.encoding != DELIMITED:
                continue
            name_field, blob_field = _LAYER_FIELDS[layer.number]
            name, blobs = "", []
            for field in (field for field in walker.fields(layer) if field.encoding == DELIMITED):
                if field.number == name_field and field.size <= _MAX_NAME_BYTES:
                    name = str(walker.value(field), errors="replace")
                elif field.number == blob_field:
                    blobs.append(field)
                elif (layer.number, field.number) == (_V1_LAYER, _V0_LAYER):
                    raise FormatError(
                        f"{self.path}: these weights are in Caffe's V0 form; expected V1 or later, "
                        "which Caffe's upgrade_net_proto_binary writes"
                    )
            if blobs:
                found[name] = blobs
        return found

    @staticmethod
    def could_hold(blob: Field, shape: tuple[int, ...]) -> bool:
        """False for a blob too long for this shape, which then need not be read."""
        return blob.size <= _MAX_BYTES_A_VALUE * math.prod(shape) + 2**20

    def blob(self, blob: Field) -> NDArray[np.float32]:
        """A blob's values in its own shape, or flat if it states none."""
        walker = Walker(self._walker.data, self._kind, _MOST_PACKED_FIELDS + 1, self.path)
        fields = list(itertools.islice(walker.fields(blob), _MOST_PACKED_FIELDS + 1))
        data = [field for field in fields if field.number in _VALUE_FIELDS]
        values: NDArray[Any]
        with np.errstate(over="ignore", invalid="ignore"):
            if len(fields) <= _MOST_PACKED_FIELDS and len(data) == 1 and _is_whole(data[0]):
                sizes = (walker.data[f.tag : f.stop] for f in fields if f.number in _SHAPE_FIELDS)
                message = self._decode("Blob", b"".join(sizes))
                values = np.frombuffer(walker.value(data[0]), _VALUE_FIELDS[data[0].number])
                values = self._spool.converted(values, np.float32)
            else:  # some writers don't pack, or pack in parts
                message = self._decode("Blob", bytes(walker.value(blob)))
                numbers = message.double_data or message.data
                values = self._spool.copy(np.fromiter(numbers, np.float32, len(numbers)), np.float32)
        walker.data.release()
        shape = self._shape(message)
        if shape is not None and values.size != math.prod(shape):
            raise walker.damaged(f"a blob of shape {shape} holds {values.size:,} values")
        return values.reshape(values.shape if shape is None else shape)

    def _shape(self, blob: Any) -> tuple[int, ...] | None:
        if any(blob.HasField(name) for name in ("num", "channels", "height", "width")):
            shape = (blob.num, blob.channels, blob.height, blob.width)
        elif not blob.HasField("shape"):
            return None
        elif len(blob.shape) > _MAX_SHAPE_BYTES:
            raise self._walker.damaged("a blob has too many dimensions")
        else:
            shape = tuple(self._decode("Shape", blob.shape).dim)
        if len(shape) > 8 or min(shape, default=1) < 1:
            raise self._walker.damaged(f"a blob has the shape {shape}")
        return shape

    def _decode(self, message: str, data: bytes) -> Any:
        try:
            return binary_class(message).FromString(data)
        except require("google.protobuf.message", "caffe").DecodeError:
            raise self._walker.damaged("protobuf can't decode a blob") from None


def _is_whole(data: Field) -> bool:
    return data.size % _VALUE_FIELDS[data.number].itemsize == 0
