"""A model's file and its tensors, with an allowance for what may be computed from them."""

from __future__ import annotations

import math
import mmap
import os
from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx
from google.protobuf.message import DecodeError
from numpy.typing import NDArray

from timlpy._formats.onnx.wire import check_framing
from timlpy.errors import FormatError

MAX_RANK = 8
BASE_ALLOWANCE = 48 * 2**20
ALLOWANCE_PER_STORED_BYTE = 4
MAX_OPERANDS = 20_000  # converting takes time by these

Array = NDArray[Any]

_FLOATS = ("FLOAT", "DOUBLE", "FLOAT16")
_INTEGERS = ("BOOL", "INT8", "INT16", "INT32", "INT64", "UINT8", "UINT16", "UINT32", "UINT64")
DTYPES: dict[int, np.dtype[Any]] = {
    code: onnx.helper.tensor_dtype_to_np_dtype(code)
    for code in map(onnx.TensorProto.DataType.Value, _FLOATS + _INTEGERS)
}


class Unsupported(Exception):
    """One node can't be imported. The reader collects these, and reports them together."""


def dtype_of(code: int) -> np.dtype[Any]:
    if code not in DTYPES:
        known = code in onnx.TensorProto.DataType.values()
        name = onnx.TensorProto.DataType.Name(code) if known else code
        raise Unsupported(f"element type {name}; expected float32, float64, float16 or integers")
    return DTYPES[code]


def _mapped(path: str) -> mmap.mmap:
    with open(path, "rb") as file:
        return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)


class Storage:
    """The parsed model. A small file can ask for huge constants, so whoever makes one calls `spend` first."""

    def __init__(self, path: str) -> None:
        self.model = onnx.ModelProto()
        with _mapped(path) as data:
            check_framing(data)
            self._stored = len(data)
            try:
                with memoryview(data) as content:
                    self.model.ParseFromString(content)
            except (DecodeError, UnicodeDecodeError) as error:
                raise FormatError(f"the file is damaged or not an ONNX model ({error})") from None
        self.spent = self._operands = 0
        self._folder = os.path.realpath(os.path.dirname(path))
        self._files: dict[tuple[int, int], mmap.mmap] = {}

    def spend(self, shape: Sequence[int], itemsize: int = 4) -> None:
        check_rank(shape)
        self.spent += itemsize * math.prod(max(int(size), 1) for size in shape)
        allowance = BASE_ALLOWANCE + ALLOWANCE_PER_STORED_BYTE * self._stored
        if self.spent > allowance:
            raise FormatError(
                f"its constants come to {self.spent:,} bytes with one of shape {tuple(shape)}; "
                f"the limit for a model stored in {self._stored:,} bytes is {allowance:,}"
            )

    def count_operands(self, count: int) -> None:
        """Count tensors that depend on the model's input, each time that one is read, scaled or split off."""
        self._operands += count
        if self._operands > MAX_OPERANDS:
            raise FormatError(f"its nodes have more operands than the limit of {MAX_OPERANDS:,}")

    def tensor(self, tensor: onnx.TensorProto) -> Array:
        dtype, shape = dtype_of(tensor.data_type), tuple(tensor.dims)
        what = f"tensor {tensor.name!r}"
        if len(shape) > MAX_RANK or any(size < 0 for size in shape):
            raise FormatError(
                f"{what} has shape {shape[:20]}; expected up to {MAX_RANK} sizes, none negative"
            )
        count = math.prod(shape)
        if count == 0:
            self.spend(shape)
            return np.zeros(shape, dtype)
        raw: bytes | memoryview
        if tensor.data_location == onnx.TensorProto.EXTERNAL:
            raw = self._external(tensor, count * dtype.itemsize, what)
        elif tensor.HasField("raw_data"):
            raw = tensor.raw_data
        else:
            found = len(getattr(tensor, onnx.helper.tensor_dtype_to_field(tensor.data_type)))
            if found != count:
                raise FormatError(f"{what} holds {found:,} values; its shape {shape} needs {count:,}")
            return onnx.numpy_helper.to_array(tensor)
        if len(raw) != count * dtype.itemsize:
            raise FormatError(
                f"{what} holds {len(raw):,} bytes; its shape {shape} needs {count * dtype.itemsize:,}"
            )
        return np.frombuffer(raw, dtype.newbyteorder("<")).reshape(shape)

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

    def _sibling(self, location: object, what: str) -> mmap.mmap:
        if not isinstance(location, str) or "\0" in location or len(location) > 1024:
            raise FormatError(f"{what} is not the name of a file")
        path = os.path.realpath(os.path.join(self._folder, location))  # follows symbolic links
        if os.path.isabs(location) or not path.startswith(os.path.join(self._folder, "")):
            raise FormatError(f"{what} is outside the model's folder; expected a relative path within it")
        status = os.stat(path)
        if not os.path.isfile(path) or status.st_size == 0:
            raise FormatError(f"{what} is empty or not a regular file")
        identity = status.st_dev, status.st_ino
        if identity not in self._files:
            self._files[identity] = _mapped(path)
            self._stored += status.st_size
        return self._files[identity]


def check_rank(shape: Sequence[int]) -> None:
    if len(shape) > MAX_RANK:
        raise Unsupported(f"a tensor of {len(shape)} axes; the limit is {MAX_RANK}")
