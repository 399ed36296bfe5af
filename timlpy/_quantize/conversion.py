"""Makes a network in which some of a float network's layers are int8."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from typing import Any

from timlpy._layers.integers import Quantized
from timlpy._layers.weights import Parameter
from timlpy._quantize.calibration import Key, Range
from timlpy._quantize.groups import Groups
from timlpy._quantize.scales import Scales
from timlpy._quantize.trials import Build, lend
from timlpy._quantize.weights import fill
from timlpy.layers import _CLASSES, Layer


class Converter:
    """A layer's integer weights serve each network that it makes, until that layer's numbers change."""

    def __init__(self, groups: Groups, ranges: Mapping[Key, Range], build: Build) -> None:
        self._groups, self._ranges, self._build = groups, ranges, build
        self._rounded: dict[str, tuple[Quantized, dict[str, Parameter]]] = {}

    def network(self, wide: Mapping[str, str], forced: Collection[str], *, lasting: bool = False) -> Any:
        """With these groups in float, each for its reason. Unless `lasting`, it borrows their weights."""
        groups = self._groups
        numbers = Scales(groups, self._ranges, groups.integers(wide, forced)).numbers()
        reasons = {layer.name: reason for name, reason in wide.items() for layer in groups.members[name]}
        twins = []
        for name, layer in groups.layers.items():
            twins.append(self._twin(layer, numbers[name]) if name in numbers else layer._detached_copy())
            twins[-1]._widened = None if name in numbers else reasons.get(name)
        net = self._build(twins)
        for layer, twin in zip(groups.layers.values(), net.layers, strict=True):
            if layer.name not in numbers:
                lend(twin, layer._parameters, copies=lasting)
            elif twin._parameters:
                self._fill(twin, layer, numbers[layer.name])
        return net

    def _twin(self, layer: Layer, numbers: Quantized) -> Layer:
        """An int8 layer with no weights yet."""
        twin = layer._detached_copy()
        if layer.name in self._groups.folds:
            kind: Any = next(cls for cls in _CLASSES.values() if isinstance(layer, cls))
            twin = kind(**{**layer._arguments(), "bias": True}, name=layer.name, inputs=layer._given_inputs)
            twin.lr_scale = layer.lr_scale
        twin._quantize(numbers.described())
        return twin

    def _fill(self, twin: Layer, layer: Layer, numbers: Quantized) -> None:
        if layer.name in self._rounded and self._rounded[layer.name][0] == numbers:
            lend(twin, self._rounded[layer.name][1])
            return
        self._rounded.pop(layer.name, None)
        fill(twin, layer, self._groups.folds.get(layer.name, ()))
        self._rounded[layer.name] = numbers, twin._parameters
