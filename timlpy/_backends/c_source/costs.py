"""The cycles and the flash that an exported file will take. docs/forecast.md has the method."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from timlpy._backends.c_source.kernels import FIELDS
from timlpy._backends.c_source.plan import Export
from timlpy._backends.c_source.source import flags_of
from timlpy._ir import Op, ops_of
from timlpy._numbers.formats import FLOAT32
from timlpy._runtime import GROUPS
from timlpy._support.sizes import round_up
from timlpy._targets.costs.calls import Counts
from timlpy._targets.costs.cycles import BOARDS
from timlpy._targets.costs.table import table

OUTSIDE = "outside the kernels"  # in the tables, beside the kinds of ops
_MOST_CODE, _MORE_BYTES = 4 / 3, 512
_FIELD_BYTES = {"view": 44, "short": 2}  # any other that is no group has 4


def ops_in(export: Export) -> list[Op]:
    """In the order of their calls in the file."""
    steps = (step for layout in export.plan.layouts.values() for step in layout.steps)
    return [op for step in steps for op in ops_of(step) if not op.is_idle]


def lone_kinds(export: Export) -> set[str]:
    """Those of which the file has only one op."""
    return {kind for kind, count in Counter(op.kind for op in ops_in(export)).items() if count == 1}


def cycles_by_layer(export: Export) -> dict[str, int] | None:
    """Of a prediction, or in a file that trains, of a step on a full batch."""
    request = export.plan.request
    if not (board := BOARDS.get(request.target.name)):
        return None
    steps = export.plan.layouts["train" if request.training else "run"].steps
    cycles = dict.fromkeys((layer.name for layer in request.layers), 0.0)
    cycles[request.layers[0].name] = board.cycles(OUTSIDE, work_outside(export))
    for op, count in board.cycles_by_op(steps, request.batch, True, lone_kinds(export)):
        cycles[op.layer or request.layers[0].name] += count
    return {name: round(count) for name, count in cycles.items()}


def work_outside(export: Export) -> Counts:
    """A training step checks its samples, and sums the learned bytes."""
    request, ports = export.plan.request, export.ports
    if not request.training:
        return {"predictions": 1}
    floats = sum(port.size for port in (*ports.inputs, *ports.targets) if port.element == FLOAT32)
    return {"steps": 1, "checked floats": request.batch * floats, "learned bytes": export.learned.nbytes}


class Flash(NamedTuple):
    """The bytes of a whole object file, as GCC makes it at -O2."""

    known: int
    code: int

    @property
    def estimate(self) -> int:
        return self.known + self.code

    @property
    def most(self) -> int:
        """With room for the estimate's error."""
        return self.known + round(_MOST_CODE * self.code) + _MORE_BYTES


def targets_with_flash() -> list[str]:
    return list(table("flash")["targets"])


def flash_of(export: Export, classes: Sequence[str] | None) -> Flash:
    family, ratio = table("flash")["targets"][export.plan.request.target.name]
    contents = contents_of(export, classes)
    return Flash(contents.known_bytes, round(ratio * contents.code_bytes(table("flash")["code"][family])))


class Contents(NamedTuple):
    """What the size of a file depends on. `uses` counts its ops of each kind."""

    known_bytes: int
    uses: Counter[str]
    traits: tuple[str, ...]  # which change what a kernel compiles to
    outside: Counts
    camera: str | None  # its format

    def parts(self, names: Iterable[str]) -> dict[str, Counts]:
        """A part of the code is named by the kinds of ops that use it, and the file has it if it has any."""
        found = {OUTSIDE: self.outside}
        for name in names:
            if kinds := [kind for kind in name.split() if kind in self.uses]:
                use = "alone" if sum(self.uses[kind] for kind in kinds) == 1 else "shared"
                users = [f"for {kind}" for kind in kinds if " " in name]
                found[name] = dict.fromkeys(
                    ["code", use, *(f"{use} {each}" for each in self.traits), *users], 1
                )
        if "put_row" in found:
            found["put_row"] = {"code": 1, f"from {self.camera}": 1}
        return found

    def code_bytes(self, costs: dict[str, dict[str, float]]) -> float:
        parts = self.parts(costs).items()
        return sum(
            count * costs[part].get(name, 0) for part, counts in parts for name, count in counts.items()
        )


def contents_of(export: Export, classes: Sequence[str] | None) -> Contents:
    """The known bytes are the constants, the classes' names, and the arguments of ops that share a kernel."""
    request, ops, alone = export.plan.request, ops_in(export), lone_kinds(export)
    arguments = sum(_struct_bytes(FIELDS[op.kind]) for op in ops if op.kind not in alone)
    names = sum(round_up(len(name.encode()) + 1, 4) + 4 for name in classes or ())
    traits = [flag for flag, is_set in flags_of(export).items() if is_set]
    if {"HAS_GENERAL_TILE", "HAS_INT16"} <= set(traits):
        traits.append("with a general tile for int16")
    traits.append("in training" if request.training else "in prediction")
    uses = Counter(op.kind for op in ops)
    if request.camera:
        uses["put_row"] = 1
    return Contents(
        export.read_only + arguments + names,
        uses,
        tuple(traits),
        _code_outside(export, ops),
        request.camera.format if request.camera else None,
    )


def _code_outside(export: Export, ops: Sequence[Op]) -> Counts:
    """The layers' functions, and those of the header."""
    ports, trains, alone = export.ports, export.plan.request.training, lone_kinds(export)
    in_floats = [port for port in ports.outputs if not port.quantization]
    return {
        "files that train" if trains else "files that predict": 1,
        "ops that train" if trains else "ops that predict": len(ops),
        "ops in bands": sum(bool(op.rows) for op in ops),
        "arguments of lone ops": sum(_struct_bytes(FIELDS[kind]) for kind in alone),
        "inputs": len(ports.inputs),
        "outputs": len(ports.outputs),
        "float outputs": len(in_floats),
        "files with float outputs": bool(in_floats),
        "states": len(export.state),
    }


def _struct_bytes(fields: Sequence[tuple[str, str]]) -> int:
    total = 0
    for _, kind in fields:
        size = _FIELD_BYTES.get(kind) or (_struct_bytes(GROUPS[kind]) if kind in GROUPS else 4)
        total = round_up(total, min(size, 4)) + size
    return round_up(total, 4)
