"""One engine in a process of its own, which is stopped whenever it is not its turn."""

from __future__ import annotations

import importlib
import json
import os
import runpy
import signal
import subprocess
import sys
from typing import Any, NamedTuple

import numpy as np

from benchmarks import CACHE, ROOT
from benchmarks.engines import Job
from benchmarks.timing import take_turn

_WARM_UP_STEPS = 2  # optimiser state exists only from the second step's start


class Engine(NamedTuple):
    module: str  # in benchmarks.engines
    function: str
    options: dict[str, Any]


class Worker:
    """The parent's handle on the process."""

    def __init__(self, engine: Engine, threads: int) -> None:
        self._engine, self._threads = engine, threads
        self._process = subprocess.Popen(
            [sys.executable, "-m", "benchmarks.worker", engine.module],
            cwd=ROOT,
            env=environment(threads),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )

    def load(self, workload: str) -> None:
        """Build the engine's step for `workload`, and warm it up."""
        self._ask("load", self._engine.function, workload, self._threads, self._engine.options)

    def turn(self) -> list[float]:
        return list(self._ask("turn"))

    def peak(self) -> int:
        """The growth of the process's peak resident memory since its imports."""
        return int(self._ask("peak"))

    def output(self) -> Any:
        return np.array(self._ask("output"))

    def close(self) -> None:
        with self._process:
            self._process.kill()

    def _ask(self, *request: Any) -> Any:
        process = self._process
        assert process.stdin and process.stdout
        process.send_signal(signal.SIGCONT)
        print(json.dumps(request), file=process.stdin, flush=True)
        if not (answer := process.stdout.readline()):
            raise RuntimeError(f"{self._engine.module} ended with status {process.wait()} during {request}")
        process.send_signal(signal.SIGSTOP)  # an idle thread pool spins, on the next engine's cores
        return json.loads(answer)


def environment(threads: int) -> dict[str, str]:
    unwanted = ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE")
    return {
        **{name: value for name, value in os.environ.items() if name not in unwanted},
        "OMP_NUM_THREADS": str(threads),
        "ORT_DISABLE_TELEMETRY": "1",
        "TORCHINDUCTOR_CACHE_DIR": str(CACHE / "inductor"),
        "TORCHINDUCTOR_COMPILE_THREADS": "1",  # no pool of compiler processes lingers
    }


class _Server:
    def __init__(self, module: str) -> None:
        # By its path: importing the package would bring our OpenMP runtime into a peer's process.
        resident = runpy.run_path(str(ROOT / "timlpy" / "_support" / "resident.py"))
        self._module = importlib.import_module(f"benchmarks.engines.{module}")
        self.peak = resident["PeakGrowth"]().read

    def load(self, function: str, workload: str, threads: int, options: dict[str, Any]) -> None:
        self._step = getattr(self._module, function)(Job(workload, threads), **options)
        for _ in range(_WARM_UP_STEPS):
            self._step()

    def turn(self) -> list[float]:
        return take_turn(self._step)

    def output(self) -> Any:
        return np.ravel(self._step()).tolist()


def _serve(module: str) -> None:
    with os.fdopen(os.dup(1), "w") as answers:
        os.dup2(2, 1)  # what a library prints must not pass for an answer
        server = _Server(module)
        for line in sys.stdin:
            method, *arguments = json.loads(line)
            print(json.dumps(getattr(server, method)(*arguments)), file=answers, flush=True)


if __name__ == "__main__":
    _serve(sys.argv[1])
