"""Rewrites the compiler's ops for a device that has a memory of its own."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import NamedTuple

from timlpy._backends.gpu.arguments import channels_of
from timlpy._backends.gpu.driver import Device
from timlpy._backends.gpu.ops import LAUNCHES
from timlpy._backends.gpu.recurrent import fuse_loops
from timlpy._backends.gpu.repacking import PanelWeights, Repacked, view_of
from timlpy._backends.gpu.transposed import in_phases
from timlpy._compiler import Request, lower_whole_batch
from timlpy._ir import Buffer, Loop, Op, Outside, Program, Step, View, with_views
from timlpy._layers.weights import Parameter, RecurrentState
from timlpy._numbers.packing import PANEL
from timlpy._support.sizes import round_up

OUTPUTS = Outside("outputs")  # all of them, side by side for each sample

_LONGEST_AXIS = 1 << 30  # with its padding; the kernels count in 32 bits


class Piece(NamedTuple):
    """The owner of `nbytes` from `start` on of a weight that is too large for one allocation."""

    whole: Parameter | Repacked
    start: int
    nbytes: int


class Lowered(NamedTuple):
    """`folds` run when the weights change, and `steps` at every call.

    Among the steps, an "upload" or a "download" moves its `view` from or to the `host`: an input,
    OUTPUTS or a RecurrentState. An "input" names its `host` too.
    """

    folds: list[Op]
    steps: Program


def lower(request: Request, device: Device) -> Lowered:
    # For one sample, the compiler takes the input's products out of a time loop, which a GPU always wants.
    program = fuse_loops(lower_whole_batch(replace(request, batch=1)), device)
    folds = [step for step in program if isinstance(step, Op) and step.kind == "fold"]
    steps = list(_adapted(program, request, device.largest_allocation))
    return Lowered(folds, _with_outputs(_with_states(steps, request.inspecting), len(request.outputs)))


def _adapted(program: Program, request: Request, largest_allocation: int) -> Iterator[Step]:
    for step in program:
        if isinstance(step, Loop):
            yield Loop(step.count, list(_adapted(step.body, request, largest_allocation)))
        elif step.arguments.get("backward"):
            yield from _adapted(list(in_phases(step)), request, largest_allocation)
        elif step.kind not in ("fold", "total", "tally"):
            yield from _adapted_op(_as_registered(step), request, largest_allocation)


def _as_registered(op: Op) -> Op:
    if op.kind not in LAUNCHES:
        raise NotImplementedError(f"{op.layer}: the GPU has no kernel for {op.kind}; use device='cpu'")
    _, unneeded, in_place = LAUNCHES[op.kind]
    needed = {name: value for name, value in op.arguments.items() if name not in unneeded}
    return replace(op, arguments=needed, in_place=op.in_place if in_place else ())


def _adapted_op(op: Op, request: Request, largest_allocation: int) -> Iterator[Op]:
    given = op.arguments
    if "window" in given:
        _check_window(op)
    if op.kind == "input":
        host = given["raw"].buffer.owner
        raw = _as_uploaded(op, request.inputs[host.key]._raw_shape)
        yield Op("upload", op.layer, {"view": raw, "host": host})
        yield replace(op, arguments={**given, "raw": raw, "host": host})
    elif op.kind == "loss":
        logits = given["input"].as_row()
        targets = View.per_sample("targets", (1, 1, logits.size), kind="scratch")
        own = {
            "input": logits,
            "targets": targets if "targets" in given else None,
            "scores": View.per_sample("scores", (1, 1, 3 * logits.cols), kind="scratch"),
        }
        yield replace(op, arguments=given | own)
    elif op.kind == "conv" and (weights := given["weights"].buffer).owner.packing.is_thin:
        in_panels = {"weights": view_of(PanelWeights(weights.owner), weights.name)}
        yield from _adapted_op(replace(op, arguments=given | in_panels), request, largest_allocation)
    elif op.kind == "conv" and given["groups"] == 1 and given["weights"].buffer.nbytes > largest_allocation:
        yield from _in_pieces(op, largest_allocation)
    else:
        yield op


def _as_uploaded(op: Op, shape: tuple[int, ...]) -> View:
    """Room for an input's samples of `shape`, in which an image has its channels first."""
    raw = op.arguments["raw"]
    view = View.per_sample(f"{op.layer} upload", raw.shape, kind="scratch")
    if len(shape) < 3:
        return view
    return view._replace(row_stride=raw.cols, col_stride=1, channel_stride=raw.rows * raw.cols)


