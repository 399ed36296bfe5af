"""Scripts in fresh Python processes, which can import `helpers` and the timlpy under test."""

import os
import sys
import textwrap
from pathlib import Path
from subprocess import run

import timlpy as tl

PATIENCE = 120  # seconds; only a hang waits this long


def environment(**changes):
    """Ours without its thread limit, and with these variables."""
    folders = [Path(__file__).parents[1], Path(tl.__file__).parents[1]]
    ours = {name: value for name, value in os.environ.items() if name != "OMP_NUM_THREADS"}
    return ours | {"PYTHONPATH": os.pathsep.join(map(str, folders))} | changes


def command(script, *arguments):
    return [sys.executable, "-c", textwrap.dedent(script), *map(str, arguments)]


def output_of(script, *arguments, **variables):
    """What a script prints. It must succeed."""
    child = run(
        command(script, *arguments),
        env=environment(**variables),
        capture_output=True,
        text=True,
        timeout=PATIENCE,
    )
    assert child.returncode == 0, child.stderr
    return child.stdout.strip()
