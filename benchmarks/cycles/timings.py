"""The cycles of a basic block, by the technical reference manuals of the Cortex-M4 and the Cortex-M0+."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import capstone
from capstone import arm

_LOADS = {"ldr", "ldrb", "ldrh", "ldrsb", "ldrsh", "vldr"}
_STORES = {"str", "strb", "strh", "vstr"}
_SLOW_RESULTS = "vadd", "vsub", "vmul", "vnmul", "vcvt"  # which the next instruction would have to wait for
_M4_CYCLES = {
    **dict.fromkeys(["tbb", "tbh"], 2),
    **dict.fromkeys(["ldrd", "strd", "vmla", "vmls", "vnmla", "vnmls", "vfma", "vfms", "vfnma", "vfnms"], 3),
    **dict.fromkeys(["sdiv", "udiv"], 7),  # from 2 to 12, by the operands
    **dict.fromkeys(["vdiv", "vsqrt"], 14),
}

_THUMB = capstone.Cs(capstone.CS_ARCH_ARM, capstone.CS_MODE_THUMB | capstone.CS_MODE_MCLASS)
_THUMB.detail = True


class Instruction(NamedTuple):
    """`address` has the registers that address memory, and `words` is what a register list holds."""

    name: str = ""
    size: int = 0
    operands: int = 0
    reads: frozenset[int] = frozenset()
    writes: frozenset[int] = frozenset()
    address: frozenset[int] = frozenset()
    is_indexed: bool = False
    writes_back: bool = False
    words: int = 0


def thumb_instructions(code: bytes, start: int) -> list[Instruction]:
    instructions = [_decoded(each) for each in _THUMB.disasm(code, start)]
    if sum(each.size for each in instructions) != len(code):
        raise ValueError(f"the block at {start:#x} has an instruction that the Cortex-M4 lacks")
    return instructions


def _decoded(instruction: Any) -> Instruction:
    name, operands = instruction.insn_name(), instruction.operands
    places = [each.mem for each in operands if each.type == arm.ARM_OP_MEM]
    listed = []
    if name.removeprefix("v").startswith(("ldm", "stm", "push", "pop")):
        listed = instruction.op_str.partition("{")[2].split(", ")
    reads, writes = instruction.regs_access()
    return Instruction(
        name,
        instruction.size,
        len(operands),
        frozenset(reads),
        frozenset(writes),
        frozenset(register for place in places for register in (place.base, place.index)),
        any(place.index for place in places),
        instruction.writeback,
        sum(2 if register.startswith("d") else 1 for register in listed),
    )


def on_cortex_m4(block: Sequence[Instruction]) -> int:
    return sum(map(_m4_cycles, block, [Instruction(), *block]))


def _m4_cycles(this: Instruction, previous: Instruction) -> int:
    if this.words:
        return 1 + this.words
    if this.name in _LOADS or this.name in _STORES:
        return _m4_transfer(this, previous)
    if this.name == "it" and previous.size == 2:  # it folds into a 16-bit instruction
        return 0
    if this.name == "vmov" and this.operands > 2:
        return 2
    cycles = _M4_CYCLES.get(this.name, 1)
    if cycles != 3 and previous.name.startswith(_SLOW_RESULTS) and previous.writes & this.reads:
        return cycles + 1
    return cycles


def _m4_transfer(this: Instruction, previous: Instruction) -> int:
    """One load or store. After a load it is pipelined, unless it needs that load's result for its address."""
    alone = 1 if this.name in _STORES and not this.is_indexed else 2
    needs_previous = bool(this.address & previous.writes)
    if previous.name not in _LOADS:
        return alone + needs_previous
    return alone if needs_previous and not previous.writes_back else 1


def on_cortex_m0plus(block: Sequence[Instruction]) -> int:
    return sum(map(_m0plus_cycles, block))


def _m0plus_cycles(this: Instruction) -> int:
    if this.words:
        return 1 + this.words
    return 2 if this.name == "bl" or this.name.startswith(("ldr", "str")) else 1


def riscv_instructions(code: bytes) -> int:
    """An instruction whose two lowest bits are set has four bytes, and any other two."""
    count = at = 0
    while at < len(code):
        at += 4 if code[at] & 3 == 3 else 2
        count += 1
    return count
