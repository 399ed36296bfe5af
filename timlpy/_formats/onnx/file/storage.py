"""A model's file and its tensors, with an allowance for what may be computed from them."""

from __future__ import annotations

import functools
import math
import os
from pathlib import PurePath
from typing import Any

import numpy as np
import onnx
from google.protobuf.message import DecodeError

from timlpy._formats.importing.allowance import MAX_RANK, Allowance, Array, Unsupported
from timlpy._formats.onnx.file.wire import Skeleton, count_varints, low_halves
from timlpy._numbers.formats import INT4, Format
from timlpy._support.mapped import MappedFile, Spool, in_pieces
from timlpy.errors import FormatError

_FLOATS = ("FLOAT", "DOUBLE", "FLOAT16")
_INTEGERS = ("BOOL", "INT8", "INT16", "INT32", "INT64", "UINT8", "UINT16", "UINT32", "UINT64")
DTYPES: dict[int, np.dtype[Any]] = {
    code: onnx.helper.tensor_dtype_to_np_dtype(code)
    for code in map(onnx.TensorProto.DataType.Value, _FLOATS + _INTEGERS)
}
_BFLOAT16 = onnx.TensorProto.BFLOAT16
DTYPES[_BFLOAT16] = np.dtype(np.float32)  # NumPy has no such type, so it is widened as it is read
# So are these, which only constants may have. Their dtypes remember the range.
_NIBBLES: dict[int, np.dtype[Any]] = {
    onnx.TensorProto.INT4: np.dtype(np.int8, metadata={"element": INT4}),
    onnx.TensorProto.UINT4: np.dtype(np.uint8, metadata={"element": Format("uint4", 4, 0, 15)}),
}


def element_of(dtype: np.dtype[Any]) -> Format:
    """The format that the file has for integers of this type."""
    limits = np.iinfo(dtype)
    whole = Format(dtype.name, limits.bits, limits.min, limits.max)
    return dtype.metadata["element"] if dtype.metadata else whole


def dtype_of(code: int) -> np.dtype[Any]:
    if code not in DTYPES:
        known = code in onnx.TensorProto.DataType.values()
        name = onnx.TensorProto.DataType.Name(code) if known else code
        raise Unsupported(f"element type {name}; expected float32, float64, float16, bfloat16 or integers")
    return DTYPES[code]


class Storage(Allowance):
    """The parsed model."""

    def __init__(self, path: str, spool: Spool) -> None:
        data = MappedFile.at(path)
        super().__init__(len(data), spool)
        self._skeleton = Skeleton(data)
        try:
            self.model = onnx.ModelProto.FromString(self._skeleton.content)
        except (DecodeError, UnicodeDecodeError) as error:
            raise FormatError(f"the file is damaged or not an ONNX model ({error})") from None
        self._folder = os.path.realpath(os.path.dirname(path))
        self._real_folder = os.path.dirname(os.path.realpath(path))
        self._files: dict[tuple[int, int], MappedFile] = {}

    def tensor(self, tensor: onnx.TensorProto) -> Array:
        dtype = _NIBBLES[tensor.data_type] if tensor.data_type in _NIBBLES else dtype_of(tensor.data_type)
        shape = tuple(tensor.dims)
        what = f"tensor {tensor.name!r}"
        if len(shape) > MAX_RANK or any(size < 0 for size in shape):
            raise FormatError(
                f"{what} has shape {shape[:20]}; expected up to {MAX_RANK} sizes, none negative"
            )
        count = math.prod(shape)
        if count == 0:
            self.spend(shape)
            return np.zeros(shape, dtype)
        if tensor.data_type in _NIBBLES:
            self.spend(shape, 1)
            packed = self._values(tensor, np.dtype(np.int8), INT4.nbytes(count), what)
            mask = np.int8(-1 if dtype.kind == "i" else 15)
            values = self.spool.keep(
                lambda: (INT4.unpack(piece) & mask for piece in in_pieces(packed)), 2 * len(packed), np.int8
            )
            return values[:count].view(dtype).reshape(shape)
        is_bfloat16 = tensor.data_type == _BFLOAT16
        values = self._values(tensor, np.dtype(np.uint16) if is_bfloat16 else dtype, count, what)
        if is_bfloat16:
            values = self.by_pieces(lambda bits: bits.astype(np.uint32) << 16, np.uint32, values).view(dtype)
        return values.reshape(shape)

    def _values(self, tensor: onnx.TensorProto, dtype: np.dtype[Any], count: int, what: str) -> Array:
        """A tensor's values as the file stores them, flat, and where possible in the file's own pages."""

        def require(found: int, needed: int, unit: str) -> None:
            if found != needed:
                raise FormatError(
                    f"{what} holds {found:,} {unit}; its shape {tuple(tensor.dims)} needs {needed:,}"
                )

        raw: bytes | memoryview
        if tensor.data_location == onnx.TensorProto.EXTERNAL:
            raw = self._external(tensor, count * dtype.itemsize, what)
        elif in_file := self._skeleton.values_of(tensor):
            raw, are_varints = in_file
            if are_varints:
                require(count_varints(raw), count, "values")
                return self.spool.keep(functools.partial(low_halves, raw), count, np.uint16).view(dtype)
        elif tensor.HasField("raw_data"):
            raw = tensor.raw_data
        else:
            listed = getattr(tensor, onnx.helper.tensor_dtype_to_field(tensor.data_type))
            require(len(listed), count, "values")
            if dtype == np.float16:
                return np.array(listed).astype(np.uint16).view(dtype)
            return np.array(listed, None if dtype.itemsize < 8 else dtype).astype(dtype)
        require(len(raw), count * dtype.itemsize, "bytes")
        return np.frombuffer(raw, dtype.newbyteorder("<"))

    def _external(self, tensor: onnx.TensorProto, needed: int, what: str) -> memoryview:
        entries = {entry.key: entry.value for entry in tensor.external_data}
        location = entries.get("location", "")
        what = f"the external data of {what}, {location!r},"
        try:
            data = self._sibling(location, what)
        except OSError as error:
            raise FormatError(f"{what} can't be read: {error.strerror}") from None
        try:
            offset, length = int(entries.get("offset") or 0), int(entries.get("length") or needed)
        except ValueError:
            raise FormatError(f"{what} has an offset or a length that is not a number") from None
        if offset < 0 or length < 0 or offset + length > len(data):
            raise FormatError(f"{what} has {len(data):,} bytes; expected {length:,} at offset {offset:,}")
        return memoryview(data)[offset : offset + length]

    def _sibling(self, location: object, what: str) -> MappedFile:
        if not isinstance(location, str) or "\0" in location or len(location) > 1024:
            raise FormatError(f"{what} is not the name of a file")
        path = os.path.realpath(os.path.join(self._folder, location))  # follows symbolic links
        # In a cache, the model and its data are links into one other folder.
        is_cached = os.path.dirname(path) == self._real_folder and os.pardir not in PurePath(location).parts
        if os.path.isabs(location) or not (is_cached or path.startswith(os.path.join(self._folder, ""))):
            raise FormatError(f"{what} is outside the model's folder; expected a relative path within it")
        status = os.stat(path)
        if not os.path.isfile(path) or status.st_size == 0:
            raise FormatError(f"{what} is empty or not a regular file")
        identity = status.st_dev, status.st_ino
        if identity not in self._files:
            self._files[identity] = MappedFile.at(path)
            self._stored += status.st_size
        return self._files[identity]
