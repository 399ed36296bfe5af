"""Import: the model's inputs and outputs, around the conversion of its graph."""

from __future__ import annotations

import contextlib
import functools
import json
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import onnx

from timlpy._formats.importing.allowance import Array, Unsupported
from timlpy._formats.importing.graph import Shape, Step, give_weights, to_layers
from timlpy._formats.importing.problems import Lost
from timlpy._formats.importing.simplify import leading_to, name_steps, simplified
from timlpy._formats.importing.tensors.views import MixesSamples
from timlpy._formats.limits import MAX_DESCRIPTION_BYTES, MAX_PROTOBUF_BYTES, checked_size
from timlpy._formats.messages import blamed_on, listed, plain
from timlpy._formats.onnx import inputs, outputs
from timlpy._formats.onnx.conversion import STANDARD_DOMAINS, Conversion
from timlpy._formats.onnx.export import PRODUCER
from timlpy._formats.onnx.file.order import schedule
from timlpy._formats.onnx.file.storage import Storage, dtype_of
from timlpy._formats.onnx.inputs import OPEN, Declared, Placement
from timlpy._formats.onnx.open_batch import SOME_BATCH
from timlpy._formats.onnx.ops.recurrent import BatchOnTimeAxis
from timlpy._formats.onnx.quantized.integer_inputs import input_code
from timlpy._formats.onnx.quantized.integer_steps import with_integers
from timlpy._formats.onnx.quantized.quantized_tensors import rounded_to, uint8_notices
from timlpy._formats.onnx.weight_names.origins import find_origins, settle_origins
from timlpy._formats.onnx.weight_names.ties import find_ties, settle_ties
from timlpy._support.mapped import RESIDENT_BYTES, Spool
from timlpy._support.text import printable
from timlpy.errors import FormatError

OLDEST_OPSET = 7
NEWEST_OPSET = max(24, onnx.defs.onnx_opset_version())

_Shapes = Shape | Mapping[str, Shape]


def read(
    path: str,
    build: Callable[..., Any],
    *,
    input_shape: _Shapes | None,
    outputs: Sequence[str] | None,
    constants: Mapping[str, Array],
) -> tuple[Any, list[str]]:
    """The network that `build(layers, options)` makes of a file, and the warnings for its user.

    `input_shape` is one sample, in the file's order of axes, or one for each input that it names.
    """
    checked_size(path, MAX_PROTOBUF_BYTES, "an ONNX model")
    try:
        with contextlib.closing(Spool(RESIDENT_BYTES)) as spool:
            storage = Storage(path, spool)
            steps, notices = _steps(storage, input_shape, outputs, constants)
    except (FormatError, Unsupported) as error:
        raise FormatError(f"{path}: {printable(str(error))}") from None
    layers = to_layers(steps, path, knows_ties=True)
    net = build(layers, {"dtype": "int8"} if any(step.quantized for step in steps) else {})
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


def _steps(
    storage: Storage, input_shape: _Shapes | None, wanted: Sequence[str] | None, given: Mapping[str, Array]
) -> tuple[list[Step], list[str]]:
    graph, opset = storage.model.graph, _opset(storage.model)
    names, constants = outputs.chosen(graph, wanted), inputs.fixed(graph, given)
    inputs.check_shape_names(graph, input_shape)
    stored, read = {tensor.name for tensor in graph.initializer}, schedule(graph, names)[1]
    free = [value for value in graph.input if value.name not in stored and value.name not in constants]
    declared = inputs.declare([value for value in free if value.name in read] or free[:1], input_shape)
    best = _likeliest(functools.partial(_attempt, storage, opset, constants, names), declared)
    if best.conversion.problems:
        report, cut = best.conversion.report(), outputs.last_that_work(best.conversion, graph, names)
        settings = [each.name for each in declared if len(each.sizes) == 1]
        if settings and len(declared) > 1:
            report += f". If {plain(settings[0])!r} is a setting, fix it with constants="
        if cut and cut != names:
            shown = listed(repr(plain(name, 300)) for name in cut)
            report += f". To load what comes before, pass outputs=[{shown}]"
        raise FormatError(report)
    steps, sources = leading_to(best.outputs), best.conversion.earlier.sources
    find_origins(steps, sources)
    ties, readers = find_ties(steps, sources), {source: step for step in steps for source in step.inputs}
    steps = simplified(steps, keeps_names=sources.from_pytorch)
    settle_ties(ties, readers, steps)
    steps = with_integers(steps, len(best.outputs), storage.spool)
    settle_origins(steps, sources)
    name_steps(steps, len(best.outputs))
    kept = {step.name for step in steps if step.kind == "Input"}
    unused = [value.name for value in free if value.name not in kept and value.name not in names]
    if unused and not wanted:
        best.notices.append(f"no output needs the values of {listed(map(repr, unused))}; leave them out")
    return steps, best.notices


class _Attempt(NamedTuple):
    conversion: Conversion
    outputs: dict[str, Step]
    notices: list[str]


def _attempt(
    storage: Storage,
    opset: int,
    constants: dict[str, Array],
    names: Sequence[str],
    declared: Sequence[Declared],
    placement: Placement,
) -> _Attempt:
    """Convert the graph with its batch so placed. A bad input is a problem among the others."""
    storage.spent = 0
    conversion = Conversion(storage, opset, constants, is_open=placement.size == OPEN)
    notices: list[str] = []
    for each, axis in zip(declared, placement.axes, strict=True):
        try:
            dtype, x = dtype_of(each.element), inputs.enter(each, axis, placement.size, notices)
            if code := input_code(storage, constants, each.name, dtype):
                conversion.values[each.name] = rounded_to(x, code)
                notices += uint8_notices(f"input {each.name!r}", dtype)
            else:
                conversion.start(each.name, x, integer=dtype.kind != "f")
        except Unsupported as error:
            conversion.values[each.name] = Lost.TENSOR
            conversion.note(f"input: {error}", each.name)
    conversion.run(storage.model.graph, names)
    return _Attempt(conversion, outputs.steps_of(conversion, names, notices), notices)


def _likeliest(
    attempt: Callable[[Sequence[Declared], Placement], _Attempt], declared: list[Declared]
) -> _Attempt:
    """The batch is where the inputs suggest, unless the graph shows otherwise."""
    first, placements = declared[0], inputs.placements(declared)
    if len(declared) == 1 and not first.sample and [size > 0 for size in first.sizes] == [True, False, True]:
        # The open size of (5, ?, 3) may be the batch, or a number of steps.
        trial = attempt([first._replace(sample=(SOME_BATCH, first.sizes[2]))], placements[0])
        if trial.conversion.first_failure is BatchOnTimeAxis:
            del placements[0]
    misplaced = (BatchOnTimeAxis, MixesSamples) if len(declared) > 1 else (BatchOnTimeAxis,)
    tried = {}
    for placement in placements:
        tried[placement] = attempt(declared, placement)
        if tried[placement].conversion.first_failure not in misplaced:
            break
    if tried[placement].conversion.problems and len(declared) > 1:
        placement = min(tried, key=lambda each: len(tried[each].conversion.problems))
    conversion = tried[placement].conversion
    if conversion.problems and conversion.storage.names_batch_of_one:
        return attempt(declared, placement._replace(size=1))
    return tried[placement]
