"""Learning rates that follow the step. Unlike other functions, they are saved with a network."""

from __future__ import annotations

import math
from dataclasses import KW_ONLY, dataclass
from typing import NoReturn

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
    """A rate that starts at `lr`, and is multiplied by `factor`, at most 1, after each `every` steps."""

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
        if self.factor > 1:
            raise ValueError(
                f"StepDecay: a factor of {self.factor:g} would make the rate grow without end; "
                f"expected at most 1, such as {1 / self.factor:.3g} to divide the rate by {self.factor:g}"
            )

    @classmethod
    def _stored(cls, lr: float, every: int, factor: float = 0.1) -> StepDecay:
        """That of a file, which must open even if its factor is above 1."""
        schedule = cls(lr, every)
        vars(schedule)["factor"] = Checker("StepDecay").real("factor", factor, 0)
        return schedule

    def __call__(self, step: int) -> float:
        """The rate at a step, which counts from 0."""
        try:
            return self.lr * self.factor ** (step // self.every)
        except OverflowError:
            raise ValueError(
                f"StepDecay: its factor of {self.factor:g} has made the rate overflow by step {step}; "
                "assign a schedule with a factor of at most 1"
            ) from None


SCHEDULES = {"Cosine": Cosine, "StepDecay": StepDecay}


def missing_schedule(step: int) -> NoReturn:
    """Stands in for a function that was not stored, until the user gives it again."""
    raise ValueError(
        "this network was saved with a function as its lr, which is not stored; "
        "give it again before training: net.optimizer.lr = schedule"
    )


missing_schedule.__module__ = "timlpy"  # for pickles
