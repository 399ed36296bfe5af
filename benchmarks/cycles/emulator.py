"""A linked program under Unicorn, and what each of its basic blocks costs."""

from __future__ import annotations

import bisect
import ctypes
import functools
import hashlib
import os
import subprocess
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import unicorn
from elftools.elf.elffile import ELFFile
from numpy.typing import NDArray

from benchmarks import CACHE
from benchmarks.cycles.cores import Core
from benchmarks.cycles.timings import riscv_instructions, thumb_instructions

# As in trace.c.
RAM, MEMORY_BYTES, _TABLE_ROWS = 0x2000_0000, 16 << 20, 1 << 18
_ROW = np.dtype(
    [(name, "u4") for name in ("site", "start", "size")]
    + [(name, "u8") for name in ("visits", "branches", "misses")],
    align=True,
)
_PAINTED_WORDS, _PAINT = 16384, 0x5A5AA5A5


class Block(NamedTuple):
    """All visits of a basic block under one `site`, the last address that ran in one of the callers."""

    site: int
    function: str
    start: int
    size: int
    visits: int
    instructions: int
    cycles: int  # with the waits
    waits: int


@functools.cache
def _trace_call() -> Any:
    """Hooks in Python would take a hundred times as long."""
    source, package = Path(__file__).with_name("trace.c"), Path(unicorn.__file__).parent
    digest = hashlib.sha256(source.read_bytes() + bytes(package)).hexdigest()[:16]
    library = CACHE / f"trace-{digest}.so"
    if not library.exists():
        CACHE.mkdir(exist_ok=True)
        draft = library.with_suffix(f".{os.getpid()}")
        linked = [package / "lib" / "libunicorn.so.2", f"-Wl,-rpath,{package / 'lib'}"]
        build = ["cc", "-O2", "-shared", "-fPIC", "-I", package / "include", source, *linked, "-o", draft]
        subprocess.run(build, check=True)
        draft.replace(library)
    function = ctypes.CDLL(str(library)).trace_call
    word, pointer = ctypes.c_uint32, ctypes.c_void_p
    function.argtypes = [ctypes.c_bool, pointer, pointer, word, word, pointer, word, word, pointer]
    function.restype = ctypes.c_char_p
    return function


class Emulator:
    """The program is linked with its flash at 0 and its RAM at 0x20000000. Its start-up code does not run."""

    def __init__(self, path: Path, core: Core) -> None:
        self.core = core
        self._flash, self._ram = np.zeros(MEMORY_BYTES, np.uint8), np.zeros(MEMORY_BYTES, np.uint8)
        with path.open("rb") as file:
            elf = ELFFile(file)
            for segment in elf.iter_segments("PT_LOAD"):
                data = np.frombuffer(segment.data(), np.uint8)
                self._memory(segment["p_vaddr"], len(data))[:] = data
            symbols = list(elf.get_section_by_name(".symtab").iter_symbols())
        self._symbols = {each.name: (each["st_value"], each["st_size"]) for each in symbols}
        self._functions = sorted(
            (each["st_value"] & ~1, each["st_size"], each.name)
            for each in symbols
            if each["st_info"]["type"] == "STT_FUNC"
        )
        self._stack = self._ram.view(np.uint32)[-_PAINTED_WORDS:]
        self._costs: dict[tuple[int, int], tuple[int, int]] = {}

    def variable(self, name: str) -> NDArray[np.uint8]:
        """Its bytes, to read or to write."""
        return self._memory(*self._symbols[name])

    @property
    def stack(self) -> int:
        """The bytes that the latest call took."""
        touched = np.flatnonzero(self._stack != _PAINT)
        return 4 * (_PAINTED_WORDS - int(touched[0])) if len(touched) else 0

    def call(self, function: str) -> None:
        """Runs a function that takes no arguments."""
        self._run(function, None, None)

    def count(self, function: str, callers: Collection[str] = ()) -> Iterator[Block]:
        """The same, from empty caches. A name in `callers` also stands for the compiler's clones of it."""
        table, is_caller = np.zeros(_TABLE_ROWS, _ROW), np.zeros(MEMORY_BYTES // 2, bool)
        for start, size, name in self._functions:
            if name.partition(".")[0] in callers:
                is_caller[start // 2 : (start + size) // 2] = True
        self._run(function, is_caller.ctypes.data, table.ctypes.data)
        return (self._block(*row) for row in table[table["visits"] > 0].tolist())

    def _run(self, function: str, is_caller: int | None, table: int | None) -> None:
        self._stack[:] = _PAINT
        memory, flash = (self._flash.ctypes.data, self._ram.ctypes.data), self.core.flash
        entry, global_pointer = self._symbols[function][0], self._symbols.get("__global_pointer$", (0,))[0]
        counting = is_caller, flash.code_cache, flash.data_cache, table
        if error := _trace_call()(self.core.is_arm, *memory, entry, global_pointer, *counting):
            raise RuntimeError(f"{function}: {error.decode()}")

    def _memory(self, start: int, size: int) -> NDArray[np.uint8]:
        return self._flash[start:][:size] if start < RAM else self._ram[start - RAM :][:size]

    def _block(self, site: int, start: int, size: int, visits: int, branches: int, misses: int) -> Block:
        if (start, size) not in self._costs:
            self._costs[start, size] = self._cost(start, size)
        instructions, cycles = self._costs[start, size]
        function = self._functions[bisect.bisect(self._functions, start, key=lambda each: each[0]) - 1][2]
        waits = misses * self.core.flash.wait_states
        total = visits * cycles + branches * self.core.branch_cycles + waits
        return Block(site, function, start, size, visits, visits * instructions, total, waits)

    def _cost(self, start: int, size: int) -> tuple[int, int]:
        """The instructions and the cycles of one visit."""
        code = self._memory(start, size).tobytes()
        if not self.core.cycles:
            return riscv_instructions(code), 0
        block = thumb_instructions(code, start)
        return len(block), self.core.cycles(block)
