"""What the compiler is asked for."""

from __future__ import annotations

from dataclasses import dataclass

from timlpy.layers import Layer


@dataclass(frozen=True)
class Request:
    """Everything that decides a plan, but for the layers' `trainable` flags."""

    layers: tuple[Layer, ...]
    outputs: tuple[str, ...]
    batch: int
    isa: str
    threads: int
    half: bool = False
    loss: str | None = None
    class_weight: tuple[float, ...] | None = None
    training: bool = False
    slots: int = 0  # of optimiser state, for each weight
    exchange: bool = False  # leave the gradients for the caller, and update in a program of its own
    budget: int | None = None
    inspecting: bool = False  # never store a stateful LSTM's state
