"""Import: what the shared driver needs to know of an ONNX model."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence

import onnx

from timlpy._formats.importing.allowance import Array
from timlpy._formats.importing.conversion import needed_for
from timlpy._formats.importing.driver import Importer, InputShape
from timlpy._formats.importing.front_ends import with_front_ends
from timlpy._formats.importing.graph import Step
from timlpy._formats.importing.simplify import simplified
from timlpy._formats.importing.tensors.views import MixesSamples
from timlpy._formats.limits import MAX_DESCRIPTION_BYTES, MAX_PROTOBUF_BYTES
from timlpy._formats.onnx.conversion import OnnxConversion
from timlpy._formats.onnx.export import PRODUCER
from timlpy._formats.onnx.file.operators import STANDARD_DOMAINS, Operator, operators_of
from timlpy._formats.onnx.file.storage import Storage
from timlpy._formats.onnx.inputs import OPEN, Declared, Placement, as_declared, placements
from timlpy._formats.onnx.open_batch import SOME_BATCH
from timlpy._formats.onnx.ops.recurrent import BatchOnTimeAxis
from timlpy._formats.onnx.quantized.integer_steps import with_integers
from timlpy._formats.onnx.weight_names.origins import find_origins, settle_origins
from timlpy._formats.onnx.weight_names.ties import find_ties, settle_ties
from timlpy._support.mapped import Spool
from timlpy.errors import FormatError

OLDEST_OPSET = 7
NEWEST_OPSET = max(24, onnx.defs.onnx_opset_version())

_Attempt = Callable[[Sequence[Declared], Placement], OnnxConversion]


class OnnxImporter(Importer[str, OnnxConversion]):
    DESCRIPTION, OPERATOR = "an ONNX model", "node"
    MOST_BYTES = MAX_PROTOBUF_BYTES
    FINDS_TIES = True

    def __init__(self, path: str, spool: Spool) -> None:
        self._storage = Storage(path, spool)
        self._opset = _opset(self._storage.model)
        self._graph = graph = self._storage.model.graph
        stored = {tensor.name for tensor in graph.initializer}
        self.operators: list[Operator] = operators_of(graph)
        self.inputs = {value.name: value.name for value in graph.input if value.name not in stored}
        self.outputs = {value.name: value.name for value in graph.output}

    def computed_tensors(self) -> dict[str, str]:
        return {name: name for operator in self.operators for name in operator.outputs}

    def convert(
        self, outputs: dict[str, str], input_shape: InputShape, constants: Mapping[str, Array]
    ) -> OnnxConversion:
        inputs = self._graph.input
        self.require_inputs("constants", constants, [value.name for value in inputs])
        fixed = {
            each.name: as_declared(constants[each.name], each) for each in inputs if each.name in constants
        }
        needed = needed_for(filter(None, outputs), self.operators)
        read = {name for operator in needed for name in operator.reads}.union(outputs)
        free = [value for value in inputs if value.name in self.inputs and value.name not in fixed]
        used = [value for value in free if value.name in read] or free[:1]
        if not used:
            raise FormatError("the model has no input; expected one or more")
        shapes = self.sample_shapes(input_shape, [value.name for value in used])

        def attempt(declared: Sequence[Declared], placement: Placement) -> OnnxConversion:
            conversion = OnnxConversion(self._storage, self._opset, fixed)
            conversion.start(declared, placement)
            conversion.run_graph(self._graph, needed, outputs)
            conversion.end_at(outputs)
            return conversion

        return self._likeliest(attempt, [Declared.of(value, shapes.get(value.name)) for value in used])

    def _likeliest(self, attempt: _Attempt, declared: list[Declared]) -> OnnxConversion:
        """The batch is where the inputs suggest, unless the graph shows otherwise."""
        first, candidates = declared[0], placements(declared)
        if len(declared) == 1 and not first.sample and list(map(bool, first.sizes)) == [True, False, True]:
            # The open size of (5, ?, 3) may be the batch, or a number of steps.
            trial = attempt([first._replace(sample=(SOME_BATCH, first.sizes[2]))], candidates[0])
            if trial.first_failure is BatchOnTimeAxis:
                del candidates[0]
        misplaced = (BatchOnTimeAxis, MixesSamples) if len(declared) > 1 else (BatchOnTimeAxis,)
        tried = {}
        for placement in candidates:
            tried[placement] = attempt(declared, placement)
            if tried[placement].first_failure not in misplaced:
                break
        may_lack_a_batch = tried[placement].problems and len(declared) == 1 and len(first.sizes) > 1
        if may_lack_a_batch and (other := _without_a_batch(attempt, first, tried[candidates[0]])):
            return other
        if tried[placement].problems and len(declared) > 1:
            placement = min(tried, key=lambda each: len(tried[each].problems))
        if tried[placement].problems and self._storage.names_batch_of_one:
            return attempt(declared, placement._replace(size=1))
        return tried[placement]

    def finish(self, steps: list[Step], conversion: OnnxConversion) -> list[Step]:
        steps, sources = with_front_ends(steps), conversion.earlier.sources
        find_origins(steps, sources)
        ties = find_ties(steps, sources)
        readers = {source: step for step in steps for source in step.inputs}
        steps = simplified(steps, keeps_names=sources.from_pytorch)
        settle_ties(ties, readers, steps)
        steps = with_integers(steps, len(conversion.outputs), self._storage.spool)
        settle_origins(steps, sources)
        return steps

    def metadata(self, key: str) -> str:
        model = self._storage.model
        text = next((entry.value for entry in model.metadata_props if entry.key == key), "")
        return text if model.producer_name == PRODUCER and len(text) <= MAX_DESCRIPTION_BYTES else ""


def _without_a_batch(attempt: _Attempt, x: Declared, usual: OnnxConversion) -> OnnxConversion | None:
    """A recurrent op may have a 1 in its batch's place, and run along the input's first axis.

    That axis then holds a sample's steps, unless it is open and meant for a batch. Such a model is right only
    for one sample at a time, which is one step.
    """
    is_whole = len(x.sample or ()) == len(x.sizes)
    if x.sample and is_whole:
        usual = attempt([x._replace(sample=x.sample[1:])], Placement(x.sizes[0], (0,)))
    if usual.first_failure is not BatchOnTimeAxis:
        return None
    is_named_batch = "batch" in x.symbols[0].lower() or x.symbols[0] == "N"
    if x.sizes[0] == OPEN and not is_whole and (is_named_batch or x.sample or len(x.sizes) > 3):
        conversion = attempt([x], Placement(1, (0,)))
        conversion.notices.append(
            f"a recurrent op runs along the batch of input {x.name!r}; "
            "here each sample is a sequence of its own, as in a batch of one"
        )
        return conversion
    return attempt([x], Placement(1, (None,))) if is_whole or len(x.sizes) != 3 else None


def _opset(model: onnx.ModelProto) -> int:
    versions = [entry.version for entry in model.opset_import if entry.domain in STANDARD_DOMAINS]
    if not model.graph.output or not model.opset_import:
        raise FormatError("the file has no graph with outputs, or no opset; expected a whole ONNX model")
    opset: int = max(versions, default=NEWEST_OPSET)
    if not OLDEST_OPSET <= opset <= NEWEST_OPSET:
        raise FormatError(f"the model has opset {opset}; expected {OLDEST_OPSET} to {NEWEST_OPSET}")
    return opset
