"""The groups of layers that take one number format together, and what a choice of formats costs."""

from __future__ import annotations

import math
from collections.abc import Collection, Mapping, Sequence
from types import MappingProxyType
from typing import NamedTuple

from timlpy._model.counts import multiply_adds
from timlpy._model.integers import keeps_scale
from timlpy._numbers.formats import INT8, INT16, Format
from timlpy.layers import Layer, Pad, _Past

NARROW, MEDIUM, WIDE = FORMATS = "int8", "int16", "float32"

# In multiply-adds, for each value: a wider map, which also takes more RAM, and a conversion.
_MAP_COST, _CONVERSION_COST = 3, 2
_FACTORS = {INT8: 0, INT16: 1, None: 4}  # on a group's own cost, by its format


class Choice(NamedTuple):
    """The formats of a network, where they are not int8.

    Attributes:
        in_float: The groups that stay float, each with the reason.
        in_int16: The same for 16-bit maps, unless they stay float.
        weights: The layers whose matrices have a format that was asked for. None of them may become float.
        forced: The groups that keep their format even if they only move wider values.
        is_tight: Whether 16-bit maps give up their headroom, and take the ranges of 8-bit ones.
    """

    in_float: Mapping[str, str] = MappingProxyType({})
    in_int16: Mapping[str, str] = MappingProxyType({})
    weights: Mapping[str, Format] = MappingProxyType({})
    forced: Collection[str] = ()
    is_tight: bool = False

    def alone(self, run: Collection[str], groups: Groups) -> Choice:
        """One in which only these groups round."""
        return self._replace(in_float=dict.fromkeys(groups.members.keys() - set(run), ""), forced=run)


