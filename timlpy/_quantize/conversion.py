"""Makes a network in which some of a float network's layers are int8."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from typing import Any

from timlpy._layers.integers import Quantized
from timlpy._layers.weights import Parameter
from timlpy._model.connect import connect
from timlpy._numbers.formats import Format, rounded
from timlpy._quantize.calibration import Key, Range
from timlpy._quantize.groups import MEDIUM, Groups
from timlpy._quantize.parts import maker_of
from timlpy._quantize.scales import Scales
from timlpy._quantize.trials import Build, lend
from timlpy._quantize.weights import Rounding, balanced, fill
from timlpy.layers import Input, Layer, Pooling


class Converter:
    """A layer's integer weights serve each network that it makes, until that layer's numbers change."""

    def __init__(
        self,
        groups: Groups,
        ranges: Mapping[Key, Range],
        weights: Mapping[str, Format],
        build: Build,
        rounding: Rounding = rounded,
    ) -> None:
        self._weights = weights
        self.groups, self._ranges, self._build, self._rounding = groups, ranges, build, rounding
        self._rounded: dict[str, tuple[Quantized, dict[str, Parameter]]] = {}

    def finer(self) -> Converter:
        """One that takes longer, and usually loses less, for the same RAM."""
        layers = self.groups.layers
        groups = Groups([_as_global(layer, layers) or layer for layer in layers.values()], self.groups.given)
        return Converter(groups, self._ranges, self._weights, self._build, balanced)

    def forget(self) -> None:
        """Frees the integer weights."""
        self._rounded.clear()

    def network(self, wide: Mapping[str, str], forced: Collection[str], *, lasting: bool = False) -> Any:
        """With these groups in float, each for its reason. Unless `lasting`, it borrows their weights."""
        groups = self.groups
        medium = [name for name, named in groups.named.items() if named == MEDIUM]
        numbers = Scales(groups, self._ranges, groups.elements(wide, medium, forced), self._weights).numbers()
        reasons = {layer.name: reason for name, reason in wide.items() for layer in groups.members[name]}
        twins = []
        for name, layer in groups.layers.items():
            twins.append(self._twin(layer, numbers[name]) if name in numbers else layer._detached_copy())
            twins[-1]._widened = None if name in numbers else reasons.get(name)
            if twins[-1]._widened:  # as its int8 self would be, so that a new head can train on any result
                twins[-1].trainable = False
        net = self._build(twins)
        for layer, twin in zip(groups.layers.values(), net.layers, strict=True):
            if layer.name not in numbers:
                lend(twin, layer._parameters, copies=lasting)
            elif twin._parameters:
                self._fill(twin, layer, numbers[layer.name])
        return net

    def _twin(self, layer: Layer, numbers: Quantized) -> Layer:
        """An int8 layer with no weights yet."""
        twin = layer._detached_copy(**({"bias": True} if layer.name in self.groups.folds else {}))
        twin._quantize(numbers.described())
        return twin

    def _fill(self, twin: Layer, layer: Layer, numbers: Quantized) -> None:
        if layer.name in self._rounded and self._rounded[layer.name][0] == numbers:
            lend(twin, self._rounded[layer.name][1])
            return
        self._rounded.pop(layer.name, None)
        fill(twin, layer, self.groups.folds.get(layer.name, ()), self._rounding)
        self._rounded[layer.name] = numbers, twin._parameters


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
