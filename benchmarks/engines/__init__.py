"""One module an engine. Importing it loads the engine's library; its functions then build a step.

A function takes a `Job` and returns a callable that does one step, from NumPy to NumPy.
"""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.random import default_rng
from numpy.typing import NDArray

from benchmarks import CACHE
from benchmarks.graph import Graph
from benchmarks.workloads import WORKLOADS

Step = Callable[[], Any]

# So small that the one repeated batch is neither learned by heart nor diverges.
LEARNING_RATE = 1e-4
MOMENTUM = 0.9


class Job(NamedTuple):
    workload: str
    threads: int

    def graph(self) -> Graph:
        return WORKLOADS[self.workload].network()

    def file(self, suffix: str) -> Path:
        """An exported form of the network."""
        return CACHE / "models" / f"{self.workload}{suffix}"

    def samples(self, count: int = 1) -> NDArray[np.float32]:
        return default_rng(0).standard_normal((count, *self.graph().nodes[0].shape), np.float32)

    def batch(self, count: int | None = None) -> tuple[NDArray[np.float32], NDArray[Any]]:
        count = count or WORKLOADS[self.workload].batch
        shape, random = self.graph().shape, default_rng(1)
        if WORKLOADS[self.workload].regresses:
            return self.samples(count), random.standard_normal((count, *shape), np.float32)
        return self.samples(count), random.integers(shape[0], size=(count, *shape[1:]))
