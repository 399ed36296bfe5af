from array import array
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from timlpy._ir import Rule
from timlpy._support.locks import NetworkLock

class Isa(NamedTuple):
    name: str
    lanes: int
    tile_width: int
    tile_rows: int
    widens_bytes: bool
    built: bool
    runs_here: bool

class Read(NamedTuple):
    """An array that a run reads. `axes` numbers those of (rows, cols, channels) that follow its samples."""

    rows: int
    cols: int
    channels: int
    axes: tuple[int, ...]

class Written(NamedTuple):
    """A contiguous array that a run fills."""

    sample_bytes: int

class Score(NamedTuple):
    loss: float
    hits: float

# Each struct's fields, as (name, type). An op's number is its place in OPS, and a layer kind's in PARAMS.
GROUPS: dict[str, list[tuple[str, str]]]
OPS: dict[str, list[tuple[str, str]]]
EXPORTED_OPS: dict[str, list[tuple[str, str]]]
PARAMS: dict[str, list[tuple[str, str]]]
ENUMS: dict[str, dict[str, int]]
ISAS: dict[str, Isa]
PANEL: int
MOST_TILE_ROWS: int
SPARSE_WIDTH: int
SEGMENT: int
NARROW_PIXELS: int
PLANAR_VECTORS: int
SOFTMAX_PLANES: int
FEW_PIXELS: int
MOST_THREADS: int
SANITIZED: bool

def thread_limit() -> int: ...
def bound_cpus() -> int: ...
def fma_peak(isa: str, threads: int) -> float: ...
def element_of(dtype: np.dtype[Any]) -> str: ...

class Replayer:
    seconds: NDArray[np.float64] | None
    @property
    def stopped(self) -> bool: ...
    @property
    def words(self) -> Sequence[int]: ...
    @property
    def bases(self) -> tuple[NDArray[np.uint8] | Read | Written | None, ...]: ...
    def __init__(
        self,
        isa: str,
        words: array[int],
        bases: tuple[NDArray[np.uint8] | Read | Written | None, ...],
        *,
        batch: int,
        shards: int,
        losses: int,
    ) -> None: ...
    def run(
        self,
        arrays: Sequence[NDArray[Any] | None],
        samples: int,
        threads: int,
        quantized: bool = False,
        *,
        order: NDArray[np.int64] | None = None,
        loss_scales: Sequence[float] = (),
        top: int = 1,
        seed: int = 0,
        step: int = 0,
        first_sample: int = 0,
        rule: Rule | None = None,
    ) -> list[Score]: ...

class Shortcut:
    def __init__(
        self,
        replayer: Replayer,
        arrays: tuple[NDArray[Any] | None, ...],
        names: tuple[str, ...],
        outputs: Sequence[NDArray[Any]],
        quantized: bool,
    ) -> None: ...

class Readers:
    version: int
    _readers: dict[int, int]
    _writer: int | None
    def acquire_read(self) -> None: ...
    def release_read(self) -> None: ...

class Repeater:
    def __init__(self, lock: NetworkLock, weights: Readers) -> None: ...
    def keep(self, shortcut: Shortcut | None, must_ask: bool = False) -> None: ...
    def predict(self, owner: object, x: object, quantized: bool) -> list[NDArray[Any]] | None: ...
