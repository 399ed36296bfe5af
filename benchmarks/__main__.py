"""Measure timlpy and its peers, store the results, and write them into the performance page."""

from __future__ import annotations

import argparse
import sys
import time
import traceback
from pathlib import Path

import timlpy as tl
from benchmarks import ROOT, page, results
from benchmarks.sections import (
    Rows,
    Section,
    Settings,
    accuracy,
    device_breadth,
    device_examples,
    device_forecast,
    device_formats,
    features,
    files,
    int4_weights,
    int8_accuracy,
    int8_checking,
    int8_decibels,
    int8_speed,
    integer_formats,
    memory,
    microcontroller,
    overhead,
    peers,
    planning,
    ranks,
    refusals,
    robustness,
    shards,
    sound,
    tables,
)

PAGES = ROOT / "docs" / "performance.md", ROOT / "benchmarks" / "README.md"
SECTIONS = (
    peers.TRAINING,
    peers.NEWER_LAYERS,
    peers.INFERENCE,
    peers.OTHER_NETWORKS,
    files.MODELS,
    files.AWKWARD_SHAPES,
    overhead.FIT,
    overhead.IMPORT,
    tables.CSV,
    memory.FORECAST,
    memory.BUDGETS,
    planning.PLANNING,
    features.FEATURES,
    shards.SHARDS,
    accuracy.ACCURACY,
    accuracy.COMPACT,
    int8_accuracy.ACCURACY,
    int8_accuracy.MEMORY,
    int4_weights.ACCURACY,
    int4_weights.FLASH,
    device_formats.FORMATS,
    device_formats.RECURRENT,
    int8_decibels.DECIBELS,
    int8_checking.CHECKING,
    int8_speed.INT8_SPEED,
    integer_formats.INTEGER_FORMATS,
    microcontroller.MICROCONTROLLER,
    device_breadth.OTHERS,
    device_breadth.COMPILERS,
    device_examples.SECTION,
    device_forecast.FORECAST,
    sound.CYCLES,
    sound.SPEED,
    ranks.RANKS,
    robustness.LONG_RUNS,
    robustness.SCALING,
    robustness.CROWDING,
    refusals.REFUSALS,
)


def _parse_arguments(words: list[str] | None) -> argparse.Namespace:
    names = [section.name for section in SECTIONS]
    cases = list(dict.fromkeys(case for section in SECTIONS for case in section.cases))
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    add = parser.add_argument
    add("sections", nargs="*", metavar="SECTION", help=f"any of {', '.join(names)}; default: all")
    add(
        "--models", nargs="+", choices=cases, default=cases, metavar="NAME", help=f"any of {', '.join(cases)}"
    )
    add("--threads", type=int, default=tl.cpu_info().threads, help="default: %(default)s")
    add("--rounds", type=int, default=5, help="turns that each engine takes; default: %(default)s")
    add("--results", type=Path, default=ROOT / "benchmarks" / "results", help="the folder of stored results")
    add("--pages", type=Path, nargs="+", default=PAGES, help="the pages to rewrite")
    add("--no-measure", action="store_true", help="only rewrite the page, from the stored results")
    add("--no-store", action="store_true", help="only print: change neither the stored results nor the page")
    arguments = parser.parse_args(words)
    if unknown := [name for name in arguments.sections if name not in names]:
        parser.error(f"no section is called {unknown[0]}; choose from {', '.join(names)}")
    if min(arguments.threads, arguments.rounds) < 1:
        parser.error("--threads and --rounds must be at least 1")
    arguments.sections = [] if arguments.no_measure else arguments.sections or names
    return arguments


def _run(section: Section, cases: list[str], arguments: argparse.Namespace) -> Rows:
    settings = Settings(arguments.threads, arguments.rounds)
    machine = results.describe_machine(settings.threads)
    start, rows = time.perf_counter(), {}
    for case, row in section.measure(cases, settings):
        rows[case] = row
        print(f"{section.name}: {case} done after {time.perf_counter() - start:.0f} s", flush=True)
        if not arguments.no_store:
            results.store(arguments.results, section, machine, case, row)
    print(f"\n{section.render(rows)}\n", flush=True)
    return rows


def main(words: list[str] | None = None) -> None:
    arguments = _parse_arguments(words)
    goals, failed = [], []
    for section in SECTIONS:
        cases = [case for case in section.cases if case in arguments.models]
        if section.name in arguments.sections and cases:
            try:
                goals += section.goals(_run(section, cases, arguments))
            except Exception:  # a missing peer or data set should not cost the other sections
                traceback.print_exc()
                failed.append(section.name)
    if not arguments.no_store:
        goals = page.write(arguments.pages, arguments.results, SECTIONS)
    print(page.goal_table(goals))
    if failed:
        sys.exit(f"these sections failed, and keep their earlier results: {' '.join(failed)}")


if __name__ == "__main__":
    main()
