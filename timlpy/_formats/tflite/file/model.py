"""A file's tensors and operators, each checked as it is read."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import tflite

from timlpy._formats.importing.allowance import MAX_RANK, Allowance, Array, Unsupported
from timlpy._formats.importing.graph import Shape
from timlpy._formats.importing.quantized_types import (
    QuantizedType,
    fits,
)
from timlpy._formats.limits import MAX_DESCRIPTION_BYTES
from timlpy._formats.tflite.file import schema
from timlpy._formats.tflite.file.blocks import other_quantization, real_blocks
from timlpy._formats.tflite.file.sparse import densified
from timlpy._formats.tflite.file.tables import Tables, checked, int32_in, root, text, vector
from timlpy._numbers.formats import INT4, INT8, INT16, Format, rounded
from timlpy._support.mapped import MappedFile, Spool, in_pieces
from timlpy.errors import FormatError

MAX_OPERATORS, MAX_TENSORS = 5_000, 10_000
MAX_TENSORS_LISTED = 40_000  # as the inputs and outputs of operators
_MOST_ENTRIES = 100  # of metadata, or of signatures, that are searched
_READS_A_RELEASE = 16  # each one makes some pages around it resident
_TYPES = ("FLOAT16", "FLOAT32", "FLOAT64", "INT8", "INT16", "INT32", "INT64", "UINT8", "UINT32", "BOOL")
DTYPES = {name: np.dtype(name.lower()).newbyteorder("<") for name in _TYPES}
_ELEMENTS = {"INT8": INT8, "UINT8": INT8, "INT16": INT16}
_BUILTIN_CODE, _EXTERNAL_BUFFER = 3, 10  # the slots of those fields, in an OperatorCode and a Tensor
_NO_NUMBERS = np.zeros(0, np.int32)
_SMALLEST_SCALE = float(np.finfo(np.float32).tiny)


@dataclass
class Tensor:
    """Its real values are `scales * (stored - zero_points)`, which vary along `axis` if there are several."""

    name: str
    type: str
    shape: Shape
    is_open: tuple[bool, ...]  # for each axis
    scales: Array
    zero_points: Array
    axis: int
    details: int  # the kind of any other quantization, which has no `scales`

    @property
    def is_float(self) -> bool:
        return self.type.startswith("FLOAT")

    @functools.cached_property
    def quantization(self) -> QuantizedType | None:
        """That of a tensor of 8 or 16 bits with one scale. A uint8 is an int8 with 128 added."""
        if self.type not in _ELEMENTS or len(self.scales) != 1:
            return None
        scale, zero_point = float(self.scales[0]), int(self.zero_points[0])
        if self.type == "UINT8":
            zero_point += INT8.low
        is_held = zero_point == 0 if self.type == "INT16" else INT8.low <= zero_point <= INT8.high
        if not (_SMALLEST_SCALE <= scale < math.inf and is_held):
            raise Unsupported(
                f"the scale {scale:g} with the zero point {self.zero_points[0]}, for {self.type}"
            )
        return QuantizedType(scale, zero_point, _ELEMENTS[self.type])

    def stored(self, values: Array) -> Array:
        """Real values as this tensor stores them."""
        dtype = np.dtype(self.type.lower())
        if len(self.scales):
            integers = rounded(values / self.spread(self.scales)) + self.spread(self.zero_points)
            values = integers.clip(np.iinfo(dtype).min, np.iinfo(dtype).max)
        return np.asarray(values).astype(dtype)

    def spread(self, numbers: Array) -> Array:
        """Its scales or zero points, in a shape that broadcasts over its values."""
        axis = self.axis if len(self.shape) > 1 else 0  # old converters gave a bias the axis of its weights
        if len(numbers) == 1:
            return numbers.reshape(())
        if not 0 <= axis < len(self.shape) or self.shape[axis] != len(numbers):
            raise Unsupported(f"{len(numbers)} scales for axis {axis} of a tensor of shape {self.shape}")
        return numbers.reshape(-1, *[1] * (len(self.shape) - axis - 1))


@dataclass
class Operator:
    """An input of -1 is left out."""

    kind: str
    inputs: list[int]
    outputs: list[int]
    options: Any  # this and the next are checked objects of the schema's classes
    table: Any
    first_value: float = 0  # of a PAST
    body: Sequence[Operator] = ()  # of an unrolled layer, which makes its outputs from its input and these
    states: Sequence[int] = ()

    @property
    def reads(self) -> list[int]:
        return self.inputs

    def option(self, name: str) -> Any:
        """A number, or None if its kind has no such option."""
        accessor = getattr(self.options, name, None)
        return accessor() if accessor else None


class Model(Allowance):
    """One of a file's subgraphs. The first is the one that a runtime invokes."""

    def __init__(self, data: MappedFile, spool: Spool, subgraph: int = 0) -> None:
        self._data = data
        self._first: Model | None = None
        super().__init__(len(data), spool)
        if data[4:8] != schema.IDENTIFIER:
            raise FormatError(f"the file is not a TFLite model, which has {schema.IDENTIFIER!r} at byte 4")
        self._root = root(data)
        if (version := self._root.Version()) != schema.VERSION:
            raise FormatError(f"the file has version {version} of the schema; expected {schema.VERSION}")
        graph = Tables(self._root, "Subgraphs", tflite.SubGraph)[subgraph]
        self._codes = Tables(self._root, "OperatorCodes", tflite.OperatorCode)
        self._buffers = Tables(self._root, "Buffers", tflite.Buffer)
        self._tables = Tables(graph, "Tensors", tflite.Tensor)
        operators = Tables(graph, "Operators", tflite.Operator)
        for what, found, limit in (
            ("operators", operators, MAX_OPERATORS),
            ("tensors", self._tables, MAX_TENSORS),
        ):
            if len(found) > limit:
                raise FormatError(f"the model has {len(found):,} {what}; the limit is {limit:,}")
        self._tensors: dict[int, tuple[Tensor, Any]] = {}
        self._kinds: dict[int, str] = {}
        self._listed = self._reads = 0
        self.inputs, self.outputs = self.indices(graph.InputsAsNumpy()), self.indices(graph.OutputsAsNumpy())
        self.operators = [self._operator(operators[index]) for index in range(len(operators))]
        if self.metadata("COMPRESSION_METADATA"):
            raise FormatError("its weights are compressed for TFLite Micro; load the file from before that")
        if not (subgraph or (self.inputs and self.outputs)):
            raise FormatError("the model has no input or no output; expected one or more of each")

    def subgraph(self, index: int) -> Model:
        model = Model(self._data, self.spool, index)
        model._first = self.whole
        return model

    @property
    def whole(self) -> Model:
        """The first subgraph, whose allowance all the others share."""
        return self._first or self

    def spend(self, shape: Sequence[int], itemsize: int = 4) -> None:
        Allowance.spend(self.whole, shape, itemsize)

    def indices(self, found: Array | int, least: int = 0) -> list[int]:
        """The tensors in a vector that an accessor has found."""
        values = vector(found)
        self._listed += len(values)
        if self._listed > MAX_TENSORS_LISTED:
            raise FormatError(f"its operators list more tensors than the limit of {MAX_TENSORS_LISTED:,}")
        indices: list[int] = values.tolist()
        if faults := [index for index in indices if not least <= index < len(self._tables)]:
            raise FormatError(f"the file is damaged: it refers to tensor {faults[0]} of {len(self._tables)}")
        return indices

    def _operator(self, table: Any) -> Operator:
        index = table.OpcodeIndex()
        if index not in self._kinds:
            entry = self._codes[index]
            # Its BuiltinCode() passes over a code below 127, even if the deprecated field is left out.
            code = max(int32_in(entry, _BUILTIN_CODE), entry.DeprecatedBuiltinCode())
            kind = schema.OPS.get(code, f"operator {code}")
            self._kinds[index] = f"custom {text(entry.CustomCode())}" if kind == "CUSTOM" else kind
        name, options = schema.options_name(self._kinds[index]), None
        if hasattr(tflite, name):
            is_given = table.BuiltinOptionsType() == getattr(tflite.BuiltinOptions, name, None)
            options = checked(table.BuiltinOptions() if is_given else None, getattr(tflite, name))
        inputs, outputs = self.indices(table.InputsAsNumpy(), -1), self.indices(table.OutputsAsNumpy())
        return Operator(self._kinds[index], inputs, outputs, options, table)

    def tensor(self, index: int) -> Tensor:
        if index not in self._tensors:
            table = self._tables[index]
            self._tensors[index] = _described(table, text(table.Name()) or f"tensor{index}"), table
        return self._tensors[index][0]

    @functools.cached_property
    def written(self) -> set[int]:
        """The tensors that operators give."""
        return {index for operator in self.operators for index in operator.outputs}

    @functools.cached_property
    def _unpacked(self) -> set[str]:
        return set(self.metadata(schema.UNPACKED).decode(errors="replace").split())

    def weight_element(self, index: int) -> Format:
        """The format for a tensor of integer weights."""
        if self.tensor(index).type == "INT4":
            return INT4
        values = self.constant(index) if str(index) in self._unpacked else None
        # Another program may have changed the tensors, and kept the metadata.
        return INT4 if values is not None and fits(values, INT4) else INT8

    def is_variable(self, index: int) -> bool:
        return bool(self._tables[index].IsVariable())

    def constant(self, index: int) -> Array | None:
        """What the file stores for a tensor, if anything. Weights with scales by block come as floats."""
        values, details = self._stored_values(index), self.tensor(index).details
        if values is None or not details:
            return values
        if details != schema.BLOCKWISE:
            raise Unsupported(other_quantization(details))
        numbers = checked(self._tables[index].Quantization(), tflite.QuantizationParameters)
        return real_blocks(self, numbers.Details(), values, self._stored_values)

    def _stored_values(self, index: int) -> Array | None:
        """A variable starts at zero."""
        tensor, table = self.tensor(index), self._tensors[index][1]
        if int32_in(table, _EXTERNAL_BUFFER):
            raise Unsupported("its values are in another file; expected them in this one")
        raw, is_variable = self._buffer(table.Buffer()), table.IsVariable()
        count = math.prod(tensor.shape)
        if count and not len(raw) and not is_variable:
            return None
        if tensor.type not in DTYPES and tensor.type != "INT4":
            raise Unsupported(f"a constant of type {tensor.type}; expected floats or integers")
        dtype = DTYPES.get(tensor.type, DTYPES["INT8"])
        if is_variable or not count:
            self.spend(tensor.shape, 1)
            numbers = tensor.quantization if tensor.type == "INT8" else None
            zero_point = numbers.zero_point if numbers else 0
            return np.broadcast_to(np.array(zero_point, dtype), tensor.shape)
        if sparsity := table.Sparsity():
            values = raw[: len(raw) - len(raw) % dtype.itemsize].view(dtype)
            return densified(self, checked(sparsity, tflite.SparsityParameters), values, tensor.shape)
        needed = -(-count // 2) if tensor.type == "INT4" else count * dtype.itemsize
        if len(raw) < needed:
            raise FormatError(
                f"tensor {tensor.name!r} holds {len(raw):,} bytes; its shape {tensor.shape} needs {needed:,}"
            )
        if tensor.type == "INT4":
            self.spend(tensor.shape, 1)
            raw = self.spool.keep(
                lambda: map(INT4.unpack, in_pieces(raw[:needed].view(np.int8))), 2 * needed, np.int8
            )
        return raw[: count * dtype.itemsize].view(dtype).reshape(tensor.shape)

    def _buffer(self, index: int) -> Array:
        if not index:
            return np.zeros(0, np.uint8)
        table = self._buffers[index]
        raw, start = vector(table.DataAsNumpy()), table.Offset()
        if start > 1:  # weights may follow the flatbuffer, which itself ends at 2 GiB
            raw = np.frombuffer(self._data, np.uint8)[start : start + table.Size()]
        self._reads += 1
        if not self._reads % _READS_A_RELEASE:
            self._data.release()
        return raw

    def signature(self, side: str) -> dict[str, int]:
        """The tensors of its "Inputs" or "Outputs", by the names that the model's author gave them."""
        tables = Tables(self._root, "SignatureDefs", tflite.SignatureDef)
        ours = [each for each in tables.first(_MOST_ENTRIES) if not each.SubgraphIndex()]
        if not ours:
            return {}
        chosen = next((each for each in ours if text(each.SignatureKey()) == schema.SIGNATURE), ours[0])
        entries = Tables(chosen, side, tflite.TensorMap).first(MAX_TENSORS)
        return {name: entry.TensorIndex() for entry in entries if (name := text(entry.Name()))}

    def metadata(self, name: str) -> bytes:
        for entry in Tables(self._root, "Metadata", tflite.Metadata).first(_MOST_ENTRIES):
            if text(entry.Name()) == name:
                return self._buffer(entry.Buffer())[:MAX_DESCRIPTION_BYTES].tobytes()
        return b""


def _described(table: Any, name: str) -> Tensor:
    shape = vector(table.ShapeAsNumpy())
    sizes = tuple(shape[:20].tolist())
    if len(sizes) > MAX_RANK or min(sizes, default=0) < 0:
        raise FormatError(
            f"tensor {name!r} has shape {sizes}; expected up to {MAX_RANK} sizes, none negative"
        )
    signature = vector(table.ShapeSignatureAsNumpy())[: len(sizes)].tolist()
    kind = schema.TYPES.get(table.Type(), "unknown")
    numbers = checked(table.Quantization(), tflite.QuantizationParameters)
    details = numbers.DetailsType()
    scales, zero_points, axis = _NO_NUMBERS, _NO_NUMBERS, 0
    if "INT" in kind and not details:
        scales, zero_points = vector(numbers.ScaleAsNumpy()), vector(numbers.ZeroPointAsNumpy())
        axis = numbers.QuantizedDimension()
        if len(zero_points) != len(scales):
            zero_points = np.broadcast_to(zero_points[0] if len(zero_points) else 0, scales.shape)
        if len(scales) == 1 and not scales[0]:  # as old converters said "none"
            scales = scales[:0]
    is_open = tuple([size < 0 for size in signature])
    return Tensor(name, kind, sizes, is_open, scales, zero_points, axis, details)
