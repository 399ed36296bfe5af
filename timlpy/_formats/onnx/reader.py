"""Import: the model's input and outputs, around the conversion of its graph."""

from __future__ import annotations

import contextlib
import json
from collections.abc import Callable
from typing import Any

import onnx

from timlpy._formats.graph import Shape, Step, give_weights, to_layers
from timlpy._formats.limits import MAX_DESCRIPTION_BYTES, MAX_PROTOBUF_BYTES, checked_size
from timlpy._formats.messages import blamed_on
from timlpy._formats.onnx.conversion import STANDARD_DOMAINS, Conversion, Lost
from timlpy._formats.onnx.export import PRODUCER
from timlpy._formats.onnx.nodes import Pending
from timlpy._formats.onnx.open_batch import SOME_BATCH
from timlpy._formats.onnx.ops.recurrent import BatchOnTimeAxis
from timlpy._formats.onnx.simplify import finish
from timlpy._formats.onnx.storage import Storage, Unsupported, dtype_of
from timlpy._formats.onnx.views import Batch, View
from timlpy._support.mapped import RESIDENT_BYTES, Spool
from timlpy._support.text import printable
from timlpy.errors import FormatError

OLDEST_OPSET = 7
NEWEST_OPSET = max(24, onnx.defs.onnx_opset_version())


def read(path: str, build: Callable[..., Any], *, input_shape: Shape | None) -> tuple[Any, list[str]]:
    """The network that `build(layers, options)` makes of a file, and the warnings for its user.

    `input_shape` is one sample, in the file's order of axes.
    """
    checked_size(path, MAX_PROTOBUF_BYTES, "an ONNX model")
    try:
        with contextlib.closing(Spool(RESIDENT_BYTES)) as spool:
            storage = Storage(path, spool)
            steps, notices = _steps(storage, input_shape)
    except (FormatError, Unsupported) as error:
        raise FormatError(f"{path}: {printable(str(error))}") from None
    net = build(to_layers(steps, path), {})
    give_weights(net, steps, path)
    with blamed_on(path):
        net.classes = _classes(storage.model)
    return net, [f"{path}: {notice}" for notice in notices]


def _classes(model: onnx.ModelProto) -> list[str] | None:
    text = next((entry.value for entry in model.metadata_props if entry.key == "classes"), "")
    if model.producer_name != PRODUCER or len(text) > MAX_DESCRIPTION_BYTES:
        return None
    try:
        names = json.loads(text)
    except (ValueError, RecursionError):
        return None
    return names if isinstance(names, list) and all(isinstance(name, str) for name in names) else None


def _opset(model: onnx.ModelProto) -> int:
    versions = [entry.version for entry in model.opset_import if entry.domain in STANDARD_DOMAINS]
    if not model.graph.output or not model.opset_import:
        raise FormatError("the file has no graph with outputs, or no opset; expected a whole ONNX model")
    opset: int = max(versions, default=NEWEST_OPSET)
    if not OLDEST_OPSET <= opset <= NEWEST_OPSET:
        raise FormatError(f"the model has opset {opset}; expected {OLDEST_OPSET} to {NEWEST_OPSET}")
    return opset


def _steps(storage: Storage, sample: Shape | None) -> tuple[list[Step], list[str]]:
    graph, opset = storage.model.graph, _opset(storage.model)
    stored = {tensor.name for tensor in graph.initializer}
    inputs = [value for value in graph.input if value.name not in stored]
    if not inputs:
        raise FormatError("the model has no input; expected one")
    # The file does not say which axis is the batch. It is the first, unless the graph shows otherwise.
    axis, single = int(sample is None and _is_open_time_major(storage, opset, inputs)), False
    while True:
        storage.spent = 0
        conversion, source = _convert(storage, opset, inputs, sample, axis, single)
        if conversion.first_failure is BatchOnTimeAxis and axis == 0 and len(source.shape) == 2:
            axis = 1
            continue
        notices = [
            f"input {source.name!r} has its batch on axis 1; pass it as (batch, steps, features)"
        ] * axis
        outputs = _outputs(conversion, notices)
        if not conversion.problems:
            return finish(source, outputs), notices
        if single or not storage.names_batch_of_one:
            raise FormatError(conversion.report())
        single = True


