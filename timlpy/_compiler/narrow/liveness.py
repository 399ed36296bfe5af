"""Finds the channels that are live, by carrying intervals forward and needs backward.

No op picks channels out of a map. So a channel that passes through pooling, say, or joins another in an Add,
stays or goes in all those maps at once. Such channels form a chain, which has one number.
"""

from __future__ import annotations

import math
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from timlpy._compiler.narrow import intervals
from timlpy._compiler.narrow.intervals import Intervals, Numbers
from timlpy._compiler.narrow.sums import Mask, Sums, of_affine
from timlpy._layers.layer import SEQUENCE
from timlpy.layers import Layer

Indices = NDArray[np.intp]


class Channels(NamedTuple):
    """Those of one map. They lie along `axis` of a sample, which a Transpose may have moved.

    Float channels that have one number in `families` are NaN at the same places. A layer that reads a family
    keeps one of it, so that it sees every NaN.
    """

    chains: Indices
    families: Indices
    intervals: Intervals
    axis: int
    is_hidden: bool = False  # whether its values have all been through a matrix

    def take(self, channels: Indices, axis: int) -> Channels:
        taken = self.chains[channels], self.families[channels], self.intervals.take(channels)
        return Channels(*taken, axis, self.is_hidden)


def channel_axis(shape: Sequence[int]) -> int:
    return int(len(shape) == SEQUENCE)


