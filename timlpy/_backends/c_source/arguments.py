"""An op's arguments as a C initialiser."""

from __future__ import annotations

import math
import textwrap
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from timlpy._backends.c_source.kernels import FIELDS
from timlpy._backends.c_source.plan import Export
from timlpy._backends.c_source.text import COLUMNS, real
from timlpy._ir import Learner, Op, View

_LIMITS = {"low": -math.inf, "high": math.inf}
_SHAPE = ("rows", "cols", "channels", "sample_stride", "row_stride", "col_stride", "channel_stride")


class Arguments:
    def __init__(self, export: Export, program: str) -> None:
        self._export, self._program = export, program
        self._places = export.plan.layouts[program].places

    def of(self, op: Op) -> str:
        types = dict(FIELDS[op.kind])
        values = {name: limit for name, limit in _LIMITS.items() if types.get(name) == "real"} | op.arguments
        return _one_a_line(self._fields(values, types))

    def _fields(self, values: Mapping[str, Any], types: Mapping[str, str]) -> Iterator[str]:
        """Zeros, and what is absent, need no mention."""
        for name, value in values.items():
            if value is None:
                continue
            text = f"{{{self._start(value)}}}" if types.get(name) == "place" else self._value(value)
            if text not in ("0", "{}"):
                yield f".{name} = {text}"

    def _value(self, value: Any) -> str:
        if isinstance(value, View):
            return self._view(value)
        if isinstance(value, tuple):
            parts = value._asdict() | ({"first_step": 0} if isinstance(value, Learner) else {})  # type: ignore[attr-defined]
            fields = list(self._fields(parts, {}))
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
            **{name: getattr(view, name) for name in _SHAPE},
        }
        return _braced([self._start(view), *self._fields(fields, {})])

    def _start(self, view: View) -> str:
        owner, export = view.buffer.owner, self._export
        if owner in export.flash and owner not in export.learned.offsets:
            more = f" + {view.offset}" * bool(view.offset)
            return f".base = TIML_FLASH, .offset = offsetof(flash, {export.members[owner]}){more}"
        if owner is None:
            return f".base = TIML_ARENA, .offset = {export.offset_of(view, self._program)}"
        start = export.state[owner].offset if owner in export.state else export.learned.offsets[owner]
        return f".base = TIML_ARENA, .offset = {start + view.offset}"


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
