"""An ONNX model under construction, a layer as its writer sees it, and the table of writers."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import onnx
from numpy.typing import ArrayLike, NDArray

from timlpy._formats.exporting import Writers
from timlpy._layers.known import read_rows
from timlpy._layers.weights import Parameter

SWAP_STEPS_AND_FEATURES = (0, 2, 1)
OPSET = 17
IR_VERSION = 8  # the one that came with the opset, so that older runtimes open the file
PRODUCER = "timlpy"


class Initializer(NamedTuple):
    """A constant whose `pieces`, in C order, are read only when the file is written."""

    name: str
    dtype: np.dtype[Any]
    shape: tuple[int, ...]
    pieces: Iterable[NDArray[Any]]


class Carried(NamedTuple):
    """A part of a layer's state, with the names of the input and the output that carry it."""

    first: str
    last: str
    shape: tuple[int, ...]


class Builder:
    """Adds nodes and constants, and names their tensors after `scope`, the layer being written."""

    def __init__(self, reserved: Iterable[str], *, carries_state: bool) -> None:
        self.model = onnx.ModelProto(ir_version=IR_VERSION, producer_name=PRODUCER)
        self.model.opset_import.add(domain="", version=OPSET)
        self.model.graph.name = PRODUCER
        self.scope = ""
        self.initializers: list[Initializer] = []
        self.carried: dict[tuple[str, str], Carried] = {}  # by layer and part, as is the next
        self.last_states: dict[tuple[str, str], str] = {}
        self.early_rows: dict[str, str] = {}  # of a stream's layers: how many of a sample's are warm-up
        self._carries_state = carries_state
        self._taken = set(reserved)
        self._nodes: list[onnx.NodeProto] = []
        self._transposed: dict[str, tuple[str, Sequence[int]]] = {}

    def _fresh(self, wanted: str) -> str:
        name, ordinal = wanted, 1
        while name in self._taken:
            ordinal += 1
            name = f"{wanted}_{ordinal}"
        self._taken.add(name)
        return name

    def constant(self, key: str, values: ArrayLike, dtype: type = np.float32) -> str:
        name = self._fresh(f"{self.scope}.{key}")
        array: NDArray[Any] = np.asarray(values, dtype)
        self.initializers.append(Initializer(name, array.dtype, array.shape, [array]))
        return name

    def weights(
        self, key: str, parameter: Parameter, shape: Sequence[int], pieces: Iterable[NDArray[Any]]
    ) -> str:
        """A float32 tensor of a parameter's values, which the file stores in the parameter's own type."""
        name = stored = self._fresh(f"{self.scope}.{key}")
        if parameter._dtype != np.float32:
            stored = self._fresh(f"{name}.{parameter._dtype}")
            self._nodes.append(
                onnx.helper.make_node("Cast", [stored], [name], name, to=onnx.TensorProto.FLOAT)
            )
        self.initializers.append(Initializer(stored, parameter._dtype, tuple(shape), pieces))
        return name

    def integers(self, key: str, values: Sequence[int]) -> str:
        return self.constant(key, values, np.int64)

    def node(self, op: str, *inputs: str, **attributes: Any) -> str:
        """Add a node, and return the name of its output."""
        return self.results(op, 1, *inputs, **attributes)[0]

    def results(self, op: str, count: int, *inputs: str, **attributes: Any) -> list[str]:
        names = [self._fresh(f"{self.scope}/{op}") for _ in range(count)]
        self._nodes.append(onnx.helper.make_node(op, inputs, names, names[0], **attributes))
        return names

    def first_state(self, part: str, shape: tuple[int, ...]) -> str:
        """The input for a part of the layer's state; or nothing, where each call starts from zeros."""
        if not self._carries_state:
            return ""
        first, last = (self._fresh(f"{self.scope}.{part}.{end}") for end in ("in", "out"))
        self.carried[self.scope, part] = Carried(first, last, shape)
        return first

    def last_state(self, part: str, tensor: str) -> None:
        self.last_states[self.scope, part] = tensor
        if carried := self.carried.get((self.scope, part)):
            self._nodes.append(onnx.helper.make_node("Identity", [tensor], [carried.last], carried.last))

    def reshape(self, tensor: str, sample: Sequence[int]) -> str:
        return self.node("Reshape", tensor, self.integers("shape", [-1, *sample]))

    def transpose(self, tensor: str, axes: Sequence[int]) -> str:
        """Transpose, merging with a transposition just before, as between two LSTMs or 1-D convolutions."""
        if tensor in self._transposed:
            tensor, first = self._transposed[tensor]
            axes = [first[axis] for axis in axes]
        if list(axes) == sorted(axes):
            return tensor
        result = self.node("Transpose", tensor, perm=list(axes))
        self._transposed[result] = tensor, axes
        return result

    def finish(self, names: dict[str, str], outputs: Sequence[str]) -> None:
        """Give tensors their final `names`, and keep the nodes that lead to the (renamed) `outputs`."""
        needed, kept = set(outputs), []
        for node in reversed(self._nodes):
            for tensors in (node.input, node.output):
                tensors[:] = [names.get(tensor, tensor) for tensor in tensors]
            node.output[:] = [tensor if tensor in needed else "" for tensor in node.output]
            while node.output and not node.output[-1]:
                node.output.pop()
            if node.output:
                needed.update(node.input)
                kept.append(node)
        self.model.graph.node.extend(reversed(kept))


@dataclass
class LayerContext:
    """A layer as its writer sees it."""

    layer: Any
    inputs: list[str]
    shapes: list[tuple[int, ...]]  # of a sample of each input

    @property
    def settings(self) -> Any:
        return self.layer._settings

    @property
    def shape(self) -> tuple[int, ...]:
        return self.shapes[0]

    @property
    def x(self) -> str:
        return self.inputs[0]

    @property
    def channel_axis(self) -> int:
        return 2 if len(self.shape) == 2 else 1

    @property
    def per_channel(self) -> tuple[int, ...]:
        """The shape in which one value a channel broadcasts over the input."""
        return (self.shape[0], 1, 1) if len(self.shape) == 3 else self.shape[-1:]

    def stored(self, onx: Builder, *keys: str, shape: Sequence[int] | None = None) -> list[str]:
        """Tensors for those of the parameters that the layer has, in their own shapes or in `shape`."""
        found = {key: self.layer._parameters[key] for key in keys if key in self.layer._parameters}
        return [onx.weights(key, each, shape or each.shape, read_rows(each)) for key, each in found.items()]


# Adds a layer's nodes and returns its tensor, or raises Unsupported for what ONNX can't express.
Writer = Callable[[Builder, LayerContext], str]

WRITERS = Writers[Writer]()
writes = WRITERS.register


def channels_first(writer: Writer) -> Writer:
    """ONNX wants a sequence as (channel, steps) for convolution, pooling and batch normalisation."""

    def transposing(onx: Builder, ctx: LayerContext) -> str:
        if len(ctx.shape) != 2:
            return writer(onx, ctx)
        ctx.inputs = [onx.transpose(ctx.x, SWAP_STEPS_AND_FEATURES)]
        return onx.transpose(writer(onx, ctx), SWAP_STEPS_AND_FEATURES)

    return transposing
