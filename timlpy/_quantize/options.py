"""The formats that the options of `quantize` ask for."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

from timlpy._layers.integers import WEIGHTS
from timlpy._model.connect import connect
from timlpy._quantize.groups import FORMATS, MEDIUM, NARROW, WIDE, Choice, Groups
from timlpy._quantize.parts import maker_of
from timlpy._support.checks import Checker, describe
from timlpy.layers import Input, Layer, Pooling

_NAMED = "maps names it"


class Named(NamedTuple):
    """`choice` has what the options name. `free_weights` are the layers whose weights `flash` may choose."""

    groups: Groups
    choice: Choice
    free_weights: list[str]


def named(layers: Mapping[str, Layer], maps: Any, weights: Any) -> Named:
    plain = [_as_global(layer, layers) or layer for layer in layers.values()]
    groups = Groups(plain, _by_name("maps", maps, FORMATS, layers, layers) if maps is not None else {})
    for name, given in maps.items() if isinstance(maps, Mapping) else ():
        if not groups.can_choose(layers[name]) and given != layers[name].precision[1].replace(
            "float16", WIDE
        ):
            cause = "it has no integer kernel"
            if layers[name]._quantized:
                cause = f"it is {layers[name].precision[1]} already"
            raise ValueError(f"{name}: maps asks for {given}, but {cause}")
        if given == NARROW and name in groups.before_features and groups.can_choose(layers[name]):
            raise ValueError(f"{name}: maps asks for {given}, but a front end and its samples have 16 bits")
    in_float, in_int16 = (
        {name: _NAMED for name, given in groups.named.items() if given == each} for each in (WIDE, MEDIUM)
    )
    matrices = [
        name for name in groups.members if layers[name]._traits.mixes_channels and name not in in_float
    ]
    given_weights = _by_name("weights", weights, WEIGHTS, layers, matrices)
    for name in given_weights.keys() - matrices:
        cause = "maps makes it float32" if name in in_float else "it has no float matrix or filters to round"
        raise ValueError(f"{name}: weights asks for {given_weights[name]}, but {cause}")
    if weights == "int8":  # the default, which binds neither `flash` nor the tolerance
        given_weights = {}
    choice = Choice(
        in_float,
        in_int16,
        {name: WEIGHTS[given] for name, given in given_weights.items()},
        groups.named.keys() - in_float.keys(),
    )
    return Named(groups, choice, [name for name in matrices if name not in given_weights])


def _by_name(
    option: str, given: Any, formats: Collection[str], layers: Mapping[str, Layer], every: Collection[str]
) -> dict[str, str]:
    """One format stands for that of `every` layer."""
    if not isinstance(given, Mapping):
        return dict.fromkeys(every, Checker("quantize").choice(option, given, formats))
    if unknown := [name for name in given if name not in layers]:
        raise ValueError(f"quantize: {option} names {describe(unknown[0])}, but there is no such layer")
    return {
        name: Checker(name).choice(f"its format in {option}", each, formats) for name, each in given.items()
    }


def _as_global(layer: Layer, layers: Mapping[str, Layer]) -> Layer | None:
    """A mean over a whole image, written as a global one: only that may have a finer scale than its input."""
    if (
        not isinstance(layer, Pooling)
        or layer._quantized
        or not layer._traits.averages
        or len(layer._shape) != 3
    ):
        return None
    source, (kernel, _, _, padding) = layers[layer.inputs[0]], layer._window
    is_flattened = any(
        each._kind == "linear" and maker_of(layers[each.inputs[0]], layers) is layer
        for each in layers.values()
    )
    if kernel != (source.row, source.col) or any(padding) or not is_flattened:  # which fixes the image's size
        return None
    pair = (
        Input(source._shape, name=source.name),
        Pooling("global", method="mean", name=layer.name, inputs=source.name),
    )
    return connect(pair, max_batch_size=1, dtype="float32", seed=0)[1]
