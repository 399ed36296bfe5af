"""The WHILE that Keras writes for a recurrent layer, and TensorFlow's lists of tensors around it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import ClassVar

import numpy as np

from timlpy._formats.importing.allowance import Array, Unsupported
from timlpy._formats.importing.loops.body import Body, Item, TensorList, known, operand, traced, weights
from timlpy._formats.importing.loops.driver import First, Loop, as_layer
from timlpy._formats.importing.loops.trace import Matrix, NotRecurrent, Trace, Traced
from timlpy._formats.importing.nodes import Converter
from timlpy._formats.importing.tensors.views import Value
from timlpy._formats.tflite.cells import CELL
from timlpy._formats.tflite.file import schema
from timlpy._formats.tflite.file.model import Model, Operator
from timlpy._formats.tflite.integers import row_scales
from timlpy._formats.tflite.nodes import CONVERTERS, FOLDERS, TfliteNode, converts
from timlpy._formats.tflite.ops.dense import check_fully_connected

_BINARY = {"ADD": "add", "SUB": "subtract", "MUL": "multiply"}
_FUNCTIONS = {"TANH": "tanh", "LOGISTIC": "sigmoid", "RELU": "relu", "RELU6": "relu6"}
_OF_ONE_TENSOR = (
    "RESHAPE", "SQUEEZE", "EXPAND_DIMS", "TRANSPOSE", "SLICE", "STRIDED_SLICE", "GATHER", "SPLIT_V", "UNPACK",
)  # fmt: skip


def _on_lists(*names: str) -> list[str]:
    return [f"custom {prefix}TensorList{name}" for name in names for prefix in ("Flex", "")]


class _Subgraph(Body[Operator]):
    CONVERTERS, FOLDERS = CONVERTERS, FOLDERS
    MOVING: ClassVar[dict[str, slice]] = {
        **dict.fromkeys(_OF_ONE_TENSOR, slice(1)),
        **dict.fromkeys(("CONCATENATION", "PACK"), slice(None)),
        "SPLIT": slice(1, 2),
    }
    FILLING: ClassVar[dict[str, int]] = {"FILL": 0, "BROADCAST_TO": 1}
    COUNTING = ("ADD", "SUB", "CAST")
    COMPARING = ("LESS", "LESS_EQUAL", "GREATER", "GREATER_EQUAL")
    AND, SHAPE = "LOGICAL_AND", "SHAPE"

    def __init__(
        self, model: Model, operators: Sequence[Operator], inputs: Sequence[int], outputs: Sequence[int]
    ) -> None:
        super().__init__(model.whole, operators, inputs, outputs)
        self.model = model
        self._matrices: dict[int, Matrix] = {}

    def stored(self, key: int) -> Array | None:
        if key < 0:
            return None
        if (values := self.model.constant(key)) is None:
            raise Unsupported("its body reads a tensor before anything defines it")
        return values

    def fold(self, converter: Converter, operator: Operator, arrays: list[Array | None]) -> Sequence[object]:
        if operator.kind in self.MOVING and operator.option("FusedActivationFunction"):
            raise NotRecurrent(f"its body has a {operator.kind} with an activation")
        return converter.results(TfliteNode(self.model, list(arrays), operator, False))

    def compute(self, trace: Trace, operator: Operator, operands: list[Item | None]) -> Item | None:
        kind = operator.kind
        if kind in ("QUANTIZE", "DEQUANTIZE"):
            return operands[0]
        if kind in _on_lists("GetItem"):
            return Traced(np.asarray(traced(operands[0]).numbers[known(operands[1]).item()]))
        if (
            kind in _on_lists("SetItem")
            and isinstance(items := operands[0], TensorList)
            and not items.written
        ):
            return TensorList(items.length, (known(operands[1]).item(), traced(operands[2])))
        constants = [each if isinstance(each, np.ndarray) else None for each in operands]
        node = TfliteNode(self.model, list(constants), operator, False)
        numbers = node.output.quantization
        if not (numbers or node.output.is_float):
            return None
        if kind in _FUNCTIONS:
            return trace.elementwise(_FUNCTIONS[kind], [traced(operands[0])], numbers)
        if kind in _BINARY:
            y = trace.elementwise(_BINARY[kind], [_real(node, operands, side) for side in range(2)], numbers)
        elif kind == "FULLY_CONNECTED":
            y = self._fully_connected(trace, node, operands)
        else:
            return None
        activation = schema.ACTIVATIONS.get(node.option("FusedActivationFunction"), "unknown")
        if activation == "NONE":
            return y
        if activation not in _FUNCTIONS:
            raise NotRecurrent(f"its body has the fused activation {activation}")
        return trace.elementwise(_FUNCTIONS[activation], [y], numbers)

    def _fully_connected(self, trace: Trace, node: TfliteNode, operands: list[Item | None]) -> Traced:
        x, integers, (source, key, *_) = traced(operands[0]), weights(operands[1]), node.operator.inputs
        check_fully_connected(node)
        if key not in self._matrices:
            matrix = self._matrices[key] = Matrix(node.floats(1))
            if (scales := row_scales(node, 1)) is not None:
                matrix.integers, matrix.scales, matrix.element = (
                    integers,
                    scales,
                    self.model.weight_element(key),
                )
                matrix.source = self.model.tensor(source).quantization
        y = trace.product(x, self._matrices[key], node.output.quantization)
        if len(operands) > 2 and operands[2] is not None:
            y = trace.elementwise("add", [y, _real(node, operands, 2)], node.output.quantization)
        return Traced(y.numbers.reshape(*x.numbers.shape[:-1], -1)) if node.option("KeepNumDims") else y


def _subgraph(node: TfliteNode, option: str) -> _Subgraph:
    model = node.file.subgraph(node.option(option))
    return _Subgraph(model, model.operators, model.inputs, model.outputs)


def _zeros(model: Model, index: int) -> Array:
    return np.broadcast_to(np.float32(0), model.tensor(index).shape)


def _real(node: TfliteNode, operands: list[Item | None], index: int) -> Traced | Array:
    return node.floats(index) if node.has(index) else operand(operands[index])


class _While(Loop):
    """An input that is left out is a state that the file keeps in a variable; see `variables.py`."""

    def __init__(self, node: TfliteNode) -> None:
        self._condition = _subgraph(node, "CondSubgraphIndex")
        self._body = body = _subgraph(node, "BodySubgraphIndex")
        if not len(node.inputs) == len(body.inputs) == len(body.outputs):
            raise Unsupported(f"a body of {len(body.inputs)} inputs and {len(body.outputs)} outputs")
        places = range(len(node.inputs))
        self.fixed = {place for place in places if body.inputs[place] == body.outputs[place]}
        self.kept = {place for place in places if not node.has(place)}
        self.firsts = [self._first(node, place) for place in places]

    def _first(self, node: TfliteNode, place: int) -> First:
        if place in self.kept:
            return _zeros(self._body.model, self._body.inputs[place])
        if isinstance(value := node.value(place), TensorList):
            return value
        is_quantized = node.is_constant(place) and len(node.described(place).scales)
        return node.floats(place) if is_quantized and place not in self.fixed else node.tensor(place)

    def starts(self, trace: Trace, variables: list[Item]) -> bool:
        (truth,) = self._condition.run(trace, variables)
        return bool(known(truth).item())

    def turn(self, trace: Trace, variables: list[Item], index: int) -> tuple[list[Item], bool]:
        new = self._body.run(trace, variables)
        return new, self.starts(trace, new)


@converts("WHILE", has_any_types=True)
def _while(node: TfliteNode) -> list[Value]:
    return as_layer(node.file, _While(node))


class _OneTurn(Loop):
    """An unrolled layer, as a loop whose variables are its states and then its input."""

    def __init__(self, node: TfliteNode) -> None:
        cell = node.operator
        self._body = _Subgraph(
            node.file, cell.body, [*cell.states, *cell.inputs], [*cell.outputs, *cell.inputs]
        )
        self.firsts = [*(_zeros(node.file, index) for index in cell.states), node.view()]
        self.kept, self.fixed = range(len(cell.states)), [len(cell.states)]

    def starts(self, trace: Trace, variables: list[Item]) -> bool:
        return True

    def turn(self, trace: Trace, variables: list[Item], index: int) -> tuple[list[Item], bool]:
        return self._body.run(trace, variables), False


@converts(CELL, has_any_types=True)
def _unrolled(node: TfliteNode) -> list[Value]:
    return as_layer(node.file, _OneTurn(node))[:-1]


@converts(*_on_lists("Reserve"))
def _empty_list(node: TfliteNode) -> TensorList:
    (length,) = node.integers(1)
    return TensorList(length)


@converts(*_on_lists("FromTensor", "Stack"), has_any_types=True)
def _full_list(node: TfliteNode) -> Value:
    """A list that is full stays one tensor here."""
    return node.tensor()
