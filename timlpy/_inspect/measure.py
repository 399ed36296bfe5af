"""Measure what a network really takes, by running its twin in a fresh process (see `twin`)."""

from __future__ import annotations

import os
import pickle
import subprocess
import sys
from pathlib import Path
from typing import Any

from timlpy._compiler import Request
from timlpy.layers import Layer

ANSWER = b"\ntimlpy's answer:"  # start-up hooks may print before it

_LEARNING_RATE = 1e-9  # the real one may be a function that can't travel, and it changes no size
# The path is replaced before any import, so files in the working directory shadow nothing.
_PROGRAM = "import sys; sys.path[:] = sys.argv[1:]; from timlpy._inspect.twin import serve; serve()"


def measure(net: Any, request: Request, *, isa: str) -> int:
    """The growth of peak resident memory for real steps of a network like `net`, in a fresh process.

    It is counted from after imports, planning and making the batch. `net` itself allocates nothing.
    """
    if net.device != "cpu":
        raise ValueError(
            f"measure=True counts a process's memory, so it needs device 'cpu', not {net.device!r}"
        )
    search_path = [os.path.abspath(folder) for folder in sys.path if folder]
    if (home := str(Path(__file__).parents[2])) not in search_path:
        search_path.insert(0, home)
    child = subprocess.run(
        [sys.executable, "-c", _PROGRAM, *search_path],
        input=pickle.dumps((_describe(net, request), request.training)),
        capture_output=True,
        env={**os.environ, "TIMLPY_ISA": isa},
        check=False,
    )
    _, answered, answer = child.stdout.rpartition(ANSWER)
    if not answered:
        complaint = child.stderr.decode(errors="replace").strip() or "no message"
        raise RuntimeError(f"the measuring process ended with status {child.returncode}: {complaint}")
    growth: int | MemoryError = pickle.loads(answer)
    if isinstance(growth, MemoryError):
        raise growth
    return growth


def _describe(net: Any, request: Request) -> dict[str, Any]:
    """Everything that decides the network's sizes. No weight is among it."""
    optimizer = type(net.optimizer)(**{**net.optimizer._arguments(), "lr": _LEARNING_RATE})
    return {
        "network": next(kind for kind in type(net).__mro__ if kind.__module__ == "timlpy.network"),
        "layers": [_outline(layer) for layer in net.layers],
        "narrower": {layer.name: _outline(layer) for layer in request.narrower.values()},
        "trainable": [layer.trainable for layer in net.layers],
        "options": {**net._options(), "optimizer": optimizer, "threads": request.threads},
        "shared": net.layers[0]._shared,
    }


def _outline(layer: Layer) -> tuple[type, dict[str, Any], dict[str, Any] | None]:
    links = {"inputs": list(layer.inputs)} if layer.inputs else {}
    numbers = layer._quantized.described() if layer._quantized else None
    return type(layer), {**layer._arguments(), "name": layer.name, **links}, numbers
