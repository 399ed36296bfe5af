"""Stored results: one JSON file a section, so that a section, or one of its cases, can be run again alone."""

from __future__ import annotations

import contextlib
import json
import platform
from importlib import metadata
from pathlib import Path
from typing import Any, NamedTuple

import timlpy as tl
from benchmarks.sections import Row, Rows, Section

_PACKAGES = ("timlpy", "torch", "onnxruntime", "openvino", "ncnn")


class Result(NamedTuple):
    machine: dict[str, Any]
    rows: Rows


def describe_machine(threads: int) -> dict[str, Any]:
    versions = {}
    for package in _PACKAGES:
        with contextlib.suppress(metadata.PackageNotFoundError):
            versions[package] = metadata.version(package)
    return {"cpu": _cpu_name(), "isa": tl.cpu_info().isa, "threads": threads, "versions": versions}


def _cpu_name() -> str:
    fields: dict[str, str] = {}
    with contextlib.suppress(OSError):
        for line in Path("/proc/cpuinfo").read_text().splitlines():
            key, _, value = line.partition(":")
            fields.setdefault(key.strip(), value.strip())
    name = fields.get("model name") or platform.processor() or platform.machine()
    # A virtual machine often gives only the brand, and the numbers tell the generation.
    return (
        f"{name} (family {fields['cpu family']}, model {fields['model']})" if "cpu family" in fields else name
    )


def load(folder: Path, section: Section) -> Result | None:
    path = folder / f"{section.name}.json"
    return Result(**json.loads(path.read_text())) if path.exists() else None


def store(folder: Path, section: Section, machine: dict[str, Any], case: str, row: Row) -> None:
    """Add a row. Rows from another machine or set-up are dropped: a table never mixes them."""
    earlier = load(folder, section)
    rows = {**(earlier.rows if earlier and earlier.machine == machine else {}), case: row}
    result = Result(machine, {name: rows[name] for name in section.cases if name in rows})
    folder.mkdir(parents=True, exist_ok=True)
    (folder / f"{section.name}.json").write_text(json.dumps(result._asdict(), indent=1) + "\n")
