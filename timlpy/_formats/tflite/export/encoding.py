"""A finished graph as a file. The weights follow the tables, to be written a piece at a time."""

from __future__ import annotations

import struct
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import IO, Any

import flatbuffers
import numpy as np
import tflite

from timlpy._formats.importing.allowance import Array, Unsupported
from timlpy._formats.tflite.export.builder import Operator, Tensor, tensors_of
from timlpy._formats.tflite.export.versions import version_of
from timlpy._formats.tflite.file import schema
from timlpy._numbers.formats import INT4

_ALIGNMENT = 16  # of a buffer, as the schema asks
_MOST_BYTES = 2**31 - 1
_FIRST_LONG_CODE = tflite.BuiltinOperator.PLACEHOLDER_FOR_GREATER_OP_CODES


class _Tables(flatbuffers.Builder):  # type: ignore[misc]
    """Its methods give the offsets of what they add."""

    def table(self, kind: str, /, **fields: Any) -> int:
        for key, value in fields.items():
            if isinstance(value, str):
                fields[key] = self.CreateString(value.encode(errors="replace"))
            elif isinstance(value, np.ndarray):
                fields[key] = self.CreateNumpyVector(value)
            elif isinstance(value, list):
                fields[key] = self._of_tables(value)
        getattr(tflite, f"{kind}Start")(self)
        for key, value in fields.items():
            getattr(tflite, f"{kind}Add{key}")(self, value)
        return int(self.EndObject())

    def _of_tables(self, offsets: list[int]) -> int:
        self.StartVector(4, len(offsets), 4)
        for offset in reversed(offsets):
            self.PrependUOffsetTRelative(offset)
        return int(self.EndVector())

    def buffer(self) -> tuple[int, int]:
        """A Buffer, and its `data` field, which is filled in later."""
        tflite.BufferStart(self)
        self.PrependUint32Slot(0, 1, 0)
        field = self.Offset()
        return self.EndObject(), field

    def tensor(self, tensor: Tensor, buffer: int) -> int:
        fields: dict[str, Any] = {
            "Name": tensor.name,
            "Shape": np.array(tensor.shape, np.int32),
            "Buffer": buffer,
        }
        if count := np.size(tensor.scales):
            fields["Quantization"] = self.table(
                "QuantizationParameters",
                Scale=np.asarray(tensor.scales, np.float32),
                ZeroPoint=np.full(count, tensor.zero_point, np.int64),
                QuantizedDimension=tensor.axis,
            )
        kind = getattr(tflite.TensorType, tensor.type)
        return self.table("Tensor", **fields, Type=kind, IsVariable=tensor.is_variable, HasRank=True)

    def operator(self, operator: Operator, code: int, indices: Mapping[Tensor | None, int]) -> int:
        lists: dict[str, Sequence[Tensor | None]] = {
            "Inputs": operator.inputs,
            "Outputs": [operator.output] if operator.output else [],
            "Intermediates": operator.intermediates,
        }
        fields: dict[str, Any] = {key: _listed(tensors, indices) for key, tensors in lists.items()}
        name = schema.options_name(operator.kind)
        if hasattr(tflite.BuiltinOptions, name) and operator.kind != "RESHAPE":  # whose shape is an input
            fields["BuiltinOptionsType"] = getattr(tflite.BuiltinOptions, name)
            fields["BuiltinOptions"] = self.table(name, **operator.options)
        return self.table("Operator", OpcodeIndex=code, **fields)

    def code(self, kind: str, version: int) -> int:
        code = getattr(tflite.BuiltinOperator, kind)
        short = min(code, _FIRST_LONG_CODE)
        return self.table("OperatorCode", BuiltinCode=code, DeprecatedBuiltinCode=short, Version=version)


def _listed(tensors: Iterable[Tensor | None], indices: Mapping[Tensor | None, int]) -> Any:
    return np.array([indices[tensor] for tensor in tensors], np.int32)


