"""The processors that programs are built for and counted on."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

from benchmarks.cycles.timings import Instruction, on_cortex_m0plus, on_cortex_m4
from examples.device import board


class Flash(NamedTuple):
    """Each 8 bytes that are not in the cache for code, or in that for data, take the wait states."""

    wait_states: int = 0
    code_cache: int = 0
    data_cache: int = 0


class Core(NamedTuple):
    """Without `cycles`, only instructions are counted. With a `board`, it runs under QEMU and not Unicorn."""

    target: str  # the one that suits it
    triplet: str
    flags: tuple[str, ...]
    cycles: Callable[[Sequence[Instruction]], int] | None = None
    branch_cycles: int = 0  # what a taken branch adds
    flash: Flash = Flash()
    board: board.Board | None = None

    @property
    def is_arm(self) -> bool:
        return self.triplet == _ARM


def _cortex(cpu: str, floats: str) -> tuple[str, ...]:
    return "-mthumb", f"-mcpu={cpu}", f"-mfloat-abi={floats}"


_ARM = "arm-none-eabi"
_M4 = Core("cortex-m4", _ARM, _cortex("cortex-m4", "hard"), on_cortex_m4, 2)
CORES = {
    "stm32l4": _M4._replace(flash=Flash(5, 1024, 256)),
    "cortex-m4": _M4,
    "cortex-m0plus": Core("cortex-m0plus", _ARM, _cortex("cortex-m0plus", "soft"), on_cortex_m0plus, 1),
    "cortex-m55": Core("cortex-m55", _ARM, _cortex("cortex-m55", "hard"), board=board.M55),
    "rv32imc": Core("rv32imc", "riscv64-unknown-elf", ("-march=rv32imc", "-mabi=ilp32")),
}

# What each Cortex-M target's file is compiled for. Those that the forecast has no cycles for are not run.
FOR_TARGETS = {"cortex-m4": CORES["stm32l4"], "cortex-m0plus": CORES["cortex-m0plus"]} | {
    f"cortex-{cpu}": Core(f"cortex-{cpu}", _ARM, _cortex(arch, floats))
    for cpu, arch, floats in [
        ("m0", "cortex-m0", "soft"),
        ("m3", "cortex-m3", "soft"),
        ("m23", "cortex-m23", "soft"),
        ("m7", "cortex-m7", "hard"),
        ("m33", "cortex-m33", "hard"),
        ("m55", "cortex-m55", "hard"),
        ("m85", "cortex-m55", "hard"),  # GCC 12 lacks it
    ]
}
