"""What the compiler is asked for."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

from timlpy._ir import FLOAT32, Element
from timlpy._model.losses import Loss
from timlpy._runtime import Isa
from timlpy.layers import Input, Layer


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
    observed: tuple[tuple[str, str], ...] = ()  # (layer, part): give each sample's extremes there

    @property
    def alignment(self) -> int:
        return 64

    @cached_property
    def inputs(self) -> tuple[Input, ...]:
        return tuple(layer for layer in self.layers if isinstance(layer, Input))

    @cached_property
    def judged(self) -> tuple[Layer, ...]:
        """The layers that some loss depends on."""
        names = {loss.output.name for loss in self.losses}
        for layer in reversed(self.layers):
            if layer.name in names:
                names.update(layer.inputs)
        return tuple(layer for layer in self.layers if layer.name in names)
