"""A recurrent layer's cell, and its steps spelled out where none of our layers has its activations."""

from __future__ import annotations

import functools
from typing import NamedTuple

from timlpy._formats.importing.allowance import Array, Unsupported
from timlpy._formats.importing.tensors.arithmetic import between
from timlpy._formats.importing.tensors.moves import concatenate
from timlpy._formats.importing.tensors.scaling import affine, clip
from timlpy._formats.importing.tensors.selection import select
from timlpy._formats.importing.tensors.views import TensorView
from timlpy._formats.keras.file.layers import KerasLayer
from timlpy._formats.keras.nodes import KerasNode
from timlpy._formats.keras.ops.activations import activation_of, apply
from timlpy._formats.keras.ops.dense import bias_of, product
from timlpy._formats.messages import plain

MAX_UNROLLED_STEPS = 512
_GATES = {"LSTM": 4, "GRU": 3, "SimpleRNN": 1}


class Cell(NamedTuple):
    kind: str
    units: int
    activation: str | KerasLayer
    gate: str | KerasLayer  # the gates' activation
    resets_after: bool
    kernel: Array
    recurrent_kernel: Array
    bias: Array | None
    recurrent_bias: Array | None

    @classmethod
    def of(cls, node: KerasNode, features: int) -> Cell:
        kind, units = node.layer.kind, node.integer("units")
        width, resets_after = _GATES[kind] * units, kind == "GRU" and node.flag("reset_after")
        functions = (
            activation_of(node, default="tanh"),
            activation_of(node, "recurrent_activation", "sigmoid"),
        )
        kernels = node.weight("kernel", (features, width)), node.weight("recurrent_kernel", (units, width))
        bias = bias_of(node, 2, width) if resets_after else bias_of(node, width)
        if resets_after and bias is not None:
            return cls(kind, units, *functions, resets_after, *kernels, bias[0], bias[1])
        return cls(kind, units, *functions, resets_after, *kernels, bias, None)

    @property
    def parts(self) -> tuple[str, ...]:
        """Those of its state."""
        return ("output", "cell") if self.kind == "LSTM" else ("output",)


def unrolled(
    node: KerasNode, cell: Cell, x: TensorView, firsts: list[TensorView], backwards: bool, suffix: str
) -> list[TensorView]:
    """Each step's output, in the input's order, and then the last states."""
    batch, steps, _ = x.shape
    functions = f"activation={_shown(cell.activation)}"
    if cell.gate != "sigmoid":
        functions = f"recurrent_activation={_shown(cell.gate)}"
    if node.flag("stateful"):
        raise Unsupported(f"stateful=True with {functions}, which has to be unrolled")
    if steps > MAX_UNROLLED_STEPS:
        raise Unsupported(
            f"{functions} has to be unrolled, and its {steps} steps exceed {MAX_UNROLLED_STEPS}"
        )
    node.file.count_operands(10 * steps)
    node.unrolled.append(node.name)
    node.note(
        f"{functions} is unrolled, with a copy of the recurrent weights for each step, "
        "so the layer must be frozen for training"
    )
    driven = product(node, x, cell.kernel, cell.bias, suffix)
    stepper = _Stepper(node, cell, suffix)
    states, outputs = firsts, {}
    for index in reversed(range(steps)) if backwards else range(steps):
        drive = select(node.file, driven, 1, range(index, index + 1)).reshape((batch, driven.shape[2]))
        drive = drive.by_channel([1])
        if not states:
            states = [clip(select(node.file, drive, 1, range(cell.units)), 0, 0)] * len(cell.parts)
        states = stepper.step(drive, *states)
        outputs[index] = states[0].reshape((batch, 1, cell.units))
    return [concatenate([outputs[index] for index in range(steps)], 1), *states]


def _shown(function: str | KerasLayer) -> str:
    return repr(plain(function if isinstance(function, str) else function.kind))


class _Stepper:
    """`drive` is the product of one step's input with the kernel, and its bias."""

    def __init__(self, node: KerasNode, cell: Cell, suffix: str) -> None:
        self._node, self._cell, self._suffix = node, cell, suffix
        self._add = functools.partial(between, node.file, "Add")
        self._times = functools.partial(between, node.file, "Mul")
        self._activation = functools.partial(apply, node, function=cell.activation)
        self._gate = functools.partial(apply, node, function=cell.gate)

    def step(self, drive: TensorView, output: TensorView, *rest: TensorView) -> list[TensorView]:
        if self._cell.kind == "GRU":
            return [self._gru(drive, output)]
        sums = self._add(drive, self._fed_back(output, slice(None)))
        if self._cell.kind == "SimpleRNN":
            return [self._activation(sums)]
        entry, forget, candidate, way_out = self._gates(sums)
        kept = self._times(self._gate(forget), rest[0])
        state = self._add(kept, self._times(self._gate(entry), self._activation(candidate)))
        return [self._times(self._gate(way_out), self._activation(state)), state]

    def _gru(self, drive: TensorView, output: TensorView) -> TensorView:
        cell, driven = self._cell, self._gates(drive)
        fed = self._gates(self._fed_back(output, slice(None if cell.resets_after else 2 * cell.units)))
        update, reset = (self._gate(self._add(driven[gate], fed[gate])) for gate in range(2))
        if cell.resets_after:
            recalled = self._times(reset, fed[2])
        else:
            recalled = self._fed_back(self._times(reset, output), slice(2 * cell.units, None))
        candidate = self._activation(self._add(driven[2], recalled))
        share = affine(self._node.file, update, -1.0, 1.0)
        return self._add(self._times(update, output), self._times(share, candidate))

    def _fed_back(self, output: TensorView, columns: slice) -> TensorView:
        kernel, bias = self._cell.recurrent_kernel[:, columns], self._cell.recurrent_bias
        return product(self._node, output, kernel, bias, f"{self._suffix}/recurrent")

    def _gates(self, sums: TensorView) -> list[TensorView]:
        units = self._cell.units
        return [
            select(self._node.file, sums, 1, range(at, at + units)) for at in range(0, sums.shape[1], units)
        ]
