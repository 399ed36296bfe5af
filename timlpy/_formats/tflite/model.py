"""A file's tensors and operators. Nothing in a flatbuffer is checked until it is read, so it is read here."""

from __future__ import annotations

import contextlib
import math
import struct
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import tflite

from timlpy._formats.graph import Shape
from timlpy._formats.limits import MAX_DESCRIPTION_BYTES
from timlpy._formats.tensors.allowance import MAX_RANK, Allowance, Array, Unsupported
from timlpy._formats.tflite import schema
from timlpy._formats.tflite.sparse import densified
from timlpy._layers.integers import Quantization
from timlpy._support.mapped import MappedFile, Spool, in_pieces
from timlpy.errors import FormatError

MAX_OPERATORS = 10_000
MAX_TENSORS_LISTED = 40_000  # as the inputs and outputs of operators
_LONGEST_NAME = 1024
_EMPTY_TABLE = struct.pack("<HHi", 4, 4, 4)  # at offset 4, with every field at its default
_DTYPES = {
    name: np.dtype(name.lower()).newbyteorder("<")
    for name in (
        "FLOAT16",
        "FLOAT32",
        "FLOAT64",
        "INT8",
        "INT16",
        "INT32",
        "INT64",
        "UINT8",
        "UINT32",
        "BOOL",
    )
}


class _Bytes(MappedFile):
    """Only strings are sliced out of it, and many tensors could share one as long as the file."""

    def __getitem__(self, span: Any) -> Any:
        return super().__getitem__(slice(span.start, min(span.stop, span.start + _LONGEST_NAME)))


class Tensor(NamedTuple):
    """Its real values are `scales * (stored - zero_points)`, which vary along `axis` if there are several."""

    name: str
    type: str
    shape: Shape
    is_open: tuple[bool, ...]  # for each axis
    scales: Array
    zero_points: Array
    axis: int

    @property
    def is_float(self) -> bool:
        return self.type.startswith("FLOAT")

    @property
    def quantization(self) -> Quantization | None:
        """That of an 8-bit tensor with one scale. A uint8 is an int8 with 128 added."""
        if self.type not in ("INT8", "UINT8") or len(self.scales) != 1:
            return None
        scale, zero_point = float(self.scales[0]), int(self.zero_points[0]) - 128 * (self.type == "UINT8")
        if not (np.finfo(np.float32).tiny <= scale < math.inf and -128 <= zero_point <= 127):
            raise Unsupported(
                f"the scale {scale:g} with the zero point {self.zero_points[0]}, for {self.type}"
            )
        return Quantization(scale, zero_point)

    def spread(self, numbers: Array) -> Array:
        """Its scales or zero points, in a shape that broadcasts over its values."""
        axis = self.axis if len(self.shape) > 1 else 0  # old converters gave a bias the axis of its weights
        if len(numbers) == 1:
            return numbers.reshape(())
        if not 0 <= axis < len(self.shape) or self.shape[axis] != len(numbers):
            raise Unsupported(f"{len(numbers)} scales for axis {axis} of a tensor of shape {self.shape}")
        return numbers.reshape(-1, *[1] * (len(self.shape) - axis - 1))


class Operator(NamedTuple):
    """An input of -1 is left out."""

    kind: str
    inputs: list[int]
    outputs: list[int]
    table: Any


@contextlib.contextmanager
def sound() -> Iterator[None]:
    """Inside this, the file's tables are read, and an offset may lead anywhere."""
    try:
        yield
    except FormatError:
        raise
    except (struct.error, TypeError, ValueError, OverflowError, AttributeError):
        raise FormatError("the file is damaged or cut short: it refers to data outside itself") from None


def vector(table: Any, field: str) -> Array:
    """A table's vector, in the file's own pages."""
    with sound():
        values = getattr(table, field + "AsNumpy")()
    return values if isinstance(values, np.ndarray) else np.zeros(0, np.uint8)


