"""Builds model.c with firmware.c, and counts what one call of the model takes on a core."""

from __future__ import annotations

import re
import struct
import subprocess
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from benchmarks.cycles.cores import Core
from benchmarks.cycles.emulator import MEMORY_BYTES, RAM, Block, Emulator
from benchmarks.cycles.qemu_log import logged_blocks
from examples.device.board import Board

_HERE = Path(__file__).parent
_STEPS = "start", "give", "work", "take"


class Run(NamedTuple):
    """One call. The profiles are in cycles where the core has those, and otherwise in instructions."""

    taken: bytes
    instructions: int
    stack: int
    cycles: int | None = None
    blocks: Sequence[Block] = ()
    functions: Mapping[str, int] = {}
    layers: Mapping[str, int] = {}


def _output(command: Sequence[str | Path], folder: Path) -> str:
    result = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    if result.returncode:
        raise RuntimeError(f"{' '.join(map(str, command))}\n{result.stdout}{result.stderr}")
    return result.stdout


def compile_model(folder: Path, core: Core, compiler: str, level: str) -> int:
    """Makes model.o, and returns its bytes of flash. `-g1` changes no code, and tells the layers apart."""
    command = [f"{core.triplet}-gcc", "--specs=picolibc.specs"]
    if compiler == "clang":
        triplet = core.triplet.replace("riscv64", "riscv32")
        command = ["clang", f"--target={triplet}", "-isystem", f"/usr/lib/picolibc/{core.triplet}/include"]
    _output([*command, *core.flags, f"-O{level}", "-g1", "-c", "model.c", "-o", "model.o"], folder)
    code, data = _output([f"{core.triplet}-size", "model.o"], folder).splitlines()[1].split()[:2]
    return int(code) + int(data)


def link(folder: Path, core: Core, macros: Mapping[str, object]) -> None:
    """Makes firmware.elf."""
    if core.board:
        command = [core.board.compiler[0], "-T", _HERE / "weights_in_ddr.ld", *core.board.compiler[1:]]
    else:
        memory = {"__flash": 0, "__flash_size": MEMORY_BYTES, "__ram": RAM, "__ram_size": MEMORY_BYTES}
        command = [f"{core.triplet}-gcc", "-O2", *core.flags, "--specs=picolibc.specs", "-nostartfiles"]
        command += [f"-Wl,--defsym={name}={value}" for name, value in memory.items()]
        command += ["-Tpicolibc.ld", "-Wl,--entry=start", *(f"-Wl,--undefined={name}" for name in _STEPS)]
    command += [f"-D{name}={value}" for name, value in macros.items()]
    _output([*command, "-I.", _HERE / "firmware.c", "model.o", "-lm", "-o", "firmware.elf"], folder)


def runs(folder: Path, core: Core, samples: Sequence[bytes], profile: bool) -> Iterator[Run]:
    """The model keeps its state from one sample to the next."""
    heading = r"^/\* (.*) \*/\nstatic void (\w+)\(.*(?:arena|turn|frame)\)$"
    notes = {name: note for note, name in re.findall(heading, (folder / "model.c").read_text(), re.M)}
    callers = {"model_run", "model_train", "train_step", *notes}
    if core.board:
        found = _under_qemu(folder, core.board, samples, callers if profile else None)
    else:
        found = _under_unicorn(folder, core, samples, callers)
    return (_with_profiles(run, notes, folder, core) if profile else run for run in found)


def _under_qemu(
    folder: Path, board: Board, samples: Sequence[bytes], callers: Collection[str] | None
) -> Iterator[Run]:
    (folder / "given").write_bytes(b"".join(samples))
    _output([*board.emulator, "firmware.elf"], folder)
    results = (folder / "taken").read_bytes()
    records = struct.iter_unpack(f"<II{len(results) // len(samples) - 8}s", results)
    logged = logged_blocks(folder, board, callers) if callers else [[]] * len(samples)
    for (ticks, stack, taken), blocks in zip(records, logged, strict=True):
        yield Run(taken, board.instructions(ticks), stack, None, blocks)


def _under_unicorn(
    folder: Path, core: Core, samples: Sequence[bytes], callers: Collection[str]
) -> Iterator[Run]:
    emulator = Emulator(folder / "firmware.elf", core)
    emulator.call("start")
    for sample in samples:
        emulator.variable("given").data[:] = sample
        emulator.call("give")
        blocks = list(emulator.count("work", callers))
        stack = emulator.stack
        emulator.call("take")
        instructions = sum(block.instructions for block in blocks)
        cycles = sum(block.cycles for block in blocks) if core.cycles else None
        yield Run(emulator.variable("taken").tobytes(), instructions, stack, cycles, blocks)


def _with_profiles(run: Run, notes: Mapping[str, str], folder: Path, core: Core) -> Run:
    """`notes` has the comment on each layer's function."""
    owners = _layers_at({block.site for block in run.blocks}, notes, folder, core)
    functions, layers = Counter[str](), dict.fromkeys([*notes.values(), "between the layers"], 0)
    for block in run.blocks:
        cost = block.cycles if core.cycles else block.instructions
        functions[block.function] += cost
        layers[owners.get(block.site, "between the layers")] += cost
    used = {name: cost for name, cost in layers.items() if cost}
    return run._replace(functions=dict(functions.most_common()), layers=used)


def _layers_at(sites: Collection[int], notes: Mapping[str, str], folder: Path, core: Core) -> dict[int, str]:
    """The layer whose function each address is in, also where that was inlined."""
    command = [f"{core.triplet}-addr2line", "-afi", "-e", "firmware.elf", *map(hex, sites)]
    owners, site = {}, 0
    for line in _output(command, folder).splitlines():
        if line.startswith("0x"):
            site = int(line, 16)
        elif line in notes:
            owners[site] = notes[line]
    return owners