def _outputs(conversion: Conversion, notices: list[str]) -> dict[str, Step]:
    storage = conversion.storage
    outputs = {}
    for output in storage.model.graph.output:
        value = conversion.lookup(output.name, "the model's output")
        try:
            if isinstance(value, Pending):
                value = value.force(storage)
            if isinstance(value, View):
                outputs[output.name] = _output(value, output.name, notices)
            elif not isinstance(value, Lost):
                raise Unsupported("a constant; expected it to come from the model's input")
        except Unsupported as error:
            conversion.note(f"output: {error}", output.name)
    return outputs


def _is_open_time_major(storage: Storage, opset: int, inputs: list[onnx.ValueInfoProto]) -> bool:
    """Whether the open size of an input like (5, ?, 3) is the batch, and not a number of steps."""
    sizes = [dim.dim_value for dim in inputs[0].type.tensor_type.shape.dim]
    if [size > 0 for size in sizes] != [True, False, True]:
        return False
    trial, _ = _convert(storage, opset, inputs, (SOME_BATCH, sizes[2]), 0, False)
    return trial.first_failure is BatchOnTimeAxis


def _convert(
    storage: Storage,
    opset: int,
    inputs: list[onnx.ValueInfoProto],
    sample: Shape | None,
    axis: int,
    single: bool,
) -> tuple[Conversion, Step]:
    """Convert the graph with the input's batch on `axis`. A bad input is a problem among the others."""
    first = inputs[0]
    conversion, source = Conversion(storage, opset), Step("Input", (), (), name=first.name)
    for value in inputs:
        conversion.values[value.name] = Lost.TENSOR
    for value in inputs[1:]:
        conversion.note("input: more than one input", value.name)
    try:
        integer = dtype_of(first.type.tensor_type.elem_type).kind != "f"
        sizes, source.shape = _input_shape(first, sample, axis)
        source.settings["shape"] = source.shape
        batch = None if single or len(sizes) == 1 else Batch(sizes[axis] or SOME_BATCH, axis)
        shape = [*source.shape[:axis], *[1] * (len(sizes) > 1), *source.shape[axis:]]
        x = View.over(source, shape, range(len(shape)), batch)
        conversion.start(first.name, x, integer=integer, is_open=batch is not None and not sizes[axis])
    except Unsupported as error:
        conversion.note(f"input: {error}", first.name)
    conversion.run(storage.model.graph)
    return conversion, source


def _input_shape(value: onnx.ValueInfoProto, sample: Shape | None, axis: int) -> tuple[list[int], Shape]:
    """The declared sizes, with 0 for those left open, and the shape of a sample."""
    dims = value.type.tensor_type.shape.dim
    sizes = [max(dim.dim_value, 0) for dim in dims] or [0] * (len(sample) + 1 if sample else 0)
    if len(sizes) > 4:
        raise Unsupported(f"{len(sizes)} axes; expected a batch of images, sequences or vectors")
    declared = tuple(size for index, size in enumerate(sizes) if index != axis or len(sizes) == 1)
    shown = tuple(size or "?" for size in declared)
    if sample is None and not (declared and all(declared)):
        raise Unsupported(f"a sample's shape is left open, as {shown}; give it with input_shape=")
    if sample is not None and len(sample) != len(declared):
        raise Unsupported(f"input_shape is {sample}; expected {len(declared)} sizes, as in {shown}")
    return sizes, sample or declared


def _output(y: View, name: str, notices: list[str]) -> Step:
    """A step with the output's axes in the file's order, but with the batch first."""
    batch = y.batch
    axis = batch.axis if batch else y.shape.index(1) if 1 in y.shape else None
    if axis is not None and y.sizes[axis] != 1:
        raise Unsupported(f"shape {y}; expected the batch on an axis of its own")
    shape = tuple(size for index, size in enumerate(y.sizes) if index != axis) or (1,)
    if len(shape) > 3:
        raise Unsupported(f"shape {y}; expected a batch of images, sequences or vectors")
    if axis:
        notices.append(f"output {name!r} has its batch on axis {axis}; here the batch comes first")
    return y.lay(range(y.ndim), shape)
