"""A laid-out program as C: a function for each layer, with its ops' arguments, and the loops around them."""

from __future__ import annotations

import itertools
import re
import textwrap
from collections import Counter
from collections.abc import Callable, Iterator, Sequence

from timlpy._backends.c_source.arguments import Arguments
from timlpy._backends.c_source.plan import Export
from timlpy._backends.c_source.text import short_name, string_literal
from timlpy._ir import Loop, Op, Step, ops_of
from timlpy._support.checks import format_shape
from timlpy.layers import Layer

Lines = Iterator[str]


class Calls:
    """`functions` defines what `body` calls, and `kinds` are the ops in them.

    In a file that only predicts, they are given the `arena`. In one that trains, they are given a `frame`.
    """

    def __init__(self, export: Export, program: str, stem: str) -> None:
        request = export.plan.request
        self._hook = f"{stem.upper()}_AFTER_LAYER"
        self._places = {layer.name: index for index, layer in enumerate(request.layers)}
        self._program, self._has_frame = program, request.training
        self._arguments = Arguments(export, program)
        self._shapes = {layer.name: layer._shape for layer in request.layers}
        self._names = _identifiers(request.layers)
        self._fused: dict[str, list[str]] = {}
        for name, node in export.graphs[program].node_of.items():
            self._fused.setdefault(node.name, []).append(name)
        self._taken: Counter[str] = Counter()
        steps = export.plan.layouts[program].steps
        self.offsets = export.port_offsets(program)
        self.kinds = dict.fromkeys(op.kind for op in _ops(steps))
        self.functions = ""
        self.body = _indented(self._calls(steps, False))

    def _calls(self, steps: Sequence[Step], has_turn: bool) -> Lines:
        for owner, group in itertools.groupby((step for step in steps if _ops([step])), _owner):
            if owner:
                yield from self._function(list(group), has_turn)
                continue
            for step in group:
                assert isinstance(step, Loop)
                yield from self._loop(step, self._calls(step.body, not step.sliced))

    def _loop(self, loop: Loop, body: Lines) -> Lines:
        if loop.sliced:
            yield f"for (; frame->first_sample < samples; frame->first_sample += {loop.count}) {{"
            yield f"    frame->samples = min(samples - frame->first_sample, {loop.count});"
            after = ["frame->first_sample = 0;", "frame->samples = samples;"]
        elif self._has_frame:
            yield f"for (; frame->time < {loop.count}; frame->time++) {{"
            after = ["frame->time = 0;"]
        else:
            yield f"for (dim turn = 0; turn < {loop.count}; turn++) {{"
            after = []
        yield from (f"    {line}" for line in body)
        yield from ("}", *after)

    def _function(self, steps: Sequence[Step], has_turn: bool) -> Lines:
        """Defines one for some steps of one layer, and calls it."""
        ops = _ops(steps)
        name, constants, kinds = self._name_for(ops), list[str](), Counter[str]()

        def statement(op: Op, in_loop: bool) -> str:
            kinds[op.kind] += 1
            own = "op" if len(ops) == 1 else f"{op.kind}_op{kinds[op.kind]}"
            constants.append(f"static const timl_{op.kind}_op {own} = {self._arguments.of(op)};")
            if op.rows:
                constants.append("static const timl_band {}_rows = {{{}, {}, {}}};".format(own, *op.rows))
            context = "frame" if self._has_frame else "arena, turn" if in_loop else "arena, 0"
            return f"call_{op.kind}(&{own}, {context}, {f'&{own}_rows' if op.rows else 'NULL'});"

        statements = list(self._statements(steps, has_turn, statement))
        parameters, given = "void *arena", "arena"
        if self._has_frame:
            parameters, given = "timl_frame *frame", "frame"
        elif has_turn:
            parameters, given = "void *arena, dim turn", "arena, turn"
        layers = (
            self._fused.get(ops[0].layer, [ops[0].layer]) if ops[0].phase == "forward" else [ops[0].layer]
        )
        note = f"/* {', '.join(map(short_name, layers))}: {format_shape(self._shapes[layers[-1]])} */"
        self.functions += (
            f"\n{note}\nstatic void {name}({parameters})\n{{\n{_indented([*constants, *statements])}}}\n"
        )
        yield f"{name}({given}); {note}"
        if self._program == "run":
            yield f"{self._hook}({self._places[ops[0].layer]}, {string_literal(ops[0].layer)});"
        if ops[-1].kind == "total":
            yield f"loss += losses[{ops[-1].arguments['index']}].sum;"
            yield "if (run.stopped) return loss;"

    def _statements(
        self, steps: Sequence[Step], in_loop: bool, statement: Callable[[Op, bool], str]
    ) -> Lines:
        for step in steps:
            if isinstance(step, Loop):
                yield from self._loop(step, self._statements(step.body, True, statement))
            elif _ops([step]):
                yield statement(step, in_loop)

    def _name_for(self, ops: Sequence[Op]) -> str:
        op = ops[-1]
        name = self._names[op.layer]
        if self._program == "train":
            name += f"_{op.phase}"
        if len(ops) == 1 and op.kind in ("slide", "total", "fill"):
            name += f"_{op.kind}"
        self._taken[name] += 1
        return name if self._taken[name] == 1 else f"{name}_part{self._taken[name]}"


def _identifiers(layers: Sequence[Layer]) -> dict[str, str]:
    """Each layer's kind and a number. Its own name may be any text, and is kept only if it has that form."""
    names = {each.name: each.name for each in layers if re.fullmatch(f"{each._kind}[0-9]{{1,9}}", each.name)}
    kept, counts = set(names), Counter[str]()
    for layer in layers:
        while layer.name not in names:
            counts[layer._kind] += 1
            if (name := f"{layer._kind}{counts[layer._kind]}") not in kept:
                names[layer.name] = name
    return names


def _ops(steps: Sequence[Step]) -> list[Op]:
    """Those that do something."""
    return [op for step in steps for op in ops_of(step) if not op.is_idle]


def _owner(step: Step) -> object:
    """What the steps of one function have in common; None for a loop that stays outside them."""
    if isinstance(step, Op) and step.kind == "total":  # the step may end after each
        return id(step)
    owners = {(op.layer, op.phase) for op in _ops([step])}
    return None if len(owners) > 1 or (isinstance(step, Loop) and step.sliced) else owners


def _indented(lines: Lines | list[str]) -> str:
    return textwrap.indent("".join(f"{line}\n" for line in lines), "    ")
