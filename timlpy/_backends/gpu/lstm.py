"""Turns an LSTM's time loop into one op, where a work-group can hold a sample's state."""

from __future__ import annotations

import math

from timlpy._backends.gpu.driver import Device
from timlpy._compiler.blocking import ceil_div
from timlpy._ir import Loop, Op, Program, Step, View

# Each sample reads all the weights at every step. Beyond this, a launch for each product is faster.
_MOST_WEIGHT_BYTES = 1 << 20


def fuse_loops(program: Program, device: Device) -> Program:
    fused: Program = []
    for step in program:
        if isinstance(step, Loop) and (whole := _whole_sequence(step, device)):
            # The op starts from the stored state or from zeros, so it needs no copies to prepare them.
            for part in ("output", "cell"):
                start = next(
                    op for op in reversed(fused) if _copies_into(op, whole.arguments[f"last_{part}"])
                )
                assert isinstance(start, Op)
                whole.arguments[f"first_{part}"] = start.arguments["input"]
                fused = [op for op in fused if op is not start]
            step = whole
        fused.append(step)
    return fused


def state_floats(x: View | None, gates: View, cell: View, output: View) -> int:
    """The local memory in which lstm_sequence keeps its vectors."""
    return sum(16 * ceil_div(view.channels, 16) for view in (x, gates, cell, output, cell) if view)


def _copies_into(step: Step, target: View) -> bool:
    return isinstance(step, Op) and step.kind == "copy" and step.arguments["output"].buffer is target.buffer


def _whole_sequence(loop: Loop, device: Device) -> Op | None:
    """A step is the input's product unless hoisted, the recurrent one, the cell, any projection and copy."""
    body = [op for op in loop.body if isinstance(op, Op)]
    middle = [op.kind for op in body].index("lstm_cell")
    *entry, recurrent, cell = (op.arguments for op in body[: middle + 1])
    after = {op.kind: op.arguments for op in body[middle + 1 :]}
    projection, gates = after.get("conv"), cell["gates"]
    arguments = {
        **{name: cell[name] for name in ("cifg", "function", "clip", "peephole")},
        "steps": loop.count,
        "input": _by_step(entry[0]["input"].map) if entry else None,
        "input_weights": entry[0]["weights"] if entry else None,
        "shift": entry[0]["output"].shift._replace(sample_stride=0, col_stride=0)
        if entry
        else _by_step(gates),
        "recurrent_weights": recurrent["weights"],
        "projection": projection["weights"] if projection else None,
        "projection_bias": projection["output"].shift if projection else None,
        "limit": projection["output"].high if projection else math.inf,
        "last_output": recurrent["input"].map,
        "last_cell": cell["cell"],
        "sequence": _by_step(after["copy"]["output"]) if "copy" in after else None,
    }
    weight_bytes = sum(op.arguments["weights"].buffer.nbytes for op in body if op.kind == "conv")
    if weight_bytes > min(_MOST_WEIGHT_BYTES, device.largest_allocation):
        return None
    vectors = (arguments[name] for name in ("input", "shift", "last_cell", "last_output"))
    if 8 * state_floats(*vectors) > device.local_memory:  # it may take half
        return None
    return Op("lstm_sequence", body[0].layer, arguments, flops=loop.count * sum(op.flops for op in body))


def _by_step(view: View) -> View:
    """A view that moves with time, as one whose cols are the steps."""
    return view._replace(col_stride=view.time_step // view.element.size, time_step=0)
