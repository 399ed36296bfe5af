"""Build a network's C file, check its results against Python's, and say where its cycles go."""

from __future__ import annotations

import argparse
from collections import Counter
from collections.abc import Mapping
from pathlib import Path

import numpy as np

import timlpy as tl
from benchmarks.cycles import CORES, Estimate, estimate


def _parse_arguments(words: list[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.cycles", description=__doc__)
    add = parser.add_argument
    add("model", help="any file that timlpy loads")
    add("--core", choices=CORES, default="stm32l4", help="default: %(default)s")
    add("--target", help="default: the one that suits the core")
    add("--ram", help="as for save")
    add("--flash", help="as for save")
    add("--compiler", choices=["gcc", "clang"], default="gcc", help="default: %(default)s")
    add("--level", default="2", help="what follows -O; default: %(default)s")
    add("--input", type=Path, help="a .npy file of samples, of which the slowest counts; default: noise")
    add("--blocks", type=int, default=0, metavar="COUNT", help="also list the costliest basic blocks")
    add("--folder", type=Path, help="keep model.c and firmware.elf there")
    add("--no-check", action="store_true", help="measure even if the results are wrong")
    return parser.parse_args(words)


def _print_profile(title: str, costs: Mapping[str, int], total: int) -> None:
    if costs:
        print(title)
        for name, cost in costs.items():
            print(f"{cost:14,} {cost / total:6.1%}  {name}")


def _print_blocks(result: Estimate, count: int) -> None:
    costs, visits, waits = Counter[str](), Counter[str](), Counter[str]()
    for block in result.blocks:
        name = f"{block.start:#x} to {block.start + block.size:#x} in {block.function}"
        costs[name] += block.cycles if result.cycles else block.instructions
        visits[name] += block.visits
        waits[name] += block.waits
    rows = {
        f"{name}: {visits[name]:,} visits of {cost / visits[name]:.1f}, {waits[name]:,} in waits": cost
        for name, cost in costs.most_common(count)
    }
    _print_profile("By basic block:", rows, result.cost)


def main(words: list[str] | None = None) -> None:
    arguments = _parse_arguments(words)
    options = {key: value for key in ("target", "ram", "flash") if (value := getattr(arguments, key))}
    result = estimate(
        tl.load(arguments.model),
        np.load(arguments.input) if arguments.input else None,
        core=arguments.core,
        compiler=arguments.compiler,
        level=arguments.level,
        folder=arguments.folder,
        check=not arguments.no_check,
        **options,
    )
    _print_profile("By layer:", result.layers, result.cost)
    _print_profile("By function:", dict(list(result.functions.items())[:15]), result.cost)
    _print_blocks(result, arguments.blocks)
    if result.cycles:
        waits = sum(block.waits for block in result.blocks)
        print(f"{result.cycles:14,} cycles, of which {waits:,} wait for the flash")
    print(f"{result.instructions:14,} instructions")
    print(f"{result.flash:14,} bytes of flash, {result.ram:,} of arena and {result.stack:,} of stack")


if __name__ == "__main__":
    main()