class Model(Allowance):
    """The first subgraph, which is the one that a runtime invokes."""

    def __init__(self, path: str, spool: Spool) -> None:
        self._data = data = _Bytes.at(path)
        super().__init__(len(data), spool)
        if data[4:8] != schema.IDENTIFIER:
            raise FormatError(f"the file is not a TFLite model, which has {schema.IDENTIFIER!r} at byte 4")
        self._tensors: dict[int, Tensor] = {}
        self._listed = 0
        with sound():
            self._root = tflite.Model.GetRootAs(data)
            if self._root.Version() != schema.VERSION or not self._root.SubgraphsLength():
                raise FormatError(
                    f"the file has {self._root.SubgraphsLength()} graphs in version {self._root.Version()} "
                    f"of the schema; expected one or more in version {schema.VERSION}"
                )
            self._graph = graph = self._root.Subgraphs(0)
            if (count := graph.OperatorsLength()) > MAX_OPERATORS:
                raise FormatError(f"the model has {count:,} operators; the limit is {MAX_OPERATORS:,}")
            self._count = graph.TensorsLength()
            self.inputs, self.outputs = self.indices(graph, "Inputs"), self.indices(graph, "Outputs")
            self.operators = [self._operator(graph.Operators(index)) for index in range(count)]
        if not self.inputs or not self.outputs:
            raise FormatError("the model has no input or no output; expected one or more of each")

    def indices(self, table: Any, field: str, least: int = 0) -> list[int]:
        values = vector(table, field)
        self._listed += len(values)
        if self._listed > MAX_TENSORS_LISTED:
            raise FormatError(f"its operators list more tensors than the limit of {MAX_TENSORS_LISTED:,}")
        indices: list[int] = values.tolist()
        if faults := [index for index in indices if not least <= index < self._count]:
            raise FormatError(f"the file is damaged: it refers to tensor {faults[0]} of {self._count}")
        return indices

    def _operator(self, table: Any) -> Operator:
        if table.OpcodeIndex() >= self._root.OperatorCodesLength():
            raise FormatError("the file is damaged: an operator has no code")
        entry = self._root.OperatorCodes(table.OpcodeIndex())
        code = entry.BuiltinCode()
        kind = schema.OPS.get(code, f"operator {code}")
        if kind == "CUSTOM":
            kind = "custom " + (entry.CustomCode() or b"").decode(errors="replace")
        return Operator(kind, self.indices(table, "Inputs", -1), self.indices(table, "Outputs"), table)

    def option(self, operator: Operator, field: str) -> Any:
        """One of an operator's options; None if its kind has no such option."""
        name = schema.options_name(operator.kind)
        if not hasattr(getattr(tflite, name, None), field):
            return None
        options = getattr(tflite, name)()
        with sound():
            table = operator.table.BuiltinOptions()
            is_given = table and operator.table.BuiltinOptionsType() == getattr(tflite.BuiltinOptions, name)
            options.Init(*((table.Bytes, table.Pos) if is_given else (_EMPTY_TABLE, 4)))
            return (
                vector(options, field) if hasattr(options, field + "AsNumpy") else getattr(options, field)()
            )

    def tensor(self, index: int) -> Tensor:
        if index not in self._tensors:
            with sound():
                self._tensors[index] = self._described(index, self._graph.Tensors(index))
        return self._tensors[index]

    def _described(self, index: int, table: Any) -> Tensor:
        name = (table.Name() or b"").decode(errors="replace") or f"tensor{index}"
        shape, signature = vector(table, "Shape"), vector(table, "ShapeSignature")
        sizes = tuple(shape[:20].tolist())
        if len(sizes) > MAX_RANK or min(sizes, default=0) < 0:
            raise FormatError(
                f"tensor {name!r} has shape {sizes}; expected up to {MAX_RANK} sizes, none negative"
            )
        is_open = tuple(size < 0 for size in (signature.tolist() if len(signature) == len(sizes) else sizes))
        kind, scales, zero_points, axis = schema.TYPES.get(table.Type(), "unknown"), shape[:0], shape[:0], 0
        if "INT" in kind and (numbers := table.Quantization()):
            scales, zero_points = vector(numbers, "Scale"), vector(numbers, "ZeroPoint")
            axis = numbers.QuantizedDimension()
            if len(zero_points) != len(scales):
                zero_points = np.broadcast_to(zero_points[0] if len(zero_points) else 0, scales.shape)
            if len(scales) == 1 and not scales[0]:  # as old converters said "none"
                scales = scales[:0]
        return Tensor(name, kind, sizes, is_open, scales, zero_points, axis)

    def constant(self, index: int) -> Array | None:
        """What the file stores for a tensor, if anything. A variable starts at zero."""
        tensor = self.tensor(index)
        with sound():
            table = self._graph.Tensors(index)
            raw, sparsity, is_variable = self._buffer(table.Buffer()), table.Sparsity(), table.IsVariable()
        count = math.prod(tensor.shape)
        if count and not len(raw) and not is_variable:
            return None
        if tensor.type not in _DTYPES and tensor.type != "INT4":
            raise Unsupported(f"a constant of type {tensor.type}; expected floats or integers")
        dtype = _DTYPES.get(tensor.type, _DTYPES["INT8"])
        if is_variable or not count:
            self.spend(tensor.shape, 1)
            return np.broadcast_to(np.zeros((), dtype), tensor.shape)
        if sparsity:
            with sound():
                return densified(
                    self, sparsity, raw[: len(raw) - len(raw) % dtype.itemsize].view(dtype), tensor.shape
                )
        needed = -(-count // 2) if tensor.type == "INT4" else count * dtype.itemsize
        if len(raw) < needed:
            raise FormatError(
                f"tensor {tensor.name!r} holds {len(raw):,} bytes; its shape {tensor.shape} needs {needed:,}"
            )
        if tensor.type == "INT4":
            self.spend(tensor.shape, 1)
            raw = self.spool.keep(lambda: map(_nibbles, in_pieces(raw[:needed])), 2 * needed, np.int8)
        return raw[: count * dtype.itemsize].view(dtype).reshape(tensor.shape)

    def _buffer(self, index: int) -> Array:
        if index >= max(self._root.BuffersLength(), 1):
            raise FormatError(
                f"the file is damaged: it refers to buffer {index} of {self._root.BuffersLength()}"
            )
        if not index:
            return np.zeros(0, np.uint8)
        table = self._root.Buffers(index)
        # Weights may follow the flatbuffer, which itself ends at 2 GiB.
        raw = (
            np.frombuffer(self._data, np.uint8, table.Size(), table.Offset())
            if table.Offset() > 1
            else vector(table, "Data")
        )
        self._data.release()
        return raw

    def metadata(self, name: str) -> bytes:
        with sound():
            for entry in map(self._root.Metadata, range(min(self._root.MetadataLength(), 100))):
                if entry.Name() == name.encode():
                    return self._buffer(entry.Buffer())[:MAX_DESCRIPTION_BYTES].tobytes()
        return b""


def _nibbles(packed: Array) -> Array:
    """Two signed values from each byte, the low half first."""
    return np.stack([packed << 4, packed], axis=1).view(np.int8) >> 4