def _check_window(op: Op) -> None:
    window, source = op.arguments["window"], op.arguments["input"].map
    longest = max(source.rows + window.top + window.bottom, source.cols + window.left + window.right)
    if longest >= _LONGEST_AXIS:
        raise ValueError(
            f"{op.layer}: its padded input is {longest:,} long; a GPU takes under {_LONGEST_AXIS:,}"
        )


def _in_pieces(op: Op, largest_allocation: int) -> Iterator[Op]:
    """One convolution for each run of output channels whose weights fit an allocation."""
    weights, sink = op.arguments["weights"], op.arguments["output"]
    parameter, outputs, itemsize = weights.buffer.owner, sink.map.channels, weights.element.nbytes(1)
    channel_bytes = parameter.packing.taps * parameter.packing.inner * itemsize
    most = max(largest_allocation // (PANEL * channel_bytes), 1) * PANEL
    for first in range(0, outputs, most):
        count = min(most, outputs - first)
        nbytes = round_up(count, PANEL) * channel_bytes
        buffer = Buffer(
            weights.buffer.name,
            nbytes,
            owner=Piece(parameter, weights.offset + first * channel_bytes, nbytes),
            element=weights.element,
        )
        arguments = {
            "weights": View.dense(buffer, (1, 1, nbytes // itemsize)),
            "output": channels_of(sink, first, count),
        }
        yield replace(op, arguments=op.arguments | arguments, flops=op.flops * count // outputs)


def _with_states(steps: Program, inspecting: bool) -> Program:
    """The host keeps a stateful layer's state, where the user can read and assign it between calls."""
    users = {
        buffer.owner: (step.layer, buffer)
        for step in steps
        if isinstance(step, Op)
        for buffer in step.buffers()
        if isinstance(buffer.owner, RecurrentState)
    }
    states: dict[object, View] = {
        state: View.per_sample(buffer.name, (1, 1, buffer.nbytes // 4))
        for state, (_, buffer) in users.items()
    }

    def transfers(kind: str) -> Program:
        return [
            Op(kind, layer, {"view": states[state], "host": state}) for state, (layer, _) in users.items()
        ]

    def on_device(view: View) -> View:
        owner = view.buffer.owner
        return view._replace(buffer=states[owner].buffer) if owner in states else view

    steps = _rewritten(steps, on_device)
    return [*transfers("upload"), *steps, *([] if inspecting else transfers("download"))]


def _with_outputs(steps: Program, count: int) -> Program:
    """Gathers the outputs for one download. A lone one in the caller's order needs no copy."""
    copies = {
        owner.key: op
        for op in steps
        if isinstance(op, Op) and op.kind == "copy"
        if isinstance(owner := op.arguments["output"].buffer.owner, Outside)
    }
    source, target = (copies[0].arguments[name] for name in ("input", "output"))
    if count == 1 and source == target._replace(buffer=source.buffer):
        download = Op("download", copies[0].layer, {"view": source, "host": OUTPUTS})
        return [*(step for step in steps if step is not copies[0]), download]

    starts, total = {}, 0
    for index in range(count):
        buffer = copies[index].arguments["output"].buffer
        starts[buffer], total = total, total + buffer.nbytes // 4
    outputs = View.per_sample("outputs", (1, 1, total))

    def gathered(view: View) -> View:
        if view.buffer not in starts:
            return view
        return view.shifted(starts[view.buffer], buffer=outputs.buffer, sample_stride=total)

    download = Op("download", copies[count - 1].layer, {"view": outputs, "host": OUTPUTS})
    return [*_rewritten(steps, gathered), download]


def _rewritten(steps: Program, change: Callable[[View], View]) -> Program:
    """Changes the views outside time loops, which is where states and outputs are copied."""
    return [
        replace(step, arguments=with_views(step.arguments, change)) if isinstance(step, Op) else step
        for step in steps
    ]
