"""Builds C for an emulated Cortex-M board, and runs it under QEMU. As a script, it checks for the tools."""

from __future__ import annotations

import shutil
import subprocess
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

PACKAGES = "gcc-arm-none-eabi picolibc-arm-none-eabi qemu-system-arm"


class Board(NamedTuple):
    """`counter` is the address of a timer that ticks at `megahertz`."""

    cpu: str
    machine: str
    flash: str
    ram: int
    counter: int
    megahertz: int

    @property
    def compiler(self) -> list[str]:
        floats = "soft" if self.cpu in ("cortex-m0", "cortex-m0plus", "cortex-m3") else "hard"
        memory = {"__flash": 0, "__flash_size": self.flash, "__ram": self.ram, "__ram_size": "2M"}
        return [
            *("arm-none-eabi-gcc", "-O2", "-mthumb", f"-mcpu={self.cpu}", f"-mfloat-abi={floats}"),
            *("--specs=picolibc.specs", "--oslib=semihost", "--crt0=semihost"),
            *(f"-Wl,--defsym={name}={value}" for name, value in memory.items()),
            *("-Tpicolibc.ld", f"-DCOUNTER={self.counter:#x}"),
        ]

    @property
    def emulator(self) -> list[str]:
        """With `-icount`, each instruction takes 128 ns of the board's time, on every run."""
        quiet = ["-nographic", "-nic", "none", "-monitor", "none", "-serial", "none"]
        console = ["-chardev", "file,id=out,path=console", "-semihosting-config", "enable=on,chardev=out"]
        return ["qemu-system-arm", "-M", self.machine, *quiet, *console, "-icount", "shift=7", "-kernel"]

    def instructions(self, ticks: int) -> int:
        return round(ticks * 1000 / (self.megahertz * 128))

    def run(self, folder: Path, sources: Sequence[str | Path]) -> str:
        """Builds firmware.elf in `folder`, whose files the firmware can open, and gives what it prints."""
        require_tools()
        build = [*self.compiler, "-I.", *map(str, sources), "-lm", "-o", "firmware.elf"]
        subprocess.run(build, cwd=folder, check=True)
        result = subprocess.run([*self.emulator, "firmware.elf"], cwd=folder, capture_output=True, text=True)
        if result.returncode:
            raise RuntimeError(f"the firmware ended with status {result.returncode}\n{result.stderr}")
        return (folder / "console").read_text()


M3 = Board("cortex-m3", "mps2-an385", "4M", 0x20000000, 0x40028018, 25)
M0_PLUS = M3._replace(cpu="cortex-m0plus")  # the M3 runs an M0+'s instructions
M4 = Board("cortex-m4", "mps2-an386", "4M", 0x20000000, 0x40028018, 25)
M55 = Board("cortex-m55", "mps3-an547", "512K", 0x21000000, 0x49302018, 20)


def has_tools() -> bool:
    if not (shutil.which("arm-none-eabi-gcc") and shutil.which("qemu-system-arm")):
        return False
    probe = ["arm-none-eabi-gcc", "--specs=picolibc.specs", "-E", "-x", "c", "/dev/null"]
    return subprocess.run(probe, capture_output=True).returncode == 0


def require_tools() -> None:
    if not has_tools():
        raise SystemExit(
            f"The emulated board needs these packages. On Debian or Ubuntu:\n  sudo apt install {PACKAGES}"
        )


if __name__ == "__main__":
    require_tools()
