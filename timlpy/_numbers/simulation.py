"""How a float network rounds while it trains to become an integer one."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from timlpy._numbers.formats import FLOAT32
from timlpy._numbers.packing import Packing
from timlpy._numbers.tables import Table


class Steps(NamedTuple):
    """A float parameter that counts steps. Kernels get them rounded, within `limits`, and times a scale.

    Its storage has the `shape` (blocks, lines, values), and `scales` has one line for each block.
    """

    shape: tuple[int, int, int]
    scales: Table
    limits: tuple[float, float]

    @classmethod
    def of(cls, packing: Packing, scales: NDArray[Any], limits: tuple[float, float]) -> Steps:
        """`scales` has the weights' first two axes, of which the second may be 1."""
        line = packing._replace(shape=scales.shape, taps=1, inner=scales.shape[1])
        stored = np.zeros(line.size, np.float32)
        line.pack(scales, stored)
        values = line.inner * line.lanes
        shape = line.size // values, packing.size // line.size, values
        return cls(shape, Table(stored.nbytes, bytes, (stored.tobytes(),), FLOAT32), limits)


@dataclass(frozen=True, eq=False)
class Simulation:
    """Parameters go by their labels.

    Attributes:
        maps: The Clip layers that also round, each to multiples of this scale.
        weights: The parameters that count steps.
        rates: A factor on the learning rate of each parameter that learns.
        augments: Whether training has dropout, and random crops and mirrors.
        pull: How much of its distance from a whole step a weight loses, for each step of its learning rate.
    """

    maps: Mapping[str, float]
    weights: Mapping[str, Steps]
    rates: Mapping[str, float]
    augments: bool = True
    pull: float = 0
