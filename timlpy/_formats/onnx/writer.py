"""Export: a few standard ONNX ops for each layer, with a dynamic batch."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import IO, Any

import numpy as np
import onnx

from timlpy._formats.exporting import metadata_of
from timlpy._formats.importing.allowance import Unsupported
from timlpy._formats.limits import MAX_PROTOBUF_BYTES
from timlpy._formats.onnx import ops  # noqa: F401 (fills the table)
from timlpy._formats.onnx.export import WRITERS, Builder, Initializer, LayerContext
from timlpy._formats.protobuf import heading
from timlpy.errors import FormatError


def write(net: Any, file: IO[bytes], *, state: bool | None = None) -> None:
    """Write the network's inference graph, preprocessing included, to a binary file.

    What layers keep between calls becomes further inputs and outputs, unless `state` is False.
    """
    with net._exclusive():
        if state and not any(layer._state for layer in net.layers):
            raise ValueError(
                "save: state=True, but no layer keeps a state; make a recurrent layer with stateful=True, "
                "or save net.stream()"
            )
        onx = _build(net.layers, list(net.outputs), state is not False)
        onnx.helper.set_model_props(onx.model, metadata_of(net))
        _serialise(onx.model, onx.initializers, file)


def _serialise(model: onnx.ModelProto, initializers: list[Initializer], file: IO[bytes]) -> None:
    """Protobuf would hold the weights twice, so they are framed here, and written a piece at a time."""
    graph = model.graph.SerializeToString()
    model.ClearField("graph")
    headings = [_heading(tensor) for tensor in initializers]
    size = len(graph) + sum(map(len, headings)) + sum(map(_nbytes, initializers))
    file.write(model.SerializeToString() + heading(model.GRAPH_FIELD_NUMBER, size) + graph)
    for start, tensor in zip(headings, initializers, strict=True):
        file.write(start)
        for piece in tensor.pieces:
            file.write(np.ascontiguousarray(piece, tensor.dtype.newbyteorder("<")).data)


def _nbytes(tensor: Initializer) -> int:
    return math.prod(tensor.shape) * tensor.dtype.itemsize


def _heading(tensor: Initializer) -> bytes:
    """All of an initializer's field in the graph, up to its values."""
    element = onnx.helper.np_dtype_to_tensor_dtype(tensor.dtype)
    start: bytes = onnx.TensorProto(
        name=tensor.name, data_type=element, dims=tensor.shape
    ).SerializeToString()
    start += heading(onnx.TensorProto.RAW_DATA_FIELD_NUMBER, _nbytes(tensor))
    return heading(onnx.GraphProto.INITIALIZER_FIELD_NUMBER, len(start) + _nbytes(tensor)) + start


def _build(layers: Sequence[Any], outputs: list[str], state: bool) -> Builder:
    sources = [layer for layer in layers if layer._kind == "input"]
    shapes = {layer.name: tuple(layer._shape) for layer in layers}
    onx = Builder(shapes, carries_state=state)
    tensors: dict[str, str] = {}
    names = {source.name: source.name for source in sources}
    problems = []
    for layer in layers:
        onx.scope = layer.name
        if layer in sources:
            ctx = LayerContext(layer, [layer.name], [tuple(layer._raw_shape)])
        else:
            inputs = [tensors[name] for name in layer.inputs]
            ctx = LayerContext(layer, inputs, [shapes[name] for name in layer.inputs])
        try:
            tensor = WRITERS[layer._kind](onx, ctx)
        except Unsupported as error:
            problems.append(f"{layer.name}: {error}")
            tensor = ctx.x
        if layer not in sources:  # the raw input has that name
            if layer.name in outputs and tensor in names:
                tensor = onx.node("Identity", tensor)
            names.setdefault(tensor, layer.name)
        tensors[layer.name] = tensor
    if (size := sum(map(_nbytes, onx.initializers))) > MAX_PROTOBUF_BYTES - 2**24:
        problems.append(f"the weights take {size:,} bytes; one ONNX file holds less than 2 GiB")
    if problems:
        raise FormatError(f"can't save this network as ONNX ({'; '.join(problems)}); save it as .timl")
    results = {names.get(tensors[name], tensors[name]): shapes[name] for name in outputs}
    results |= {each.last: each.shape for each in onx.carried.values()}
    onx.finish(names, list(results))
    onx.model.graph.input.extend(_batch_of(source.name, source._raw_shape) for source in sources)
    onx.model.graph.input.extend(_batch_of(each.first, each.shape) for each in onx.carried.values())
    onx.model.graph.output.extend(_batch_of(name, shape) for name, shape in results.items())
    return onx


def _batch_of(name: str, sample: Sequence[int]) -> onnx.ValueInfoProto:
    return onnx.helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, ["batch", *sample])
