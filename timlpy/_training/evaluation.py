"""What `evaluate` returns."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from timlpy._model.tally import Counts
from timlpy._support.extras import require
from timlpy._support.text import printable

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_MOST_NUMBERED = 20  # classes, for a count in each cell
_MOST_NAMED = 50
_LONGEST_NAME = 24


@dataclass(frozen=True)
class Evaluation:
    """The mean loss over a data set, and the share of right answers: None where there are no classes.

    With several outputs, `loss` is the weighted sum of theirs, `accuracy` the mean of those that have one,
    and `outputs` has each one's own Evaluation by name.
    """

    loss: float
    accuracy: float | None
    outputs: dict[str, Evaluation] | None = field(default=None, repr=False, hash=False)

    @cached_property
    def confusion(self) -> NDArray[np.int64] | None:
        """How often each label (a row) got each best answer (a column), or None where there are no classes.

        Under "binary_cross_entropy" it is 2x2, over all values. Where several outputs have classes, it is
        None, and each of `outputs` has its own.
        """
        counted = list(self._counted().values())
        return counted[0][0].matrix() if len(counted) == 1 else None

    def plot(self) -> Figure:
        """Draw the confusion matrix of each output that has classes, and return the matplotlib figure."""
        if not (counted := self._counted()):
            raise ValueError("Evaluation: there is no confusion matrix to plot, as no classes were counted")
        side = min(max(3 + 0.4 * counts.classes for counts, _ in counted.values()), 11)
        figure: Figure = require("matplotlib.pyplot", "plot").figure(
            figsize=((side + 1) * len(counted), side), layout="constrained"
        )
        for position, (output, (counts, names)) in enumerate(counted.items(), 1):
            axes = figure.add_subplot(1, len(counted), position, xlabel="answer", ylabel="label")
            axes.set_title(printable(output), parse_math=False)
            _draw(axes, counts.matrix(), names)
        return figure

    def _keep_counts(self, counts: Counts, names: Sequence[str] | None) -> None:
        """They are no field, so `dataclasses.asdict` still gives plain numbers."""
        vars(self)["_counts"] = counts, names if names and len(names) == counts.classes else None

    def _counted(self) -> dict[str, tuple[Counts, Sequence[str] | None]]:
        parts = self.outputs or {"": self}
        return {name: vars(each)["_counts"] for name, each in parts.items() if "_counts" in vars(each)}


def _draw(axes: Any, matrix: NDArray[np.int64], names: Sequence[str] | None) -> None:
    """Colours are shares of a row, so that a rare class shows beside a common one."""
    shares = matrix / np.maximum(matrix.sum(axis=1, keepdims=True), 1)
    image = axes.imshow(shares, cmap="Blues", vmin=0, vmax=1)
    axes.figure.colorbar(image, ax=axes, label="share of the label's row", shrink=0.7)
    places = range(len(matrix))
    if len(matrix) <= _MOST_NAMED:
        labels = [printable(name)[:_LONGEST_NAME] for name in names or map(str, places)]
        slanted = {"rotation": 45, "ha": "right", "rotation_mode": "anchor"} if names else {}
        axes.set_xticks(places, labels, parse_math=False, **slanted)
        axes.set_yticks(places, labels, parse_math=False)
    if len(matrix) <= _MOST_NUMBERED:
        size = min(9, 40 / len(str(matrix.max())))
        for row, col in np.argwhere(matrix):
            colour = "white" if shares[row, col] > 0.5 else "black"
            axes.text(col, row, str(matrix[row, col]), ha="center", va="center", color=colour, size=size)


Evaluation.__module__ = "timlpy"  # for pickles
