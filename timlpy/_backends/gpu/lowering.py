"""Rewrites the compiler's ops for a device that has a memory of its own."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

from timlpy._backends.gpu.driver import Device
from timlpy._backends.gpu.lstm import fuse_loops
from timlpy._compiler import Request, lower_whole_batch
from timlpy._compiler.blocking import round_up
from timlpy._ir import Buffer, Loop, Op, Outside, Program, Sink, Source, Step, View
from timlpy._layers.weights import PANEL, Parameter, RecurrentState

OUTPUTS = Outside("outputs")  # all of them, side by side for each sample

_LONGEST_AXIS = 1 << 30  # with its padding; the kernels count in 32 bits


class Piece(NamedTuple):
    """The owner of the bytes from `start` on of a weight that is too large for one allocation."""

    parameter: Parameter
    start: int


class Lowered(NamedTuple):
    """`folds` run when the weights change, and `steps` at every call.

    Among the steps, an "upload" or a "download" moves its `view` from or to the `host`: an input,
    OUTPUTS or a RecurrentState. An "input" names its `host` too.
    """

    folds: list[Op]
    steps: Program


def lower(request: Request, device: Device) -> Lowered:
    # For one sample, the compiler takes an LSTM's input products out of its loop, which a GPU always wants.
    program = fuse_loops(lower_whole_batch(replace(request, batch=1)), device)
    folds = [step for step in program if isinstance(step, Op) and step.kind == "fold"]
    steps = list(_adapted(program, request, device.largest_allocation))
    return Lowered(folds, _with_outputs(_with_states(steps, request.inspecting), len(request.outputs)))


def _adapted(program: Program, request: Request, largest_allocation: int) -> Iterator[Step]:
    for op in program:
        if isinstance(op, Loop):
            yield Loop(op.count, list(_adapted(op.body, request, largest_allocation)))
            continue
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
            own = {
                "input": logits,
                "targets": _new_floats("targets", logits.size),
                "scores": _new_floats("scores", 2 * logits.cols),
            }
            yield replace(op, arguments={**given, "labels": None, **own})
        elif op.kind == "lrn":  # other work-items still read the channels that one has written
            yield replace(op, arguments={**given, "lines": None}, in_place=())
        elif (
            op.kind == "conv" and given["groups"] == 1 and given["weights"].buffer.nbytes > largest_allocation
        ):
            yield from _in_pieces(op, largest_allocation)
        elif op.kind not in ("fold", "total"):
            yield op


def _new_floats(name: str, count: int, kind: str = "scratch") -> View:
    return View.dense(Buffer(name, 4 * count, kind, per_sample=True), (1, 1, count))


def _as_uploaded(op: Op, shape: tuple[int, ...]) -> View:
    """Room for an input's samples of `shape`, in which an image has its channels first."""
    raw = op.arguments["raw"]
    view = _new_floats(f"{op.layer} upload", raw.size).reshaped(raw.shape)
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
    parameter, outputs, itemsize = weights.buffer.owner, sink.map.channels, weights.element.size
    channel_bytes = parameter.packing.taps * parameter.packing.inner * itemsize
    most = max(largest_allocation // (PANEL * channel_bytes), 1) * PANEL
    for first in range(0, outputs, most):
        count = min(most, outputs - first)
        nbytes = round_up(count, PANEL) * channel_bytes
        buffer = Buffer(
            weights.buffer.name,
            nbytes,
            owner=Piece(parameter, first * channel_bytes),
            element=weights.element,
        )
        arguments = {
            "weights": View.dense(buffer, (1, 1, nbytes // itemsize)),
            "output": channels_of(sink, first, count),
        }
        yield replace(op, arguments=op.arguments | arguments, flops=op.flops * count // outputs)


def channels_of(sink: Sink, first: int, count: int) -> Sink:
    views = {name: view for name, view in sink._asdict().items() if isinstance(view, View)}
    changes: dict[str, Any] = {name: view.shifted(first, channels=count) for name, view in views.items()}
    return sink._replace(**changes)


def _with_states(steps: Program, inspecting: bool) -> Program:
    """The host keeps a stateful LSTM's state, where the user can read and assign it between calls."""
    users = {
        buffer: step.layer
        for step in steps
        if isinstance(step, Op)
        for buffer in step.buffers()
        if isinstance(buffer.owner, RecurrentState)
    }
    states = {buffer: _new_floats(buffer.name, buffer.nbytes // 4, "activations") for buffer in users}

    def transfers(kind: str) -> Program:
        return [
            Op(kind, users[buffer], {"view": view, "host": buffer.owner}) for buffer, view in states.items()
        ]

    steps = _rewritten(
        steps, lambda v: v._replace(buffer=states[v.buffer].buffer) if v.buffer in states else v
    )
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
    outputs = _new_floats("outputs", total, "activations")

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


def with_views(arguments: Mapping[str, Any], change: Callable[[View], View]) -> dict[str, Any]:
    """An op's arguments, with every view among them changed."""

    def changed(value: Any) -> Any:
        if isinstance(value, Source | Sink):
            return type(value)(*map(changed, value))
        return change(value) if isinstance(value, View) else value

    return {name: changed(value) for name, value in arguments.items()}
