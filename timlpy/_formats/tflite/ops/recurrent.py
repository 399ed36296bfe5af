"""TFLite's LSTMs, which have a tensor for each gate, in our order: i, f, g, o."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from timlpy._formats.importing.allowance import Unsupported
from timlpy._formats.importing.graph import Step
from timlpy._formats.importing.quantized_types import (
    QuantizedType,
    layer_numbers,
)
from timlpy._formats.importing.tensors.moves import concatenate
from timlpy._formats.importing.tensors.views import TensorView
from timlpy._formats.tflite.file import schema
from timlpy._formats.tflite.integers import bias_element, integer_bias, relabelled, row_scales
from timlpy._formats.tflite.nodes import Operand, TfliteNode, converts
from timlpy._layers.integers import SCALE
from timlpy._numbers.formats import INT4, INT8, INT16

# The inputs that make up each parameter.
INPUTS = {
    "weight_ih": range(1, 5),
    "weight_hh": range(5, 9),
    "weight_peephole": range(9, 12),
    "bias": range(12, 16),
    "weight_projection": range(16, 17),
    "bias_projection": range(17, 18),
}
OUTPUT_STATE, INPUT_COUNT, HIDDEN = 18, 24, 4  # the cell follows the first; the last is an intermediate
ACTIVATIONS = ("TANH", "RELU", "RELU6")
_BACKWARD, _BOTH_STATES, _AUXILIARY = 17, 35, 39  # in a bidirectional LSTM


class _Direction(NamedTuple):
    node: TfliteNode
    shift: int  # of its weights among the inputs
    state: int

    def parts(self, key: str) -> list[int]:
        """With coupled gates there is no input gate."""
        indices = [index + self.shift for index in INPUTS[key]]
        return indices[1:] if len(indices) > 1 and not self.node.has(1 + self.shift) else indices

    def has(self, key: str) -> bool:
        return self.node.has(self.parts(key)[-1])

    @property
    def is_kept(self) -> bool:
        """Whether a runtime keeps the state between calls, as it does in variables that nothing clears."""
        model, states = self.node.file, self.node.operator.inputs[self.state : self.state + 2]
        kept = {model.is_variable(index) and index not in model.written for index in states}
        if len(kept) > 1:
            raise Unsupported("only half of its state is kept between calls; expected all or none")
        return kept.pop()

    def step(self, source: Step, *, reverse: bool) -> Step:
        node = self.node
        activation = schema.ACTIVATIONS.get(node.option("FusedActivationFunction"), "unknown")
        if activation not in ACTIVATIONS:
            raise Unsupported(f"the activation {activation}; expected one of {', '.join(ACTIVATIONS)}")
        for index in (self.state, self.state + 1):
            if not node.is_constant(index) or node.floats(index).any():
                raise Unsupported("a first state; expected variables, or zeros")
        cells, outputs = node.constant(self.parts("weight_hh")[-1]).shape
        projects = self.has("weight_projection")
        shapes = {"weight_ih": (cells, source.channel), "weight_hh": (cells, outputs), "bias": (cells,)}
        shapes |= {"weight_peephole": (cells,)} if self.has("weight_peephole") else {}
        shapes |= {"weight_projection": (outputs, cells)} if projects else {}
        shapes |= {"bias_projection": (outputs,)} if projects and self.has("bias_projection") else {}
        reverse = reverse and source.shape[0] > 1
        settings: dict[str, Any] = {
            "channel": cells,
            "activation": activation.lower(),
            "sequence": True,
            "reverse": reverse,
            "stateful": self.is_kept and not reverse,
            "cifg": len(self.parts("bias")) == 3,
            "peephole": self.has("weight_peephole"),
            "cell_clip": node.option("CellClip") or None,
            "projection": outputs if projects else None,
            "projection_clip": node.option("ProjClip") or None if projects else None,
        }
        step = Step("LSTM", (source,), (source.shape[0], outputs), settings)
        if not self._give_integers(step, shapes):
            step.weights = {
                key: node.file.joined([node.floats(index, shape) for index in self.parts(key)])
                for key, shape in shapes.items()
            }
        if settings["peephole"]:
            step.weights["weight_peephole"] = step.weights["weight_peephole"].reshape(-1, cells)
        if projects:
            step.weights.setdefault("bias_projection", np.zeros(outputs, step.weights["bias"].dtype))
        return step

    def _give_integers(self, step: Step, shapes: dict[str, tuple[int, ...]]) -> bool:
        """Make the step an integer one, if its tensors allow that."""
        node, weights = self.node, {}
        cell = node.described(self.state + 1)
        output = node.described(self.state).quantization or node.output.quantization
        has_integer_cell = cell.type == "INT16" and len(cell.scales) == 1
        if not (output and output.element == node.element):
            return False
        if not has_integer_cell or step.settings["activation"] != "tanh":
            return False
        for key, shape in shapes.items():
            if key.startswith("bias"):
                weights[key] = node.file.joined(
                    [integer_bias(node, index, *shape) for index in self.parts(key)]
                )
                continue
            parts = [node.constant(index, shape) for index in self.parts(key)]
            if key == "weight_peephole":  # they have 16 bits, and our own fit 8
                scales = [node.described(index).scales for index in self.parts(key)]
                if any(len(each) != 1 for each in scales) or any(
                    (part.astype(np.int8) != part).any() for part in parts
                ):
                    return False
                parts = [part.astype(np.int8) for part in parts]
            else:
                scales = [each for index in self.parts(key) if (each := row_scales(node, index)) is not None]
            if len(scales) < len(parts):
                return False
            weights[key], weights[key + SCALE] = node.file.joined(parts), np.concatenate(scales)
        inner = {"cell": QuantizedType(2.0 ** round(math.log2(cell.scales[0])), 0, INT16)}
        if step.settings["projection"]:
            intermediates = node.file.indices(node.operator.table.IntermediatesAsNumpy())
            hidden = node.file.tensor(intermediates[HIDDEN]).quantization
            if hidden is None or hidden.element != output.element:
                return False
            inner["hidden"] = hidden
        matrices = [key for key, shape in shapes.items() if len(shape) == 2]
        tensors = [node.operator.inputs[index] for key in matrices for index in self.parts(key)]
        element = INT4 if set(map(node.file.weight_element, tensors)) == {INT4} else INT8
        sources, sums = [step.inputs[0].quantization], bias_element(node, weights["bias"])
        step.weights, step.quantized = weights, layer_numbers(output, sources, inner, element, sums)
        return True


def _run(node: TfliteNode, x: TensorView, direction: _Direction, *, reverse: bool = False) -> TensorView:
    order = (1, 0, 2) if node.option("TimeMajor") else (0, 1, 2)
    x = x.transpose(order)
    x.keep_samples_apart([1, 2])
    if x.sizes[0] != 1:
        raise Unsupported(f"{x.sizes[0]} sequences in a sample; expected one")
    step = direction.step(x.lay(range(3), x.sizes[1:]), reverse=reverse)
    y = TensorView.over(step, (1, *step.shape), range(3), x.batch).transpose(order)
    return relabelled(y, node.output.quantization) if node.output.quantization else y


@converts("UNIDIRECTIONAL_SEQUENCE_LSTM", "LSTM")
def _lstm(node: TfliteNode) -> TensorView:
    if any(map(node.has, range(OUTPUT_STATE + 2, INPUT_COUNT))):
        raise Unsupported("layer normalisation inside it")
    if node.option("KernelType") or node.option("DiagonalRecurrentTensors"):
        raise Unsupported("the basic kernel, or diagonal weights; expected the full LSTM")
    x, direction = node.view(), _Direction(node, 0, OUTPUT_STATE)
    if node.kind == "LSTM" and x.ndim == 2:  # one step
        y = _run(node, x.reshape((x.shape[0], 1, x.shape[1])), direction)
        return y.reshape(y.shape[::2])
    return _run(node, node.view(rank=3), direction)


@converts("BIDIRECTIONAL_SEQUENCE_LSTM")
def _bidirectional_lstm(node: TfliteNode) -> Operand | list[Operand]:
    if node.has(_AUXILIARY):
        raise Unsupported("an auxiliary input")
    x = node.view(rank=3)
    both = [
        _run(node, x, _Direction(node, _BACKWARD * way, _BOTH_STATES + 2 * way), reverse=bool(way))
        for way in range(2)
    ]
    return concatenate(both, 2) if node.option("MergeOutputs") else list(both)
