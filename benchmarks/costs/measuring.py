"""Builds an exported file, and finds the cycles of each op and the bytes of each function."""

from __future__ import annotations

import hashlib
import json
import random
import re
import subprocess
import tempfile
from collections import Counter
from pathlib import Path
from typing import NamedTuple

import numpy as np

from benchmarks import CACHE
from benchmarks.costs.networks import Sample
from benchmarks.cycles import firmware
from benchmarks.cycles.cores import FOR_TARGETS, Core
from benchmarks.cycles.measuring import run_files
from benchmarks.cycles.ports import Port, ports_of
from timlpy._backends.c_source.costs import ops_in
from timlpy._backends.c_source.plan import Export
from timlpy._session.exporting import export_of, files_of

_PLENTY = 1 << 23


class Measured(NamedTuple):
    """`cycles` has each op's, and last those outside. `users` has the kinds that reach each function."""

    flash: int
    sizes: dict[str, int]
    users: dict[str, list[str]]
    cycles: list[int]


def planned(sample: Sample, target: str) -> Export:
    options = {"ram": _PLENTY, "training": False, "input_dtype": None, "camera": None} | sample.options
    if not options["ram"]:
        options["ram"] = sample.net.memory(target=target, camera=options["camera"]).minimum
    export = export_of(sample.net._session, "save", target, **options)
    if options["ram"] == _PLENTY:
        _use_less_scratch(export)
    return export


def _use_less_scratch(export: Export) -> None:
    """Ops take fewer pixels at a time than they have room for, as they would in tighter plans."""
    dice = random.Random(0)
    for op in ops_in(export):
        arguments, share = op.arguments, dice.choice([0, 0.1, 0.3, 1])
        if op.kind == "scalar_conv":
            arguments["pixels"] = max(int(share * arguments["pixels"]) // 2, 1) * 2
            if dice.random() < 0.4 and not arguments["nibbles"]:
                arguments.pop("block", None)
        elif op.kind == "scalar_depthwise" and arguments.get("staged"):
            arguments["rows"] = max(int(share * arguments["rows"]), 1)


def measured(sample: Sample, export: Export) -> Measured:
    """Results are kept by the file's text, so only what a change to the kernels touches is built again."""
    header, pieces = files_of(sample.net, export, "model")
    source, target = "".join(pieces), export.plan.request.target.name
    kept = CACHE / "costs" / f"{hashlib.sha256((target + source).encode()).hexdigest()[:20]}.json"
    if not kept.exists():
        with tempfile.TemporaryDirectory() as temporary:
            folder, core = Path(temporary), FOR_TARGETS[target]
            (folder / "model.h").write_text(header)
            (folder / "model.c").write_text(source)
            flash = firmware.compile_model(folder, core, "gcc", "2")
            cycles = _cycles(folder, core, export) if core.cycles else []
            result = Measured(flash, *_functions(folder, core), cycles)
        kept.parent.mkdir(parents=True, exist_ok=True)
        kept.write_text(json.dumps(result))
    return Measured(*json.loads(kept.read_text()))


def _output(core: Core, tool: str, folder: Path, *arguments: str) -> str:
    return subprocess.check_output([f"{core.triplet}-{tool}", *arguments], cwd=folder, text=True)


def _functions(folder: Path, core: Core) -> tuple[dict[str, int], dict[str, list[str]]]:
    """A function's clones count as itself."""
    sizes, named = Counter[str](), dict[str, set[str]]()
    for size, name in re.findall(
        r"^\w+ (\w+) [tT] (\w+)", _output(core, "nm", folder, "-S", "model.o"), re.M
    ):
        sizes[name] += int(size, 16)
    listing = _output(core, "objdump", folder, "-dr", "model.o")
    for name, code in re.findall(r"^\w+ <(\w+)[^>]*>:\n((?:.+\n)*)", listing, re.M):
        named.setdefault(name, set()).update(re.findall(r"(?:<|R_ARM_\w+\s+)(\w+)(?![\w.]*\+)", code))
    users: dict[str, list[str]] = {}
    for entry in (name for name in sizes if name.startswith("call_") or name == "model_put_row"):
        reached = {entry}
        while (
            more := {other for name in reached for other in named.get(name, ()) if other in sizes} - reached
        ):
            reached |= more
        for name in reached:
            users.setdefault(name, []).append(entry.removeprefix("call_").removeprefix("model_"))
    return {name: sizes[name] for name in users}, users


def _noise(port: Port, samples: int, is_target: bool) -> bytes:
    """Integers fill their range, and floats lie between 0 and 1. Labels are 0."""
    numbers, shape = np.random.default_rng(0), (samples, *port.shape)
    if port.dtype.kind == "f":
        return numbers.random(shape, np.float32).tobytes()
    limits = np.iinfo(port.dtype)
    return (numbers.integers(limits.min, limits.max, shape, port.dtype) * (not is_target)).tobytes()


def _cycles(folder: Path, core: Core, export: Export) -> list[int]:
    """An op's are those under the line that calls it."""
    request, header = export.plan.request, (folder / "model.h").read_text()
    ports = [(port, role == "Target") for role in ("Input", "Target") for port in ports_of(header, role)]
    sample = b"".join(_noise(port, request.batch, is_target) for port, is_target in ports)
    (run,) = run_files(folder, core, [sample], request.batch if request.training else None, profile=False)
    source = (folder / "model.c").read_text().splitlines()
    lines = [number for number, line in enumerate(source, 1) if re.match(r"\s+call_\w+\(&", line)]
    sites = sorted({block.site for block in run.blocks})
    places = _output(core, "addr2line", folder, "-e", "firmware.elf", *map(hex, sites)).splitlines()
    line_at = {
        site: int(found[1]) if (found := re.search(r"model\.c:(\d+)", place)) else 0
        for site, place in zip(sites, places, strict=True)
    }
    cycles = dict.fromkeys([*lines, 0], 0)
    for block in run.blocks:
        cycles[line_at[block.site] if line_at[block.site] in cycles else 0] += block.cycles
    return list(cycles.values())
