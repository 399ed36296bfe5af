"""The basic blocks of each call of `work` on QEMU's board, from its log."""

from __future__ import annotations

import subprocess
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path

from benchmarks.cycles.emulator import Block
from examples.device.board import Board


def logged_blocks(folder: Path, board: Board, callers: Collection[str]) -> Iterator[list[Block]]:
    """The log lists a block's instructions just before it first runs, and then has a line for each visit."""
    command = board.emulator
    at = command.index("-icount")  # which would cut blocks short
    command[at : at + 2] = "-d", "op,exec,nochain"
    offsets: list[int] = []
    blocks: dict[str, Block] = {}  # by a visit's line
    visits, site = Counter[tuple[int, str]](), 0
    with subprocess.Popen([*command, "firmware.elf"], cwd=folder, stderr=subprocess.PIPE, text=True) as qemu:
        assert qemu.stderr
        for line in qemu.stderr:
            if line.startswith(" ---- "):
                offsets.append(int(line.split()[1], 16))
            if not line.startswith("Trace"):
                continue
            if offsets:
                blocks[line], offsets = _one_visit(line, offsets), []
            block = blocks[line]
            if block.function == "main" and visits:
                yield [_visited(blocks[key], under, count) for (under, key), count in visits.items()]
                visits, site = Counter(), 0
            elif visits or block.function == "work":
                if block.function.partition(".")[0] in callers:
                    site = block.start + block.size - 2
                visits[site, line] += 1


def _one_visit(line: str, offsets: Sequence[int]) -> Block:
    """The line is like "Trace 0: 0x7fec90000100 [0080044a/START/00000150/ff020200] FUNCTION"."""
    start, function = int(line.split("/")[1], 16), line.rpartition("] ")[2].strip()
    return Block(0, function, start, offsets[-1] + 2 - offsets[0], 1, len(offsets), 0, 0)


def _visited(block: Block, site: int, visits: int) -> Block:
    return block._replace(site=site, visits=visits, instructions=visits * block.instructions)
