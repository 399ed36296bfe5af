"""The contract of a target's ports: where a program finds its inputs and targets, and leaves its outputs."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from timlpy._compiler.lower.node import Emitter, Node
from timlpy._compiler.request import Request
from timlpy._ir import Buffer, Outside, View
from timlpy._model.losses import Loss
from timlpy._numbers.formats import Quantization
from timlpy.layers import Input


class Ports:
    """Those of one graph. Inputs, outputs and losses go by their index in the request."""

    has_targets = True  # so that its losses can be scored
    lends_arrays = False  # so that ops may work in the caller's own

    def __init__(self, request: Request, training: bool) -> None:
        self.request, self.training = request, training

    def float_input(self, layer: Input) -> list[Node]:
        """The nodes that make an Input's map, in order."""
        raise NotImplementedError

    def integer_input(self, layer: Input, quantization: Quantization | None) -> list[Node]:
        """The same without the mean and the scale. The last one has this quantization."""
        raise NotImplementedError

    def wants_c_order(self, index: int, is_free: bool) -> bool:
        """For an output of three axes. It `is_free` where that would only undo the last node's turn."""
        raise NotImplementedError

    def resident(self, outputs: Sequence[Node]) -> set[Node]:
        """Those that stay in the arena, for the caller to read when the program has ended."""
        return set()

    def open(self, e: Emitter) -> None:
        """Emits what a program starts with."""

    def screen(self, e: Emitter) -> None:
        """Emits any check of the samples, before a prediction."""

    def targets_of(self, e: Emitter, index: int, logits: View) -> dict[str, View]:
        """A loss's "labels" or "targets"; or both, where a run chooses."""
        raise NotImplementedError

    def sample_weight_of(self, index: int) -> View | None:
        """The factor on each sample's loss, where a run may bring one."""
        return None

    def write(self, e: Emitter, index: int, node: Node, shape: tuple[int, ...]) -> None:
        """Hands an output over, as soon as it is made."""

    def close(self, e: Emitter, outputs: Sequence[Node]) -> None:
        """Emits what a prediction ends with."""


def label_weighting(loss: Loss, index: int) -> dict[str, Any]:
    """The arguments that tell an op how much each of a loss's labels counts."""
    arguments: dict[str, Any] = {"class_weight": None}
    if weights := loss.class_weight:
        buffer = Buffer("class weights", 4 * len(weights), owner=Outside("class_weight", index))
        arguments["class_weight"] = View.dense(buffer, (1, 1, len(weights)))
    if loss.ignored is not None:
        arguments.update(ignores=True, ignored=loss.ignored)
    return arguments
