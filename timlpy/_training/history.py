"""What `fit` returns."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from timlpy._support.extras import require

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass
class History:
    """The figures of a training run, one entry an epoch.

    The validation lists stay empty without validation data, and the accuracies where there are no classes.
    """

    loss: list[float] = field(default_factory=list)
    accuracy: list[float] = field(default_factory=list)
    validation_loss: list[float] = field(default_factory=list)
    validation_accuracy: list[float] = field(default_factory=list)

    def plot(self) -> Figure:
        """Draw the learning curves, and return the matplotlib figure."""
        panels = {"loss": (self.loss, self.validation_loss)}
        if self.accuracy or self.validation_accuracy:
            panels["accuracy"] = (self.accuracy, self.validation_accuracy)
        figure: Figure = require("matplotlib.pyplot", "plot").figure(
            figsize=(5 * len(panels), 3.6), layout="constrained"
        )
        for position, (quantity, curves) in enumerate(panels.items(), 1):
            axes = figure.add_subplot(1, len(panels), position, xlabel="epoch", ylabel=quantity)
            for values, label, colour in zip(curves, ("training", "validation"), ("C0", "C1"), strict=True):
                if values:
                    axes.plot(range(1, len(values) + 1), values, marker=".", label=label, color=colour)
            axes.locator_params(axis="x", integer=True, min_n_ticks=1)
            axes.grid(alpha=0.3)
            if any(curves):
                axes.legend()
        return figure
