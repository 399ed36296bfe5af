"""What a back end provides. The rest of the package asks these, and never which device it has."""

from __future__ import annotations

from collections.abc import Collection, Hashable, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from timlpy._compiler import Plan, Request
from timlpy._compiler.target import Target
from timlpy._ir import Rule
from timlpy._model.state import Moments
from timlpy._model.tally import Tally
from timlpy._runtime import Score, Shortcut
from timlpy._support.blocks import LazyBlock

Tensors = Sequence[NDArray[Any]]  # one for each of a network's inputs, outputs or losses


class Feed(NamedTuple):
    """The caller's own arrays, one for each input and each loss, of which `size` samples are taken.

    Those are the first ones, or else the ones in `order`. Labels have one axis fewer than their output.
    A loss that takes no targets has None. `weights` is empty, or has each loss's factors, or None for none.
    """

    inputs: Tensors
    targets: Sequence[NDArray[Any] | None]
    size: int
    order: NDArray[np.int64] | None = None
    weights: Sequence[NDArray[Any] | None] = ()


class Timing(NamedTuple):
    layer: str
    phase: str
    op: str
    seconds: float
    flops: int


class Engine(Protocol):
    """One plan, allocated. It takes no locks: the network holds them."""

    allocated: int  # the bytes that it holds itself

    def predict(self, inputs: Tensors, outputs: Tensors, threads: int, *, quantized: bool = False) -> None:
        """Fills `outputs`, for at most the plan's batch; for a request that observes, an array of statistics.

        With `quantized`, the arrays of int8 layers hold the integers themselves.
        """

    def shortcut(
        self, inputs: Tensors, names: tuple[str, ...], outputs: Tensors, *, quantized: bool
    ) -> Shortcut | None:
        """A quicker way, if it has one, to repeat such a prediction until the weights change.

        The caller gave a dict of these `names`, or if there are none, one array.
        """

    def score(
        self, feed: Feed, *, top: int, threads: int, tallies: Sequence[Tally | None] = ()
    ) -> list[Score]:
        """Each loss, summed over the samples, with its hits. Any `tallies`, one a loss, count the answers."""

    def beside(self, plan: Plan) -> Engine:
        """An engine for another plan of the same network, which takes turns with this one in its memory."""

    def timed(self) -> AbstractContextManager[list[Timing]]:
        """Times the calls made inside. The list is filled at the end."""


class TrainingEngine(Engine, Protocol):
    """The engine of a training plan. With `Request.exchange`, a step leaves its gradients in `exchange`."""

    exchange: NDArray[np.float32]
    statistics_start: int

    def train(
        self,
        feed: Feed,
        *,
        loss_scales: Sequence[float],
        seed: int,
        step: int,
        rule: Rule | None,
        threads: int,
        first_sample: int = 0,
    ) -> list[Score]:
        """Scores with each loss scaled, and unless one is not finite, takes a step."""

    def update(self, *, step: int, rule: Rule, threads: int) -> None:
        """Applies `exchange` to the weights and the running statistics."""

    def gradient(self, key: str) -> NDArray[np.float32]:
        """One parameter's part of `exchange`, in PyTorch's shape."""


class Backend(Hashable, Protocol):
    """One device. A back end that runs the op "update" trains."""

    @property
    def name(self) -> str:
        """As reports show it."""

    @property
    def ops(self) -> Collection[str]:
        """The kinds of op that it runs."""

    @property
    def target(self) -> Target:
        """What the compiler plans for."""

    def plan(self, request: Request) -> Plan:
        """Allocates nothing. Raises MemoryBudgetError where nothing fits."""

    def engine(self, plan: Plan, moments: Mapping[str, Moments]) -> Engine:
        """Allocates the plan, or raises MemoryError."""

    def stored_bytes(self, blocks: Iterable[LazyBlock]) -> int:
        """What the network's own blocks now add to its engine's `allocated`."""

    def place(self, threads: int) -> str:
        """Where it runs, in words."""

    def peak(self, threads: int) -> float | None:
        """The GFLOP/s of bare multiply-adds, where that can be measured."""
