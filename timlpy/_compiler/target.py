"""What a target supplies to the compiler. The targets themselves are in timlpy/_targets/."""

from __future__ import annotations

from typing import NamedTuple

from timlpy._runtime import Isa


class Costs(NamedTuple):
    """How many flops take about as long as starting an op, reading a weight again, and moving a byte."""

    op: float
    weight: float
    byte: float


class Blocks(NamedTuple):
    """Of a microcontroller's int8 convolution: the weights' blocks, and how many pixels it takes at most."""

    outputs: int
    terms: int
    pixels: int
    widens: bool = False  # it copies its terms to 16 bits


class Target(NamedTuple):
    """It has either the library's convolutions for an `isa`, or the direct ones in `blocks`."""

    name: str
    alignment: int
    files: tuple[str, ...]  # in csrc/; the first to define a name wins
    costs: Costs
    isa: Isa | None = None
    blocks: Blocks | None = None
