"""Turns an LSTM's or a GRU's time loop into one op, where a work-group can hold a sample's state."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from typing import Any

from timlpy._backends.gpu.driver import Device
from timlpy._backends.gpu.launches import Launcher
from timlpy._ir import Loop, Op, Program, Step, View
from timlpy._numbers.packing import PANEL
from timlpy._support.sizes import round_up

# Each sample reads all the weights at every step. Beyond this, a launch for each product is faster.
_MOST_WEIGHT_BYTES = 1 << 20

_Arguments = dict[str, Any]


def fuse_loops(program: Program, device: Device) -> Program:
    fused: Program = []
    for step in program:
        if isinstance(step, Loop) and (whole := _whole_sequence(step, device)):
            # The op reads its first state itself, so it needs no copies to prepare that.
            for part in ("output", "cell"):
                if last := whole.arguments.get(f"last_{part}"):
                    start = next(op for op in reversed(fused) if _copies_into(op, last))
                    assert isinstance(start, Op)
                    whole.arguments[f"first_{part}"] = start.arguments["input"]
                    fused = [op for op in fused if op is not start]
            step = whole
        fused.append(step)
    return fused


def local_floats(kind: str, op: Launcher | Mapping[str, Any]) -> int:
    """The local memory in which lstm_sequence or gru_sequence keeps its vectors."""
    features, gates, outputs = (
        op[name].channels if op[name] else 0 for name in ("input", "shift", "last_output")
    )
    others = [op["last_cell"].channels] * 2 if kind == "lstm_sequence" else [gates, outputs, outputs + PANEL]
    return sum(round_up(count, PANEL) for count in (features, gates, outputs, *others))


def _copies_into(step: Step, target: View) -> bool:
    return isinstance(step, Op) and step.kind == "copy" and step.arguments["output"].buffer is target.buffer


def _whole_sequence(loop: Loop, device: Device) -> Op | None:
    """A step is the input's product unless hoisted, the recurrent one, the layer's own ops, and any copy."""
    body = [op for op in loop.body if isinstance(op, Op)]
    products = next(index for index, op in enumerate(body) if op.kind != "conv")
    copied = body[-1].kind == "copy"
    own = body[products : len(body) - copied]
    if (kinds := tuple(op.kind for op in own)) not in _FUSED:  # as with a stream's warm-up
        return None
    kind, arguments_of = _FUSED[kinds]
    *entry, recurrent = (op.arguments for op in body[:products])
    arguments = {
        **arguments_of(recurrent, *(op.arguments for op in own)),
        "steps": loop.count,
        "input": _by_step(entry[0]["input"].map) if entry else None,
        "input_weights": entry[0]["weights"] if entry else None,
        "shift": entry[0]["output"].shift._replace(sample_stride=0, col_stride=0)
        if entry
        else _by_step(own[0].arguments["gates"]),
        "recurrent_weights": recurrent["weights"],
        "last_output": recurrent["input"].map,
        "sequence": _by_step(body[-1].arguments["output"]) if copied else None,
    }
    weights = (op.arguments["weights"].buffer for op in body if op.kind == "conv")
    weight_bytes = sum({buffer.owner: buffer.nbytes for buffer in weights}.values())
    if weight_bytes > min(_MOST_WEIGHT_BYTES, device.largest_allocation):
        return None
    floats = local_floats(kind, arguments)
    if 8 * floats > device.local_memory:  # it may take half
        return None
    if loop.count * _turns_of_a_step(weight_bytes // 2, floats, device) > device._most_turns:
        return None
    return Op(kind, body[0].layer, arguments, flops=loop.count * sum(op.flops for op in body))


def _turns_of_a_step(weights: int, floats: int, device: Device) -> int:
    """No fewer than a work-item's loops make, over so many weights and floats of local memory."""
    items = max(min(device.largest_group, device.local_memory // 64, 256) // 2, 1)
    return (weights + 8 * floats) // items + floats + 160


def _lstm(recurrent: _Arguments, cell: _Arguments, projection: _Arguments | None = None) -> _Arguments:
    return {
        **_without(cell, "gates", "previous_cell", "cell", "output"),
        "projection": projection["weights"] if projection else None,
        "projection_bias": projection["output"].shift if projection else None,
        "bound": projection["output"].high if projection else math.inf,
        "last_cell": cell["cell"],
    }


def _gru(recurrent: _Arguments, *own: _Arguments) -> _Arguments:
    vectors = "gates", "recurrent", "candidate", "previous", "reset_output", "output"
    return {**_without(own[0] | own[-1], *vectors), "recurrent_bias": recurrent["output"].shift}


_FUSED: dict[tuple[str, ...], tuple[str, Callable[..., _Arguments]]] = {
    ("lstm_cell",): ("lstm_sequence", _lstm),
    ("lstm_cell", "conv"): ("lstm_sequence", _lstm),
    ("gru_gates", "gru_cell"): ("gru_sequence", _gru),
    ("gru_gates", "conv", "gru_cell"): ("gru_sequence", _gru),
}


def _without(arguments: _Arguments, *vectors: str) -> _Arguments:
    """Leaves out what the fused op keeps in local memory. Its launch must use all the rest."""
    return {name: value for name, value in arguments.items() if name not in vectors}


def _by_step(view: View) -> View:
    """A view that moves with time, as one whose cols are the steps."""
    return view._replace(col_stride=view.element.count_in(view.time_step), time_step=0)
