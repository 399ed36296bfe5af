"""Learning rates that follow the step. Unlike other functions, they are saved with a network."""

from __future__ import annotations

import math
from dataclasses import KW_ONLY, dataclass

from timlpy._support.checks import Checker

_MOST_STEPS = 2**62


@dataclass(frozen=True)
class Cosine:
    """A rate that rises to `lr` over `warmup` steps, and then falls along half a cosine.

    It reaches `final` at step `steps`, which includes the warm-up, and stays there. A step is one update.
    """

    lr: float
    steps: int
    _: KW_ONLY
    warmup: int = 0
    final: float = 0

    def __post_init__(self) -> None:
        check = Checker("Cosine")
        steps = check.integer("steps", self.steps, 1, _MOST_STEPS)
        vars(self).update(
            lr=check.real("lr", self.lr, 0),
            steps=steps,
            warmup=check.integer("warmup", self.warmup, 0, steps),
            final=check.real("final", self.final, 0),
        )

    def __call__(self, step: int) -> float:
        """The rate at a step, which counts from 0."""
        if step < self.warmup:
            return self.lr * (step + 1) / self.warmup
        if step >= self.steps:
            return self.final
        angle = math.pi * (step - self.warmup) / (self.steps - self.warmup)
        return self.final + (self.lr - self.final) * (1 + math.cos(angle)) / 2


@dataclass(frozen=True)
class StepDecay:
    """A rate that starts at `lr`, and is multiplied by `factor` after each run of `every` steps."""

    lr: float
    every: int
    factor: float = 0.1

    def __post_init__(self) -> None:
        check = Checker("StepDecay")
        vars(self).update(
            lr=check.real("lr", self.lr, 0),
            every=check.integer("every", self.every, 1, _MOST_STEPS),
            factor=check.real("factor", self.factor, 0),
        )

    def __call__(self, step: int) -> float:
        """The rate at a step, which counts from 0."""
        return self.lr * self.factor ** (step // self.every)


SCHEDULES = {"Cosine": Cosine, "StepDecay": StepDecay}
