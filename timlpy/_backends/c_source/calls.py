"""A laid-out program as C: constant arguments for each op, and the calls and plain loops that run them."""

from __future__ import annotations

import math
import textwrap
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from timlpy._backends.c_source.plan import MARKS, Export
from timlpy._backends.c_source.text import COLUMNS, real, short_name
from timlpy._ir import Learner, Loop, Op, Step, View
from timlpy._runtime import OPS
from timlpy._support.checks import format_shape

_MAPS = ("input", "output", "gradient")
_LIMITS = {"low": -math.inf, "high": math.inf}


class _Place(NamedTuple):
    """A view of which a kernel takes only the start."""

    view: View


class Calls:
    """`arguments` defines what `body` passes. The body has a `frame`; in training, `run` and `samples`."""

    def __init__(self, export: Export, program: str, members: Mapping[object, str]) -> None:
        self._export, self._program, self._members = export, program, members
        layout, graph = export.plan.layouts[program], export.graphs[program]
        self._places = layout.places
        self._shapes = {layer.name: layer._shape for layer in export.plan.request.layers}
        self._fused: dict[str, list[str]] = {}
        for name, node in graph.node_of.items():
            self._fused.setdefault(node.name, []).append(name)
        self.offsets = export.port_offsets(program)
        self.arguments: list[str] = []
        self.body = "".join(f"    {line}\n" for line in self._lines(layout.steps))

    def _lines(self, steps: Sequence[Step]) -> Iterator[str]:
        for step in steps:
            if isinstance(step, Loop):
                yield from self._loop(step)
            elif step.kind not in MARKS and step.arguments.get("bytes") != 0:
                yield from self._call(step)

    def _loop(self, loop: Loop) -> Iterator[str]:
        if loop.sliced:
            yield f"for (; frame.first_sample < samples; frame.first_sample += {loop.count}) {{"
            yield f"    frame.samples = min(samples - frame.first_sample, {loop.count});"
        else:
            yield f"for (; frame.time < {loop.count}; frame.time++) {{"
        yield from (f"    {line}" for line in self._lines(loop.body))
        yield "}"
        yield (
            "frame.first_sample = 0, frame.samples = samples;"
            if loop.sliced
            else "frame.time = frame.end_row = 0;"
        )

    def _call(self, op: Op) -> Iterator[str]:
        name = f"{self._program}{len(self.arguments) + 1}"
        limits = {
            field: _LIMITS[field]
            for field, group in OPS.get(op.kind, ())
            if field in _LIMITS and group == "real"
        }
        arguments = {
            key: _Place(value)
            if op.kind.startswith("direct_") and isinstance(value, View) and key not in _MAPS
            else value
            for key, value in op.arguments.items()
        }
        fields = _one_a_line(self._fields(limits | arguments))
        self.arguments.append(f"\nstatic const timl_{op.kind}_op {name} = {fields};\n")
        layers = self._fused.get(op.layer, [op.layer]) if op.phase == "forward" else [op.layer]
        note = f"{', '.join(map(short_name, layers))}: {format_shape(self._shapes[layers[-1]])}"
        guard = "if (has_rows(&frame, {}, {}, {})) ".format(*op.rows) if op.rows else ""
        note += f", {op.phase}" * (op.phase != "forward")
        yield f"{guard}timl_{op.kind}(&{name}, &frame); /* {note} */"
        if op.kind == "total":
            yield f"loss += losses[{op.arguments['index']}].sum;"
            yield "if (run.stopped) return loss;"

    def _fields(self, values: Mapping[str, Any]) -> Iterator[str]:
        """Zeros, and what is absent, need no mention."""
        for name, value in values.items():
            if value is not None and (text := self._value(value)) not in ("0", "{}"):
                yield f".{name} = {text}"

    def _value(self, value: Any) -> str:
        if isinstance(value, View):
            return self._view(value)
        if isinstance(value, _Place):
            return f"{{{self._start(value.view)}}}"
        if isinstance(value, tuple):
            parts = value._asdict() | ({"first_step": 0} if isinstance(value, Learner) else {})  # type: ignore[attr-defined]
            fields = list(self._fields(parts))
            if any(isinstance(part, View) for part in value):
                return _one_a_line(fields)
            return _braced(fields)
        if isinstance(value, str):
            return f"TIML_{value.upper()}"
        return real(value) if isinstance(value, float) else str(int(value))

    def _view(self, view: View) -> str:
        buffer = view.buffer
        holds_the_batch = buffer.per_sample and buffer.owner is None and not self._places[buffer].local
        fields = {
            "slice_step": buffer.nbytes * (holds_the_batch and self._program == "train"),
            "time_step": view.time_step,
            "element": view.element.name,
            **dict(zip(View._fields[1:8], view[1:8], strict=True)),
        }
        return _braced([self._start(view), *self._fields(fields)])

    def _start(self, view: View) -> str:
        owner, export = view.buffer.owner, self._export
        if owner in export.flash and owner not in export.learned.offsets:
            more = f" + {view.offset}" * bool(view.offset)
            return f".base = FLASH, .offset = offsetof(flash, {self._members[owner]}){more}"
        if owner is None:
            return f".base = ARENA, .offset = {export.offset_of(view, self._program)}"
        start = export.state[owner].offset if owner in export.state else export.learned.offsets[owner]
        return f".base = ARENA, .offset = {start + view.offset}"


def _one_a_line(fields: Iterable[str]) -> str:
    return "{\n" + textwrap.indent("".join(f"{field},\n" for field in fields), "    ") + "}"


def _braced(fields: Sequence[str]) -> str:
    """Several to a line, with room for the indent and the member's name."""
    lines = list(fields[:1])
    for field in fields[1:]:
        if len(lines[-1]) + len(field) < COLUMNS - 44:
            lines[-1] += f", {field}"
        else:
            lines.append(field)
    return "{" + ",\n    ".join(lines) + "}"
