from array import array
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

class Isa(NamedTuple):
    name: str
    lanes: int
    tile_width: int
    tile_rows: int
    built: bool
    runs_here: bool

# Each struct's fields, as (name, type). An op's number is its place in OPS.
GROUPS: dict[str, list[tuple[str, str]]]
OPS: dict[str, list[tuple[str, str]]]
ISAS: dict[str, Isa]
MOST_THREADS: int
SANITIZED: bool

def thread_limit() -> int: ...
def fma_peak(isa: str, threads: int) -> float: ...

class Replayer:
    seconds: NDArray[np.float64] | None
    @property
    def words(self) -> Sequence[int]: ...
    @property
    def bases(self) -> tuple[NDArray[np.uint8] | int | None, ...]: ...
    def __init__(
        self,
        isa: str,
        words: array[int],
        bases: tuple[NDArray[np.uint8] | int | None, ...],
        shape: tuple[int, ...],
        batch: int,
        shards: int,
    ) -> None: ...
    def run(
        self,
        x: NDArray[Any] | None,
        order: NDArray[np.int64] | None,
        arrays: Sequence[NDArray[Any] | None],
        threads: int,
        loss_scale: float = 0,
        top: int = 1,
        seed: int = 0,
        step: int = 0,
        first_sample: int = 0,
        rule: tuple[int, float, float, float, float, float] | None = None,
    ) -> tuple[float, float]: ...
