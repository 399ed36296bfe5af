"""What a model's file can leave unfit: missing weights, a missing mean, and copies of one weight."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence

from timlpy._layers.known import KnownValues
from timlpy._support.checks import listed_names
from timlpy.layers import Layer


def untrained(layers: Iterable[Layer]) -> list[Layer]:
    return [layer for layer in layers if any(each.untrained for each in layer._parameters.values())]


def leave_untrained(layer: Layer, keys: Iterable[str]) -> None:
    """Marks the parameters that a new layer's file lacks."""
    parameters = {key: layer._parameters[key] for key in keys}
    if len(parameters) > 1 and "bias" in parameters:  # assigning the weight alone then leaves nothing random
        bias = parameters.pop("bias")
        if not isinstance(bias.recipe, KnownValues):
            bias.recipe = None
    for parameter in parameters.values():
        parameter.untrained = True


def require_means(layers: Iterable[Layer]) -> None:
    for layer in layers:
        if layer._origins and layer._origins.missing_mean:
            raise ValueError(
                f"{layer.name}: its mean file '{layer._origins.missing_mean}' was not found; load the model "
                "with that file, one number a channel, or 0 for no mean, as mean="
            )


def require_weights(layers: Sequence[Layer]) -> None:
    """Refuses layers whose results would come from values that nobody has given or trained."""
    require_means(layers)
    if lacking := untrained(layers):
        keys = [each.label for layer in lacking for each in layer._parameters.values() if each.untrained]
        thaw = "" if all(layer.trainable for layer in lacking) else " with trainable = True"
        raise ValueError(
            f"{lacking[0].name}: the weights file had nothing for {listed_names(keys)}, so results would "
            f"come from untrained values; train the network first{thaw}, or assign those weights"
        )


def note_trained(learning: Iterable[Layer], lr: float) -> None:
    """After a step of these layers. Running statistics move at any rate."""
    for layer in learning:
        for parameter in layer._parameters.values():
            if lr * layer.lr_scale > 0 or not parameter.learned:
                parameter.untrained = False


def leading_to(layers: Sequence[Layer], ends: Iterable[Layer]) -> list[Layer]:
    """The `ends`, and the layers that they depend on."""
    names = {layer.name for layer in ends}
    for layer in reversed(layers):
        if layer.name in names:
            names.update(layer.inputs)
    return [layer for layer in layers if layer.name in names]


def tied_weights(layers: Iterable[Layer]) -> dict[str, list[Layer]]:
    """For each weight that the layers hold more than once, the layer of each copy."""
    holders = defaultdict(list)
    for layer in layers:
        for name in layer._origins.tied if layer._origins else ():
            holders[name].append(layer)
    return {name: found for name, found in holders.items() if len(found) > 1}


def require_ties_frozen(tied: dict[str, list[Layer]], learning: Iterable[Layer]) -> None:
    moving = {layer for layer in learning if layer.lr_scale > 0 or layer._kind == "batch_norm"}
    if weights := [name for name, holders in tied.items() if moving.intersection(holders)]:
        names = list(dict.fromkeys(each.name for name in weights for each in tied[name] if each in moving))
        raise ValueError(
            f"{names[0]}: the model's file uses {listed_names(weights)} more than once, and the copies "
            f"would learn apart; to train the other layers, freeze {listed_names(names)}"
        )
