"""What the compiler is asked for."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from timlpy._ir import FLOAT32, Element
from timlpy._runtime import Isa
from timlpy.layers import Input, Layer


class Loss(NamedTuple):
    """What judges one output. `function` is a word of csrc/fields.h."""

    output: Layer
    function: str
    class_weight: tuple[float, ...] | None = None


@dataclass(frozen=True)
class Request:
    """Everything that decides a plan, but for the layers' `trainable` flags."""

    layers: tuple[Layer, ...]
    outputs: tuple[Layer, ...]
    batch: int
    isa: Isa | None  # None for a back end that picks its own algorithms and scratch
    threads: int
    element: Element = FLOAT32  # of the maps
    losses: tuple[Loss, ...] = ()
    training: bool = False
    slots: int = 0  # of optimiser state, for each weight
    exchange: bool = False  # leave the gradients for the caller, and update in a program of its own
    winograd: bool = True
    budget: int | None = None
    inspecting: bool = False  # never store a stateful layer's state

    @cached_property
    def inputs(self) -> tuple[Input, ...]:
        return tuple(layer for layer in self.layers if isinstance(layer, Input))
