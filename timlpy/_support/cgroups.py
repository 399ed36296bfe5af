"""The control groups around this process, which may limit its memory and its CPUs."""

from __future__ import annotations

import os
from collections.abc import Iterator


def read_lines(*path: str) -> list[str]:
    """A system file's lines, or none where it can't be read."""
    try:
        with open(os.path.join(*path), "rb") as file:
            return os.fsdecode(file.read()).splitlines()
    except OSError:
        return []


def cgroup_folders(root: str, controller: str) -> Iterator[tuple[str, bool]]:
    """Each group whose limits apply, and whether it belongs to cgroups' first version."""
    for line in read_lines(root, "proc/self/cgroup"):
        controllers, _, path = line.partition(":")[2].partition(":")
        if controllers and controller not in controllers.split(","):
            continue
        mount = os.path.join(root, "sys/fs/cgroup", controller if controllers else "")
        # Every ancestor's limit applies, and a container sees its own group at the mount's root.
        steps = [step for step in path.split("/") if step]
        for depth in range(len(steps) + 1):
            yield os.path.join(mount, *steps[:depth]), bool(controllers)
