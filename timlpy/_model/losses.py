"""Which loss judges each output, and how, from a network's options."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from timlpy._model.options import Options
from timlpy._support.checks import listed_names
from timlpy.layers import Layer, Nonlinear, Softmax

_INSIDE_THE_LOSS = {"cross_entropy": "softmax", "binary_cross_entropy": "sigmoid"}
CHANNELS_LAST = (0, 2, 3, 1)  # the axes of the Transpose that ends an imported model of images


class Move(NamedTuple):
    """A Transpose, or without `axes` a Reshape."""

    name: str
    before: tuple[int, ...]
    after: tuple[int, ...]
    axes: tuple[int, ...] | None


class Loss(NamedTuple):
    """What judges one output. `function` is a word of csrc/fields.h, which the user may have `named`.

    `output` is the layer that it judges. Any `moves` lead from there to the network's own output.
    """

    output: Layer
    function: str
    class_weight: tuple[float, ...] | None = None
    weight: float = 1
    named: bool = True
    smoothing: float = 0
    ignored: int | None = None  # a label
    moves: tuple[Move, ...] = ()

    @property
    def name(self) -> str:
        """That of the network's output."""
        return self.moves[-1].name if self.moves else self.output.name

    @property
    def shape(self) -> tuple[int, ...]:
        """That of the network's output, and so of a sample's targets."""
        return self.moves[-1].after if self.moves else self.output._shape

    @property
    def takes_targets(self) -> bool:
        """Under "minimize", the output is the loss itself."""
        return self.function != "minimize"


def losses_of(options: Options, outputs: Sequence[Layer], layers: Mapping[str, Layer]) -> tuple[Loss, ...]:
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
        loss = _before_moves(loss, layers)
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
    return loss.output.inputs[0] if _is_inside(loss.function, loss.output) else loss.output.name


def _is_inside(function: str, layer: Layer) -> bool:
    squash = layer._settings.function if isinstance(layer, Nonlinear) else layer._kind
    return _INSIDE_THE_LOSS.get(function) == squash


def _before_moves(loss: Loss, layers: Mapping[str, Layer]) -> Loss:
    """Probabilities are no logits, wherever they are moved, and an image's classes are its channels."""
    layer, moves = loss.output, list[Move]()
    while layer._kind in ("reshape", "transpose"):
        source = layers[layer.inputs[0]]
        axes = tuple(layer._settings.axes) if layer._kind == "transpose" else None
        moves.insert(0, Move(layer.name, source._shape, layer._shape, axes))
        layer = source
    if _is_inside(loss.function, layer):
        return loss._replace(output=layer, moves=tuple(moves))
    if loss.function == "cross_entropy" and moves and moves[-1].axes == CHANNELS_LAST:
        return loss._replace(output=layers[loss.output.inputs[0]], moves=(moves[-1],))
    return loss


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
            f"but {loss.name} gives {loss.output.channel} classes"
        )