class Groups:
    """A group is a layer that rounds, with those that are fused into it or only move its values on.

    It goes by its first layer's name. Layers that are int8 already, or have no integer kernel, are in none.

    Attributes:
        members: The layers of each group.
        named: The format of each group for which `named` gave one.
        folds: A Conv or Linear, and the layers that become part of it.
        hosts: Each of those layers, and its Conv or Linear.
        before_features: Each MicroFrontend, and the layers that lead to any front end. None has 8 bits.
        fused: Each layer that has no map of its own, and the next one, which has.
    """

    def __init__(self, layers: Sequence[Layer], named: Mapping[str, str]) -> None:
        self.layers = {layer.name: layer for layer in layers}
        self.members: dict[str, list[Layer]] = {}
        self.named: dict[str, str] = {}
        self.folds: dict[str, list[Layer]] = {}
        self.fused: dict[str, str] = {}
        self._readers: dict[str, list[str]] = {name: [] for name in self.layers}
        for layer in layers:
            for source in layer.inputs:
                self._readers[source].append(layer.name)
        self._group_of: dict[str, str] = {}
        self.hosts: dict[str, str] = {}
        for layer in layers:
            if self.can_choose(layer):
                self._place(layer, named.get(layer.name))
        self.before_features = self._before_features(layers)
        self._movers = {name for name in self.members if keeps_scale(self.layers[name])}
        # Where its readers round anyway, a wide group's last moves are cheaper after that than before.
        self._may_round_early = [
            layer.name
            for layer in reversed(layers)
            if self._group_of.get(layer.name, layer.name) != layer.name and layer.name not in named
            if layer._traits.values in ("rearranged", "extended") and self._readers[layer.name]
            if layer.name not in self.before_features
        ]
        self.own_costs = {name: sum(map(self._cost_of, members)) for name, members in self.members.items()}

    def can_choose(self, layer: Layer) -> bool:
        """Whether the layer is float, and could be an integer one."""
        return not layer._quantized and layer._traits.integer

    @staticmethod
    def _before_features(layers: Sequence[Layer]) -> set[str]:
        found = {layer.name for layer in layers if layer._kind == "micro_frontend"}
        for layer in reversed(layers):
            if layer.name in found or layer._traits.is_front_end:
                found.update(layer.inputs)
        return found

    def _integers(self, wide: Collection[str], forced: Collection[str]) -> set[str]:
        """The integer layers, if these groups are float. So is a mere mover of floats, unless `forced`."""
        found = {name for name, layer in self.layers.items() if layer._quantized}
        for name, members in self.members.items():
            follows = name in self._movers and name not in forced
            if name not in wide and not (follows and found.isdisjoint(members[0].inputs)):
                found.update(layer.name for layer in members)
        for name in self._may_round_early:
            if found.issuperset(self._readers[name]):
                found.add(name)
        return found

    def elements(self, choice: Choice) -> dict[str, Format]:
        """The format of each integer layer. A group that only moves values takes its inputs' narrowest."""
        wide, medium, forced = choice.in_float, choice.in_int16, choice.forced
        integers, found = self._integers(wide, forced), {}
        for name, layer in self.layers.items():
            if layer._quantized:
                found[name] = layer._quantized.element
            elif name in integers:
                group = self._group_of[name]
                given = {found[source] for source in self.layers[group].inputs if source in found}
                follows = group in self._movers and group not in forced and given == {INT16}
                found[name] = INT16 if group in medium or follows or group in self.before_features else INT8
        for name in self._may_round_early:
            if name in found and self._group_of[name] in wide:
                found[name] = max(
                    (found[reader] for reader in self._readers[name]), key=lambda each: each.bits
                )
        return found

    def is_only_joined(self, name: str) -> bool:
        """Whether a map is read, and by nothing but Concats."""
        return {self.layers[reader]._kind for reader in self._readers[name]} == {"concat"}

    def is_rounded(self, name: str, choice: Choice) -> bool:
        """Whether a map needs a range. A first state is read as float."""
        integers = self._integers(choice.in_float, ())
        readers = (self.layers[reader] for reader in self._readers[name] if reader in integers)
        is_read = any(not each._traits.is_recurrent or each.inputs[0] == name for each in readers)
        return not self.layers[name]._quantized and (name in integers or is_read)

    def cost(self, choice: Choice) -> int:
        """What the wider groups add to the work of a run, with all conversions."""
        elements = self.elements(choice)
        converted = {
            source
            for name, layer in self.layers.items()
            for source in layer.inputs
            if elements.get(source) != elements.get(name)
        }
        wider = sum(_FACTORS[elements.get(name)] * cost for name, cost in self.own_costs.items())
        return wider + _CONVERSION_COST * sum(math.prod(self.layers[name]._shape) for name in converted)

    def _cost_of(self, layer: Layer) -> int:
        values = 0 if layer.name in self.fused else math.prod(layer._shape)
        return multiply_adds(layer) + _MAP_COST * values

    def _place(self, layer: Layer, named: str | None) -> None:
        source = self.layers[layer.inputs[0]] if len(layer.inputs) == 1 else None
        group = self._group_of.get(source.name) if source else None
        if group is not None and named and self.named.get(group, named) != named:
            if layer._kind == "final_state":
                raise ValueError(f"{layer.name}: maps must give it the format of {group}, whose state it is")
            group = None
        if source is None or group is None or not (self._fuse(layer, source) or only_moves(layer)):
            group = layer.name
        self._group_of[layer.name] = group
        self.members.setdefault(group, []).append(layer)
        if named:
            self.named[group] = named

    def _fuse(self, layer: Layer, source: Layer) -> bool:
        """Lets the source do the layer's work too, if it can."""
        if len(self._readers[source.name]) > 1:
            return False
        host = self.hosts.get(source.name, source.name)
        if layer._traits.is_affine and self.layers[host]._traits.takes_affine:
            self.hosts[layer.name] = host
            self.folds.setdefault(host, []).append(layer)
        elif not (layer._traits.clamp and source._traits.takes_clamp):
            return False
        self.fused[source.name] = layer.name
        return True


def fills_in(layer: Layer) -> bool:
    """Whether it adds a constant other than zero to its input's values."""
    return isinstance(layer, (Pad, _Past)) and bool(layer._settings.value)


def only_moves(layer: Layer) -> bool:
    """Whether each of its values is one of its only input's, or zero."""
    adds_values = layer._traits.averages or fills_in(layer)
    return keeps_scale(layer) and len(layer.inputs) == 1 and not adds_values
