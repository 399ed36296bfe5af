"""Measure random networks, fit the costs of the forecast to them, and write those into the package."""

from __future__ import annotations

import argparse
import json
import os
import re
import statistics
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

from benchmarks.costs.fitting import Observation, fit_bytes, fit_cycles
from benchmarks.costs.measuring import Measured, measured, planned
from benchmarks.costs.networks import NETWORKS
from timlpy._backends.c_source.costs import (
    OUTSIDE,
    Contents,
    contents_of,
    lone_kinds,
    ops_in,
    work_outside,
)
from timlpy._backends.c_source.plan import Export
from timlpy._targets import costs
from timlpy._targets.costs.cycles import BOARDS, COUNTERS

# The code of each family is fitted. That of its other targets is a multiple of it, which a few networks give.
_FAMILIES = {
    "cortex-m0plus": ("cortex-m0", "cortex-m3", "cortex-m23"),
    "cortex-m4": ("cortex-m7", "cortex-m33"),
    "cortex-m55": ("cortex-m85",),
}
_FOR_ALL_TARGETS = "int8_narrow_0", "int8_bands_0", "float_narrow_0"


class _File(NamedTuple):
    name: str
    target: str
    contents: Contents
    measured: Measured
    ops: list[tuple[str, Observation]]  # by kind


def _files(name: str) -> list[_File]:
    sample, files = NETWORKS[name](), []
    for family, others in _FAMILIES.items():
        for target in (family, *others) if name in _FOR_ALL_TARGETS else (family,):
            export = planned(sample, target)
            result = measured(sample, export)
            ops = list(_observations(name, export, result.cycles)) if result.cycles else []
            files.append(_File(name, target, contents_of(export, None), result, ops))
    print(f"measured {name}", flush=True)
    return files


def _observations(name: str, export: Export, cycles: Sequence[int]) -> Iterator[tuple[str, Observation]]:
    """Only the layers that are named "dense" meet their slowest input."""
    request, alone = export.plan.request, lone_kinds(export)
    steps = export.plan.layouts["train" if request.training else "run"].steps
    totals: dict[int, dict[str, float]] = defaultdict(lambda: defaultdict(float))
    for most in False, True:
        for op, counts, times in BOARDS[request.target.name].counts(steps, request.batch, most):
            for key, count in counts.items() if most == op.layer.startswith("dense") else ():
                totals[id(op)][key] += times * count
    for op, cost in zip(ops_in(export), cycles[:-1], strict=True):
        met_zeros = op.kind == "sparse_matvec" and not op.layer.startswith("dense")
        if op.kind == "scalar_matvec" and request.target.name == "cortex-m0plus":  # a state starts as zeros
            met_zeros = op.layer.startswith(("lstm", "gru")) or "stream" in name
        if id(op) in totals and cost and not met_zeros:
            yield op.kind, Observation(dict(totals[id(op)]), cost, op.kind in alone, f"{name} {op.layer}")
    # The loops over many inputs, or over a camera's rows, would outweigh what is to be measured.
    if len(request.inputs) < 12 and not request.camera:
        yield OUTSIDE, Observation(work_outside(export), cycles[-1] + 1, where=name)


def _cycles_table(files: Sequence[_File], target: str) -> dict[str, Any]:
    by_kind = defaultdict(list)
    for kind, observation in (each for file in files if file.target == target for each in file.ops):
        by_kind[kind].append(observation)
    table = {kind: fit_cycles(by_kind[kind]) for kind in sorted(by_kind)}
    print(f"\n{target}: ops, of which alone; the median and the largest error of the fit")
    for kind, fitted in table.items():
        errors = {
            sum(fitted.get(key, [0, 0])[each.is_alone] * count for key, count in each.counts.items())
            / each.cost
            - 1: each.where
            for each in by_kind[kind]
        }
        worst, lone = max(errors, key=abs), sum(each.is_alone for each in by_kind[kind])
        median = statistics.median(map(abs, errors))
        print(f"{kind:26}{len(by_kind[kind]):4}{lone:4}{median:7.1%}{worst:+8.1%}  {errors[worst]}")
    print("Never measured:", ", ".join(sorted(COUNTERS.keys() - table.keys())) or "none")
    return table


def _code_table(files: Sequence[_File]) -> dict[str, dict[str, float]]:
    """Functions that the same kinds of ops use are one part."""
    users = defaultdict(set)
    for function, kinds in (each for file in files for each in file.measured.users.items()):
        users[function].update(kinds)
    part_of = {function: " ".join(sorted(kinds)) for function, kinds in users.items()}
    observations = defaultdict(list)
    for file in files:
        sizes = Counter[str]()
        for function, size in file.measured.sizes.items():
            sizes[part_of[function]] += size
        sizes[OUTSIDE] = file.measured.flash - file.contents.known_bytes - sizes.total()
        for part, counts in file.contents.parts(sorted(set(part_of.values()))).items():
            observations[part].append(Observation(counts, sizes[part]))
    return {part: fit_bytes(observations[part]) for part in sorted(observations)}


def _flash_table(files: Sequence[_File]) -> dict[str, Any]:
    targets, code = {}, {}
    for family, others in _FAMILIES.items():
        real = {(file.target, file.name): file.measured.flash - file.contents.known_bytes for file in files}
        own = [file for file in files if file.target == family]
        code[family] = _code_table(own)
        for target in family, *others:
            totals = [sum(real[each, name] for name in _FOR_ALL_TARGETS) for each in (target, family)]
            targets[target] = family, round(totals[0] / totals[1], 3)
        errors = {
            file.contents.code_bytes(code[family]) / real[family, file.name] - 1: file.name for file in own
        }
        worst, median = max(errors, key=abs), statistics.median(map(abs, errors))
        print(f"{family}: the code's median error is {median:.1%}, and {worst:+.1%} for {errors[worst]}")
    return {"targets": targets, "code": code}


def _write(name: str, table: dict[str, Any]) -> None:
    """With a line for each cost."""
    text = re.sub(r"\[\s+(\S+)\s+(\S+)\s+\]", r"[\1 \2]", json.dumps(table, indent=1))
    Path(costs.__file__).with_name(f"{name}.json").write_text(f"{text}\n")


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.costs", description=__doc__)
    parser.add_argument("--jobs", type=int, default=os.cpu_count(), help="default: one for each core")
    with ProcessPoolExecutor(parser.parse_args().jobs) as pool:
        files = [file for each in pool.map(_files, NETWORKS) for file in each]
    _write("cycles", {target: _cycles_table(files, target) for target in BOARDS})
    _write("flash", _flash_table(files))


if __name__ == "__main__":
    main()
