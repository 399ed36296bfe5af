"""Which loss judges each output, and how, from a network's options."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from timlpy._model.options import Options
from timlpy._support.checks import listed_names
from timlpy.layers import Layer, Nonlinear, Softmax

_INSIDE_THE_LOSS = {"cross_entropy": "softmax", "binary_cross_entropy": "sigmoid"}


class Loss(NamedTuple):
    """What judges one output. `function` is a word of csrc/fields.h, which the user may have `named`."""

    output: Layer
    function: str
    class_weight: tuple[float, ...] | None = None
    weight: float = 1
    named: bool = True
    smoothing: float = 0
    ignored: int | None = None  # a label

    @property
    def takes_targets(self) -> bool:
        """Under "minimize", the output is the loss itself."""
        return self.function != "minimize"


def losses_of(options: Options, outputs: Sequence[Layer]) -> tuple[Loss, ...]:
    """One for each output, even if it weighs nothing."""
    names = [layer.name for layer in outputs]
    for option in ("loss", "loss_weight", "class_weight"):
        given = getattr(options, option)
        if isinstance(given, dict) and (unknown := [name for name in given if name not in names]):
            raise ValueError(
                f"Network: {option} names {listed_names(unknown)}, but the outputs are {listed_names(names)}"
            )
    # A lone class_weight is the last output's.
    class_weights = (
        options.class_weight if isinstance(options.class_weight, dict) else {names[-1]: options.class_weight}
    )
    losses = []
    for layer in outputs:
        named, weight = _for(layer, options.loss), _for(layer, options.loss_weight)
        loss = Loss(
            layer,
            named or _implied_by(layer),
            class_weights.get(layer.name),
            1 if weight is None else weight,
            bool(named),
        )
        _check_class_weight(loss)
        if loss.function == "cross_entropy":
            loss = loss._replace(smoothing=options.label_smoothing, ignored=options.ignore_label)
        losses.append(loss)
    if all(loss.function != "cross_entropy" for loss in losses):
        for option in ("label_smoothing", "ignore_label"):
            if getattr(options, option) != Options._field_defaults[option]:
                raise ValueError(
                    f"Network: {option} needs the loss 'cross_entropy', "
                    f"but the loss is {losses[-1].function!r}"
                )
    return tuple(losses)


def logits_of(loss: Loss) -> str:
    """The name of the layer that a loss reads: the output, unless the loss applies that layer itself."""
    last = loss.output
    squash = last._settings.function if isinstance(last, Nonlinear) else last._kind
    return last.inputs[0] if _INSIDE_THE_LOSS.get(loss.function) == squash else last.name


def _for(output: Layer, option: Any) -> Any:
    return option.get(output.name) if isinstance(option, dict) else option


def _implied_by(last: Layer) -> str:
    if isinstance(last, Nonlinear) and last.nonlinear_params.function == "sigmoid":
        return "binary_cross_entropy"
    return "cross_entropy" if isinstance(last, Softmax) else "mse"


def _check_class_weight(loss: Loss) -> None:
    if loss.class_weight is None:
        return
    if loss.function != "cross_entropy":
        raise ValueError(
            f"Network: class_weight needs the loss 'cross_entropy', but the loss is {loss.function!r}"
        )
    if len(loss.class_weight) != loss.output.channel:
        raise ValueError(
            f"Network: class_weight has {len(loss.class_weight)} values, "
            f"but {loss.output.name} gives {loss.output.channel} classes"
        )
