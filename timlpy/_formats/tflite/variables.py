"""Finds what a model's variables are: a stream's ring buffers, or the states of recurrent layers."""

from __future__ import annotations

import contextlib

import numpy as np

from timlpy._formats.importing.allowance import Unsupported
from timlpy._formats.importing.conversion import MALFORMED
from timlpy._formats.tflite.cells import gather_cells
from timlpy._formats.tflite.file.model import Model, Operator
from timlpy._formats.tflite.file.tables import text
from timlpy._formats.tflite.nodes import CONVERTERS, TfliteNode
from timlpy.errors import FormatError

_CONVERTING, _SLICING = ("QUANTIZE", "DEQUANTIZE"), ("SLICE", "STRIDED_SLICE")
_LONGEST_PATH = 4  # between a variable and its CONCATENATION


class _Graph:
    def __init__(self, model: Model) -> None:
        self.model = model
        self.producers = {index: each for each in model.operators for index in each.outputs}
        self.assigned: dict[str, list[int]] = {}
        for operator in model.operators:
            if operator.kind == "ASSIGN_VARIABLE" and len(operator.inputs) == 2:
                self.assigned.setdefault(self.variable(operator), []).append(operator.inputs[1])

    def variable(self, operator: Operator) -> str:
        handle = self.producers.get(operator.inputs[0])
        if not handle or handle.kind != "VAR_HANDLE":
            return ""
        return f"{text(handle.options.Container())}/{text(handle.options.SharedName())}"

    def unconverted(self, index: int) -> int:
        """The tensor before a QUANTIZE or a DEQUANTIZE that gives this one, or else itself."""
        operator = self.producers.get(index)
        return operator.inputs[0] if operator and operator.kind in _CONVERTING and operator.inputs else index

    def tails(self, index: int) -> list[int]:
        """This tensor, and those of which it has the last rows."""
        path = [index]
        while len(path) <= _LONGEST_PATH and (operator := self.producers.get(path[-1])):
            if not (
                operator.kind in _CONVERTING or (operator.kind in _SLICING and self._keeps_tail(operator))
            ):
                break
            path.append(operator.inputs[0])
        return path

    def _keeps_tail(self, operator: Operator) -> bool:
        shape = self.model.tensor(operator.inputs[0]).shape
        self.model.spend(shape, 32)
        places = np.arange(np.prod(shape)).reshape(shape)
        inputs = [places, *map(self.model.constant, operator.inputs[1:])]
        node = TfliteNode(self.model, list(inputs), operator, False)
        kept = CONVERTERS[operator.kind].convert(node)
        return isinstance(kept, np.ndarray) and np.array_equal(kept, places[:, -node.output.shape[1] :])


def _ring(graph: _Graph, start: _Graph | None, name: str) -> dict[int, float]:
    """For a ring, the tensor that its CONCATENATION gives, and the value that the earlier rows start as."""
    model, (assigned,) = graph.model, graph.assigned[name]
    written = graph.tails(assigned)
    join = graph.producers[written[-1]]
    if join.kind != "CONCATENATION" or len(join.inputs) != 2 or join.option("FusedActivationFunction"):
        return {}
    read = graph.tails(join.inputs[0])
    reader, joined = graph.producers[read[-1]], model.tensor(written[-1])
    is_ring = reader.kind == "READ_VARIABLE" and graph.variable(reader) == name
    is_ring &= model.tensor(read[-1]).shape == model.tensor(assigned).shape
    is_exact = {model.tensor(index).quantization for index in written + read} <= {None, joined.quantization}
    if not (is_ring and is_exact and join.option("Axis") % len(joined.shape) == 1):
        return {}
    if start is None or name not in start.assigned:
        return {written[-1]: 0}
    first = start.model.constant(start.assigned[name][-1])
    if first is None or not first.size:
        return {}
    model.spend(first.shape, 1)
    value, numbers = float(first.flat[0]), joined.quantization
    if first.dtype.kind == "i" and numbers:
        value = numbers.scale * (value - numbers.zero_point)
    return {written[-1]: value} if (first == first.flat[0]).all() else {}


def _is_state(graph: _Graph, start: _Graph | None, first: int, last: int) -> bool:
    """Whether a loop's input is read from a variable that starts as zeros, and gets that output alone."""
    reader = graph.producers.get(graph.unconverted(first))
    if (
        not reader
        or reader.kind != "READ_VARIABLE"
        or not reader.inputs
        or not (name := graph.variable(reader))
    ):
        return False
    assigned = graph.assigned.get(name, [])
    if len(assigned) != 1 or graph.unconverted(assigned[0]) != last:
        return False
    if start is None or name not in start.assigned:
        return True
    index = start.unconverted(start.assigned[name][-1])
    if (values := start.model.constant(index)) is None:
        return False
    graph.model.spend(values.shape, 1)
    return bool((values == start.model.tensor(index).stored(np.zeros(()))).all())


def _find_states(graph: _Graph, start: _Graph | None) -> None:
    model = graph.model
    for loop in (each for each in model.operators if each.kind == "WHILE"):
        if -1 in loop.inputs:
            raise FormatError("the file is damaged: a WHILE lacks an input")
        for place, ends in enumerate(zip(loop.inputs, loop.outputs, strict=False)):
            with contextlib.suppress(Unsupported):
                if _is_state(graph, start, *ends):
                    loop.inputs[place] = -1
    states = {}
    for reader in (each for each in model.operators if each.kind == "READ_VARIABLE"):
        with contextlib.suppress(Unsupported, LookupError):
            last = graph.unconverted(graph.assigned[graph.variable(reader)][0])
            if _is_state(graph, start, reader.outputs[0], last):
                states[reader.outputs[0]] = last
    gather_cells(model, states)


def find_variables(model: Model) -> None:
    """Makes a PAST of each ring's CONCATENATION, and takes each state out of its WHILE's inputs.

    An unrolled layer becomes one operator. Other variables stay, to be refused.
    """
    graph, rings = _Graph(model), dict[int, float]()
    calls = [each for each in model.operators if each.kind == "CALL_ONCE"]
    start = _Graph(model.subgraph(calls[0].option("InitSubgraphIndex"))) if calls else None
    for name in filter(None, graph.assigned):
        try:
            rings |= _ring(graph, start, name)
        except FormatError:
            raise
        except (Unsupported, *MALFORMED):
            continue
    for each in model.operators:
        if each.kind == "CONCATENATION" and each.outputs and each.outputs[0] in rings:
            each.kind, each.inputs, each.first_value = "PAST", each.inputs[1:], rings[each.outputs[0]]
    _find_states(graph, start)
