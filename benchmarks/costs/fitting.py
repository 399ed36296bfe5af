"""From measurements to costs, by least squares in which no cost is negative."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import nnls

from timlpy._targets.costs.calls import Counts

_PULL_TO_ZERO = 0.01  # only settles costs that always come together
_PULL_TO_SHARED = 0.5
_WEIGHT_OF_LONE_OPS = 0.15  # in the costs of shared kernels, which they fill in where nothing else does

Floats = NDArray[np.float64]


class Observation(NamedTuple):
    counts: Counts
    cost: float
    is_alone: bool = False
    where: str = ""


def _relative(observations: Sequence[Observation], least: float) -> tuple[list[str], Floats, Floats]:
    """The counts and the costs, each over its observation's cost, so that errors count as shares."""
    names = sorted({name for each in observations for name, count in each.counts.items() if count})
    counts = np.array([[each.counts.get(name, 0) for name in names] for each in observations], float)
    costs = np.array([each.cost for each in observations], float)
    scales = np.maximum(costs, least)
    return names, counts / scales[:, None], costs / scales


def _solved(counts: Floats, costs: Floats, pulls: Floats, expected: Floats) -> Floats:
    solution, _ = nnls(
        np.vstack([counts / pulls, np.eye(len(pulls))]), [*costs, *expected * pulls], maxiter=10**4
    )
    return np.asarray(solution / pulls)


def _sizes(counts: Floats) -> Floats:
    """Of each count, where it occurs."""
    return np.asarray(np.sqrt((counts**2).sum(axis=0) / (counts != 0).sum(axis=0)))


def _rounded(value: float) -> float:
    return float(f"{value:.3g}")


def fit_cycles(observations: Sequence[Observation]) -> dict[str, list[float]]:
    """Each count's cost in a shared kernel, and in one that is specialised. Few ops are alone, so the second
    costs stay near a multiple of the first."""
    names, counts, costs = _relative(observations, 1)
    alone, sizes = np.array([each.is_alone for each in observations]), _sizes(counts)
    weights = np.where(alone & ~alone.all(), _WEIGHT_OF_LONE_OPS, 1)
    own = shared = _solved(counts * weights[:, None], costs * weights, _PULL_TO_ZERO * sizes, 0 * sizes)
    if alone.any():
        expected = shared / np.median(counts[alone] @ shared)
        own = _solved(counts[alone], costs[alone], _PULL_TO_SHARED * sizes, expected)
    pairs = zip(names, shared, own, strict=True)
    return {name: [_rounded(first), _rounded(second)] for name, first, second in pairs if first or second}


def fit_bytes(observations: Sequence[Observation]) -> dict[str, float]:
    """Where a part's functions were inlined or left out, it has 0 bytes, so errors count against the mean."""
    names, counts, costs = _relative(observations, max(np.median([each.cost for each in observations]), 200))
    sizes = _sizes(counts)
    solution = _solved(counts, costs, 5 * _PULL_TO_ZERO * sizes, 0 * sizes)
    return {name: _rounded(cost) for name, cost in zip(names, solution, strict=True) if cost >= 0.01}
