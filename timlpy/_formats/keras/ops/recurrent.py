"""LSTM, GRU, SimpleRNN and Bidirectional."""

from __future__ import annotations

from typing import Any

import numpy as np

from timlpy._formats.importing.allowance import Array, Unsupported
from timlpy._formats.importing.graph import Step
from timlpy._formats.importing.tensors.moves import concatenate
from timlpy._formats.importing.tensors.selection import final_state, select
from timlpy._formats.importing.tensors.views import TensorView, Value
from timlpy._formats.keras.file.weights import RECURRENT
from timlpy._formats.keras.nodes import KerasNode, converts
from timlpy._formats.keras.ops.cells import Cell, unrolled
from timlpy._formats.keras.ops.merging import merged
from timlpy._formats.keras.ops.training import LEFT_OUT
from timlpy._formats.messages import plain

_IGNORED = [
    "unroll",
    "implementation",
    "unit_forget_bias",
    "use_cudnn",
    "zero_output_for_mask",
    "input_length",
]
_ACTIVATIONS = {
    "LSTM": ("tanh", "sigmoid", "relu", "relu6"),
    "GRU": ("tanh",),
    "SimpleRNN": ("tanh", "relu", "sigmoid"),
}
_MERGES = {"sum": "Add", "mul": "Multiply", "ave": "Average"}


def _run(node: KerasNode, suffix: str = "", *, turns: bool = False) -> list[TensorView]:
    """The output, and any states. A sequence is in the order of its making, or with `turns` the reverse."""
    node.choice("time_major", (False,))
    x = node.view(rank=3)
    if x.sizes[0] > 1:
        raise Unsupported("it is unsupported inside a TimeDistributed")
    cell = Cell.of(node, x.shape[2])
    firsts = [node.view(index) for index in range(1, len(node.inputs))]
    if firsts and [first.shape for first in firsts] != [(x.shape[0], cell.units)] * len(cell.parts):
        raise Unsupported(
            f"its initial state does not fit; expected {len(cell.parts)} of {cell.units} values"
        )
    if firsts and node.flag("stateful"):
        raise Unsupported("both stateful=True and an initial state; expected one of them")
    if max(node.number("dropout", 0), node.number("recurrent_dropout", 0)) and node.trains:
        node.note(LEFT_OUT)
    backwards = node.flag("go_backwards")
    has_layer = cell.activation in _ACTIVATIONS[cell.kind] and cell.gate == "sigmoid"
    every, *lasts = (_as_layer if has_layer else unrolled)(node, cell, x, firsts, backwards, suffix)
    if not node.flag("return_sequences"):
        every = lasts[0]
    elif backwards != turns:
        every = select(node.file, every, 1, range(x.shape[1])[::-1])
    return [every, *lasts] if node.flag("return_state") else [every]


def _as_layer(
    node: KerasNode, cell: Cell, x: TensorView, firsts: list[TensorView], backwards: bool, suffix: str
) -> list[TensorView]:
    """Each step's output, in the input's order, and then the last states."""
    steps, units = x.shape[1], cell.units
    inputs = x.lay(range(3), x.sizes[1:]), *(first.lay(range(2), (units,)) for first in firsts)
    settings: dict[str, Any] = {"channel": units, "sequence": True, "reverse": backwards}
    settings["stateful"] = node.flag("stateful")
    weights = {"weight_ih": cell.kernel.T, "weight_hh": cell.recurrent_kernel.T}
    zeros = np.broadcast_to(np.float32(0), cell.kernel.shape[1:])
    bias = zeros if cell.bias is None else cell.bias
    if cell.kind == "GRU":
        settings["reset_after"] = cell.resets_after
        weights |= {"bias_ih": bias, "bias_hh": zeros if cell.recurrent_bias is None else cell.recurrent_bias}
        weights = {key: _reset_first(node, key, values) for key, values in weights.items()}
    else:
        settings["activation"] = cell.activation
        weights |= {"bias": bias} if cell.kind == "LSTM" else {"bias_ih": bias, "bias_hh": zeros}
    step = Step(cell.kind.removeprefix("Simple"), inputs, (steps, units), settings)
    node.give(step, weights, suffix)
    lasts = [final_state(step, part) for part in cell.parts]
    if node.flag("return_sequences") or node.flag("return_state"):
        for part, last in zip(cell.parts, lasts, strict=True):
            last.name += f"/{part}"
    return [
        TensorView.over(each, (1, *each.shape), range(len(each.shape) + 1), x.batch)
        for each in (step, *lasts)
    ]


def _reset_first(node: KerasNode, key: str, gates: Array) -> Array:
    """Keras's gates are z, r, h, where ours are r, z, n."""
    update, reset, candidate = np.split(gates, 3)
    return node.once(key, lambda: node.file.joined([reset, update, candidate]))


@converts(*RECURRENT, inputs=3, ignores=_IGNORED)
def _recurrent(node: KerasNode) -> list[Value]:
    return list(_run(node))


@converts("Bidirectional", inputs=5, ignores=["layer", "backward_layer"])
def _bidirectional(node: KerasNode) -> list[Value]:
    sequence, *firsts = node.inputs
    halves = firsts[: len(firsts) // 2], firsts[len(firsts) // 2 :]
    outputs, states = [], []
    for part, half, way in zip(node.layer.parts, halves, ("forward", "backward"), strict=True):
        if part.kind not in RECURRENT:
            raise Unsupported(f"it wraps {plain(part.kind)}; expected {', '.join(RECURRENT)}")
        inner = node.of(part, [sequence, *half])
        output, *lasts = _run(inner, f"/{way}", turns=way == "backward")
        inner.refuse_unread(_IGNORED)
        outputs.append(output)
        states += lasts
    mode = node.choice("merge_mode", ("concat", *_MERGES))
    if node.layer.config.get("merge_mode", mode) is None:
        return [*outputs, *states]
    if mode == "concat":
        return [concatenate(outputs, outputs[0].ndim - 1), *states]
    return [merged(node.file, _MERGES[mode], outputs), *states]
