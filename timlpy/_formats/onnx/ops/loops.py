"""The Loop that tf2onnx writes for a recurrent layer which it does not fuse."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import ClassVar

import numpy as np
import onnx

from timlpy._formats.importing.allowance import Array, Unsupported
from timlpy._formats.importing.conversion import MALFORMED, described
from timlpy._formats.importing.loops.body import Body, Counted, Item, known, operand, traced, weights
from timlpy._formats.importing.loops.driver import Loop, as_layer
from timlpy._formats.importing.loops.trace import Matrix, NotRecurrent, Trace, Traced
from timlpy._formats.importing.nodes import Converter
from timlpy._formats.importing.tensors.views import Pending, TensorView, Value
from timlpy._formats.messages import plain
from timlpy._formats.onnx.file.operators import Operator, operators_of
from timlpy._formats.onnx.nodes import CONVERTERS, FOLDERS, OnnxNode, allows
from timlpy._formats.onnx.ops.recurrent import BatchOnTimeAxis
from timlpy.errors import FormatError

_BINARY = {"Add": "add", "Sub": "subtract", "Mul": "multiply"}
_FUNCTIONS = {"Tanh": "tanh", "Sigmoid": "sigmoid", "Relu": "relu"}
_OF_ONE_TENSOR = (
    "Identity",
    "Reshape",
    "Flatten",
    "Squeeze",
    "Unsqueeze",
    "Transpose",
    "Slice",
    "Gather",
    "Split",
)


def read_from_outside(graph: onnx.GraphProto) -> list[str]:
    operators = operators_of(graph)
    own = {value.name for value in (*graph.input, *graph.initializer)}
    own.update(name for operator in operators for name in operator.outputs)
    read = [
        *(name for operator in operators for name in operator.inputs),
        *(each.name for each in graph.output),
    ]
    return [name for name in dict.fromkeys(read) if name and name not in own]


class _Graph(Body[Operator]):
    """The tensors that it reads from `outside` are further inputs."""

    CONVERTERS, FOLDERS = CONVERTERS, FOLDERS
    MOVING: ClassVar[dict[str, slice]] = {**dict.fromkeys(_OF_ONE_TENSOR, slice(1)), "Concat": slice(None)}
    FILLING: ClassVar[dict[str, int]] = {"ConstantOfShape": 0, "Expand": 1}
    COUNTING = ("Add", "Sub", "Cast")
    COMPARING = ("Less", "LessOrEqual", "Greater", "GreaterOrEqual")
    AND, SHAPE = "And", "Shape"

    def __init__(self, loop: OnnxNode, outside: Sequence[str]) -> None:
        graph, self._loop = loop.attributes["body"], loop
        operators = operators_of(graph)
        inputs, outputs = ([value.name for value in ends] for ends in (graph.input, graph.output))
        super().__init__(loop.file, operators, [*inputs, *outside], outputs)
        self._initializers = {tensor.name: tensor for tensor in graph.initializer}
        self._aliases = {each.outputs[0]: each.inputs[0] for each in operators if each.kind == "Identity"}
        self._matrices: dict[tuple[str, bool], Matrix] = {}

    def origin(self, name: object) -> object:
        """A tensor's name before any Identity."""
        while isinstance(name, str) and name in self._aliases:
            name = self._aliases[name]
        return name

    def stored(self, key: str) -> Array | None:
        return self._loop.file.tensor(self._initializers[key]) if key else None

    def _node(self, operator: Operator, arrays: Sequence[Array | None]) -> OnnxNode:
        loop = self._loop
        return OnnxNode(loop.file, list(arrays), operator.proto, operator.attributes(), loop.opset, ())

    def fold(self, converter: Converter, operator: Operator, arrays: list[Array | None]) -> Sequence[object]:
        node = self._node(operator, arrays)
        for name, value in node.attributes.items():
            if not allows(converter.rules.get(name, ()), value):
                raise NotRecurrent(
                    f"its body's {operator.kind} has the attribute {plain(name)}={value!r:.60}"
                )
        return converter.results(node)

    def compute(self, trace: Trace, operator: Operator, operands: list[Item | None]) -> Item | None:
        kind = operator.kind
        if kind in _FUNCTIONS:
            return trace.elementwise(_FUNCTIONS[kind], [traced(operands[0])])
        if kind in _BINARY:
            return trace.elementwise(_BINARY[kind], [operand(operands[side]) for side in range(2)])
        if kind not in ("MatMul", "Gemm"):
            return None
        x, node = traced(operands[0]), self._node(operator, [None, weights(operands[1])])
        options = node.attributes
        if options.get("transA") or options.get("alpha", 1) != 1 or options.get("beta", 1) != 1:
            raise NotRecurrent("its body's Gemm has factors, or transposes its input")
        key = operator.inputs[1], bool(options.get("transB"))
        if key not in self._matrices:
            self._matrices[key] = Matrix(node.weights(1) if key[1] else node.weights(1).T)
        y = Traced(trace.product(x, self._matrices[key]).numbers.reshape(*x.numbers.shape[:-1], -1))
        if len(operands) > 2 and operands[2] is not None:
            return trace.elementwise("add", [y, operand(operands[2])])
        return y


class _Loop(Loop):
    """What its body reads from outside counts as further variables, which stay as they are."""

    def __init__(self, node: OnnxNode, outside: Mapping[str, Value]) -> None:
        self._body = body = _Graph(node, list(outside))
        self._limit = node.constant(0).item() if node.has(0) else np.inf
        self._condition = bool(node.constant(1).item()) if node.has(1) else None
        self.count = count = len(node.inputs) - 2
        if len(body.outputs) <= count or len(body.inputs) != 2 + count + len(outside):
            raise Unsupported(f"a body whose inputs and outputs do not fit its {count} variables")
        self.firsts = [node.tensor(2 + place) for place in range(count)]
        self.firsts += [
            each.force(node.file) if isinstance(each, Pending) else each for each in outside.values()
        ]
        self.fixed = {
            place
            for place in range(len(self.firsts))
            if place >= count or body.origin(body.outputs[1 + place]) == body.inputs[2 + place]
        }

    def starts(self, trace: Trace, variables: list[Item]) -> bool:
        return self._limit > 0 and self._condition is not False

    def turn(self, trace: Trace, variables: list[Item], index: int) -> tuple[list[Item], bool]:
        truth, *new = self._body.run(trace, [Counted(np.array(index)), np.array(True), *variables])
        goes_on = index + 1 < self._limit and (self._condition is None or bool(known(truth).item()))
        return [*new[: self.count], *variables[self.count :], *new[self.count :]], goes_on


def recurrent_loop(node: OnnxNode, outside: Mapping[str, Value]) -> list[Value]:
    loop = _Loop(node, outside)
    try:
        results = as_layer(node.file, loop)
    except (Unsupported, *MALFORMED) as error:
        views = (each for each in loop.firsts if isinstance(each, TensorView))
        if isinstance(error, FormatError) or not any(x.ndim == 3 and x.sizes[0] < x.shape[0] for x in views):
            raise
        raise BatchOnTimeAxis(described(error)) from None
    return results[: loop.count] + results[len(loop.firsts) :]