def encode(
    file: IO[bytes],
    operators: Sequence[Operator],
    start_up: Sequence[Operator],
    inputs: Sequence[Tensor],
    outputs: Sequence[Tensor],
    metadata: Mapping[str, bytes],
) -> None:
    if start_up:
        operators = [Operator("CALL_ONCE", [], None, {"InitSubgraphIndex": 1}), *operators]
    tensors, own = tensors_of(operators, inputs), tensors_of(start_up)
    indices: dict[Tensor | None, int] = {None: -1}
    indices.update((tensor, index) for graph in (tensors, own) for index, tensor in enumerate(graph))
    if unpacked := [str(indices[each]) for each in tensors if each.has_4_bits and not each.is_packed]:
        metadata = {**metadata, schema.UNPACKED: " ".join(unpacked).encode()}
    entries = [
        Tensor(name, (len(text),), np.dtype(np.uint8), pieces=[np.frombuffer(text, np.uint8)])
        for name, text in metadata.items()
    ]
    constants = [tensor for tensor in tensors + own + entries if tensor.pieces is not None]
    buffers = {tensor: index for index, tensor in enumerate(constants, 1)}
    versions: dict[str, int] = {}
    for each in (*operators, *start_up):
        versions[each.kind] = max(version_of(each), versions.get(each.kind, 1))
    codes = {kind: index for index, kind in enumerate(versions)}

    tables = _Tables()
    stored = [tables.buffer() for _ in buffers]
    graphs = [
        tables.table(
            "SubGraph",
            Name=name,
            Tensors=[tables.tensor(tensor, buffers.get(tensor, 0)) for tensor in its_tensors],
            Operators=[tables.operator(each, codes[each.kind], indices) for each in its_operators],
            Inputs=_listed(first, indices),
            Outputs=_listed(last, indices),
        )
        for name, its_tensors, its_operators, first, last in (
            ("main", tensors, operators, inputs, outputs),
            ("start", own, start_up, (), ()),
        )
        if its_operators
    ]
    ends = {
        key: [tables.table("TensorMap", Name=tensor.name, TensorIndex=indices[tensor]) for tensor in named]
        for key, named in (("Inputs", inputs), ("Outputs", outputs))
    }
    model = tables.table(
        "Model",
        Version=schema.VERSION,
        Description="timlpy",
        OperatorCodes=[tables.code(kind, version) for kind, version in versions.items()],
        Subgraphs=graphs,
        Buffers=[tables.table("Buffer"), *(table for table, _ in stored)],
        Metadata=[tables.table("Metadata", Name=entry.name, Buffer=buffers[entry]) for entry in entries],
        SignatureDefs=[tables.table("SignatureDef", SignatureKey=schema.SIGNATURE, **ends)],
    )
    tables.Finish(model, schema.IDENTIFIER)
    _write(file, tables.Output(), {tensor: field for tensor, (_, field) in zip(buffers, stored, strict=True)})


def _write(file: IO[bytes], head: bytearray, fields: Mapping[Tensor, int]) -> None:
    """Each field, counted from the end of `head`, comes to point at a length and an aligned tensor."""
    size, gaps = len(head), []
    for tensor, field in fields.items():
        gaps.append(-(size + 4) % _ALIGNMENT)
        place, start = len(head) - field, size + gaps[-1]
        size = start + 4 + tensor.nbytes
        if size > _MOST_BYTES:
            total = sum(each.nbytes for each in fields)
            raise Unsupported(f"the weights take {total:,} bytes; one file holds less than 2 GiB")
        struct.pack_into("<I", head, place, start - place)
    file.write(head)
    for tensor, gap in zip(fields, gaps, strict=True):
        file.write(bytes(gap) + struct.pack("<I", tensor.nbytes))
        pieces = tensor.pieces or ()
        for piece in _packed(pieces) if tensor.is_packed else pieces:
            file.write(np.ascontiguousarray(piece, tensor.dtype.newbyteorder("<")).data)
    file.write(bytes(_ALIGNMENT))  # XNNPACK may read a little past a tensor's end


def _packed(pieces: Iterable[Array]) -> Iterator[Array]:
    """Two values in a byte. A piece may end in the middle of one."""
    left = np.zeros(0, np.int8)
    for piece in pieces:
        values = np.concatenate([left, piece.ravel()])
        whole, left = np.split(values, [len(values) - len(values) % 2])
        if len(whole):
            yield INT4.pack(whole)
    if len(left):
        yield INT4.pack(np.append(left, 0))