class Liveness:
    """The layers named in `fixed` keep all channels, and so do their inputs and the `outputs`.

    Attributes:
        maps: Each layer's channels.
        sums: Those of the layers that have a matrix, and may lose rows or columns of it.
        kept: For each layer, which of its channels are live.
    """

    def __init__(self, layers: Sequence[Layer], outputs: Collection[str], fixed: Collection[str]) -> None:
        self.maps: dict[str, Channels] = {}
        self.sums: dict[str, Sums] = {}
        self._layers = {layer.name: layer for layer in layers}
        self._count = 0
        self._needed: list[Indices] = []
        self._links: list[tuple[Indices, Indices]] = []
        self._blank: list[Indices] = []  # the chains of float filters that are all zero
        self._witnessed: list[Channels] = []  # each is the inputs of one sum
        for layer in layers:
            passed = None if layer.name in fixed else self._through(layer)
            self.maps[layer.name] = passed or self._whole(layer, layer.inputs)
        self._needed += [self.maps[name].chains for name in outputs]
        self._roots = _roots_of(self._count, self._links)
        self._is_live = np.zeros(self._count, bool)
        self._spread()
        self.kept = {name: self._live(each.chains) for name, each in self.maps.items()}

    # Forward

    def _new(self, count: int) -> Indices:
        self._count += count
        return np.arange(self._count - count, self._count)

    def _whole(self, layer: Layer, needs: Sequence[str]) -> Channels:
        chains = self._new(layer.channel)
        self._needed += [chains, *(self.maps[name].chains for name in needs)]
        anything = Numbers.made_by(layer).anything(layer.channel)
        return Channels(chains, chains, anything, channel_axis(layer._shape))

    def _as_read(self, layer: Layer, place: int) -> Channels:
        name = layer.inputs[place]
        source, moves_axes = self._layers[name], layer._traits.stream in ("transpose", "reshape")
        if not moves_axes and self.maps[name].axis != channel_axis(source._shape):
            self.maps[name] = self._whole(source, [name])
        x = self.maps[name]
        return x._replace(intervals=x.intervals.converted(Numbers.read_by(layer, place)))

    def _through(self, layer: Any) -> Channels | None:
        """A layer's channels, or None where it needs all of them."""
        traits, axis = layer._traits, channel_axis(layer._shape)
        if traits.is_recurrent or traits.stream == "final_state" or layer._state or not layer.inputs:
            return None
        inputs = [self._as_read(layer, place) for place in range(len(layer.inputs))]
        x = inputs[0]
        if traits.stream == "transpose":
            return x._replace(axis=layer._settings.axes.index(x.axis + 1) - 1)
        if traits.stream == "reshape":
            return _reshaped(x, layer._input_shape, layer._shape)
        if traits.mixes_channels:
            return self._summed(layer, x)
        if traits.stream == "join":
            return self._joined(layer, inputs) if traits.reach == "value" else self._stacked(layer, inputs)
        if traits.is_affine:
            return x._replace(intervals=of_affine(layer, x.intervals, x.is_hidden))
        if traits.reach in ("value", "channel") and not traits.keeps_scale:
            families = self._new(layer.channel) if intervals.may_make_nan(layer) else x.families
            return x._replace(families=families, intervals=intervals.of_function(layer, x.intervals))
        if traits.stream == "window":
            return x._replace(intervals=intervals.of_pooling(layer, x.intervals))
        if not traits.keeps_scale or layer.channel != len(x.chains):
            return None
        if traits.stream == "slice" and layer._fields["axis"] == axis + 1:
            return None
        if traits.stream == "pad" and layer._settings.mode == "constant":
            return x._replace(intervals=x.intervals.including(layer._settings.value))
        return x

    def _summed(self, layer: Layer, x: Channels) -> Channels:
        self.sums[layer.name] = sums = Sums(layer, x.intervals, x.is_hidden)
        axis, groups = channel_axis(layer._shape), np.arange(layer.channel) // (layer.channel // sums.groups)
        if is_depthwise(sums):
            return x.take(groups, axis)._replace(intervals=sums.intervals)
        chains = self._new(layer.channel)
        if not layer._quantized:
            self._blank.append(chains[sums.is_blank])
            self._witnessed += [
                x.take(each, axis) for each in np.arange(len(x.chains)).reshape(sums.groups, -1)
            ]
        return Channels(chains, self._new(sums.groups)[groups], sums.intervals, axis, is_hidden=True)

    def _linked(self, inputs: list[Channels]) -> tuple[Indices, Indices]:
        """The chains and the families of a map whose every channel comes from that channel of all these."""
        self._links += [(inputs[0].chains, each.chains) for each in inputs[1:]]
        _, mixtures = np.unique([each.families for each in inputs], axis=1, return_inverse=True)
        return inputs[0].chains, self._new(mixtures.size)[mixtures.ravel()]

    def _joined(self, layer: Layer, inputs: list[Channels]) -> Channels:
        wide = [each for each in inputs if len(each.chains) == layer.channel]  # the others have one channel
        joined = intervals.of_join(layer, [each.intervals for each in inputs])
        is_hidden = all(each.is_hidden for each in inputs)
        return Channels(*self._linked(wide), joined, channel_axis(layer._shape), is_hidden)

    def _stacked(self, layer: Layer, inputs: list[Channels]) -> Channels:
        axis, numbers = channel_axis(layer._shape), Numbers.made_by(layer)
        lows, highs = [each.intervals.low for each in inputs], [each.intervals.high for each in inputs]
        is_hidden = all(each.is_hidden for each in inputs)
        if layer._settings.axis == axis + 1:
            chains = np.concatenate([each.chains for each in inputs])
            families = np.concatenate([each.families for each in inputs])
            stacked = numbers.between(np.concatenate(lows), np.concatenate(highs))
            return Channels(chains, families, stacked, axis, is_hidden)
        chains, families = self._linked(inputs)
        return Channels(chains, families, numbers.between(np.min(lows, 0), np.max(highs, 0)), axis, is_hidden)

    # Backward

    def _live(self, chains: Indices) -> Mask:
        return self._is_live[self._roots[chains]]

    def _keep(self, chains: Indices) -> None:
        self._is_live[self._roots[chains]] = True

    def _spread(self) -> None:
        """What the outputs need comes first, since channels that only make up numbers can be any."""
        self._keep(np.concatenate(self._needed))
        count = -1
        while count != (count := int(self._is_live.sum())):
            for name, sums in reversed(self.sums.items()):
                self._keep(self._inputs_of(sums)[sums.read_by(self._live(self.maps[name].chains))])
            if count == self._is_live.sum():
                self._make_up()

    def _inputs_of(self, sums: Sums) -> Indices:
        return self.maps[sums.layer.inputs[0]].chains

    def _make_up(self) -> None:
        """Keeps a channel of each family and of each map, and equally many of each of a layer's groups."""
        is_blank = np.zeros(self._count, bool)
        for chains in self._blank:
            is_blank[chains] = True
        for x in self._witnessed:
            # A blank filter makes a NaN of an infinity too, so a family keeps one if it has any.
            blank, live = is_blank[x.chains], self._live(x.chains)
            best_first = np.lexsort((~live, ~blank))
            self._keep(x.chains[best_first[np.unique(x.families[best_first], return_index=True)[1]]])
        for each in reversed(self.maps.values()):
            self._even_out(each.chains, 1)
        for name, sums in self.sums.items():
            if sums.groups > 1 and not is_depthwise(sums):
                self._even_out(self._inputs_of(sums), sums.groups)
                self._even_out(self.maps[name].chains, sums.groups)

    def _even_out(self, chains: Indices, groups: int) -> None:
        live = self._live(chains).reshape(groups, -1)
        most = max(live.sum(axis=1).max(), 1)
        best_first = np.argsort(~live, axis=1, kind="stable")
        self._keep(np.take_along_axis(chains.reshape(groups, -1), best_first[:, :most], axis=1))


def is_depthwise(sums: Sums) -> bool:
    """Whether its outputs stay or go with their one input."""
    return bool(sums.groups > 1 and sums.inner == 1)


def _reshaped(x: Channels, before: Sequence[int], after: Sequence[int]) -> Channels | None:
    """The channels stay an axis of their own, or are flattened with all others."""
    outer, count = math.prod(before[: x.axis]), before[x.axis]
    axes = [axis for axis, size in enumerate(after) if (math.prod(after[:axis]), size) == (outer, count)]
    if axes:
        return x._replace(axis=channel_axis(after) if channel_axis(after) in axes else axes[0])
    axis, size = channel_axis(after), math.prod(after)
    if after[axis] != size:
        return None
    return x.take(np.arange(size) // (size // outer // count) % count, axis)


def _roots_of(count: int, links: Sequence[tuple[Indices, Indices]]) -> Indices:
    """For each number, the lowest that links lead to."""
    roots = np.arange(count)
    if not links:
        return roots
    first, second = (np.concatenate(ends) for ends in zip(*links, strict=True))
    while (roots[first] != roots[second]).any():
        a, b = roots[first], roots[second]
        np.minimum.at(roots, np.maximum(a, b), np.minimum(a, b))
        while (roots[roots] != roots).any():
            roots = roots[roots]
    return roots
