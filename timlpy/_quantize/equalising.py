"""Chooses the gains, which stretch a map's small channels towards the range of its largest.

The layer that makes a channel multiplies it, and those that read it divide again. That is exact where
the layers between them only move, add, average or clamp its values. A channel stays within any clamp.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

from timlpy._layers.integers import gains_of
from timlpy._numbers.formats import INT8, Format
from timlpy._numbers.gains import factors_of, stored_gains
from timlpy._quantize.calibration import Range
from timlpy._quantize.groups import Groups, fills_in, only_moves
from timlpy._quantize.parts import channels_of, function_of
from timlpy._quantize.survey import Survey
from timlpy.layers import Layer

_HOMOGENEOUS = "leaky_relu", "prelu", "abs"  # f(g * x) = g * f(x), as for a clamp
_FEWEST_SAMPLES = 16
# Later samples may go as far beyond a channel's peak as that is beyond its peak of this rank, or this far.
_RANK, _HEADROOM = 3, 1.25
_LEAST_SIDE = 1 / 8  # of a range's longer side, to which the other may grow
_WORTH_WHILE = 1.25  # the geometric mean of a layer's gains
_POWERS = np.array([0, 0.25, 0.5, 0.75, 1])  # of the largest gains, that a matrix may choose from
_WEIGHED = 1 << 14  # of its weights
_LEFT_BY_FEEDBACK = 0.5  # of the weights' squared error

Ids = NDArray[np.intp]  # for each channel of a map, the index of its gain


def equalised(
    groups: Groups, survey: Survey, maps: Sequence[str], weights: Mapping[str, Format]
) -> dict[str, bytes]:
    """The gains of each layer that has some, for weights of these formats. The survey has these `maps`."""
    if survey.count < _FEWEST_SAMPLES:
        return {}
    channels = _Channels(groups)
    gains = np.full(channels.count, np.inf)
    for name in maps:
        layer = groups.layers[name]
        is_clamped = _is_clamped(layer)
        if is_clamped or not (
            only_moves(layer) or groups.is_only_joined(name)
        ):  # those share another's scale
            room = _room_of(survey.peaks(name), 0 if is_clamped else _LEAST_SIDE)
            np.minimum.at(gains, channels.ids[name], room)
    for ids in *channels.fixed, *channels.given:
        gains[ids] = 1
    channels.level(gains)
    most = gains.copy()
    for name, layer in groups.layers.items():
        if layer._kind in ("conv", "linear") and most[ids := channels.ids[layer.inputs[0]]].max() > 1:
            power = _best_power(layer, most[ids], survey, weights.get(name, INT8))
            np.minimum.at(gains, ids, most[ids] ** power)
    channels.level(gains)
    for ids in channels.made:
        if np.log(gains[ids]).mean() < math.log(_WORTH_WHILE):
            gains[ids] = 1
    channels.level(gains)
    for ids, factors in channels.inherited():
        gains[ids] = factors
    return {name: stored for name, ids in channels.ids.items() if (stored := stored_gains(gains[ids]))}


def stretched(whole: Range, peaks: NDArray[np.float32], gains: bytes) -> Range:
    """A map's range with its gains."""
    factors = factors_of(gains, peaks.shape[2])
    below, above = _HEADROOM * (peaks[0] * factors)[:, factors > 1].max(axis=1)
    return Range(min(whole.low, -float(below)), max(whole.high, float(above)))


def _is_clamped(layer: Layer) -> bool:
    """Whether it has a limit other than zero."""
    return any(0 < abs(limit) < math.inf for limit in layer._traits.clamp or ())


def _room_of(peaks: NDArray[np.float32], least_side: float) -> NDArray[np.float64]:
    """The largest gain for each channel. One that few samples stir gets none: its range is unknown."""
    ends = peaks[0].max(axis=1, keepdims=True).astype(np.float64)
    ends = np.maximum(ends, least_side * ends.max())
    shares = (peaks[[0, _RANK]] / np.where(ends > 0, ends, 1)).max(axis=1)
    with np.errstate(all="ignore"):
        expected = shares[0] * np.maximum(shares[0] / shares[1], _HEADROOM)
        return np.where(shares[1] > 0, np.maximum(1 / expected, 1), 1)


def _best_power(reader: Layer, gains: NDArray[np.float64], survey: Survey, element: Format) -> float:
    """Gains shrink the weights that read them, whose own rounding then counts for more."""
    parameter, groups = reader._parameters["weight"], getattr(reader._settings, "groups", 1)
    if groups == len(gains) or not (moments := survey.spread_of(reader.name)):
        return 1
    variances, step = moments[0][: len(gains) // groups], moments[1] / INT8.steps
    rows = int(np.clip(_WEIGHED * parameter.shape[0] // parameter.count, 1, parameter.shape[0] // groups))
    weights = parameter.packing.unpack(parameter.storage, 0, rows).reshape(rows, len(variances), -1)
    squares = np.square(weights, dtype=np.float64)
    sums, largest = squares.sum(axis=2), squares.max(axis=2)
    tried = np.square(gains[: len(variances)] ** _POWERS[:, None])
    of_the_map = step**2 * (1 / tried) @ sums.T
    of_weights = (largest / tried[:, None]).max(axis=2) * (tried @ variances)[:, None] * weights.shape[2]
    noise = of_the_map + _LEFT_BY_FEEDBACK * of_weights / element.high**2
    return float(_POWERS[np.log(noise + 1e-200).sum(axis=1).argmin()])


class _Channels:
    """Follows each channel from the layer that makes it to those that read it.

    Attributes:
        ids: Those of each layer's map.
        made: Those of each layer that can apply any gains.
        fixed: Those that can have none.
        given: Those of each layer that was equalised before, as in the base of a new head.
    """

    def __init__(self, groups: Groups) -> None:
        self.count = 0
        self.ids: dict[str, Ids] = {}
        self.made: list[Ids] = []
        self.fixed: list[Ids] = []
        self.given: list[Ids] = []
        self._given_gains: list[bytes] = []
        self._tied: list[tuple[Ids, Ids]] = []
        self._clamped: list[Ids] = []
        for name, layer in groups.layers.items():
            sources = [self.ids[source] for source in layer.inputs]
            can_choose = groups.can_choose(layer)
            if name in groups.hosts:
                self.ids[name] = sources[0]
            elif can_choose and (layer._traits.takes_affine or layer._traits.is_affine):
                self.ids[name] = self._new(layer, self.made)
            elif can_choose and layer._traits.applies_gains:
                self.fixed += sources
                self.ids[name] = self._new(layer, self.made)
            elif can_choose and (ids := self._passed_on(layer, sources, groups)) is not None:
                self.ids[name] = ids
                if _is_clamped(layer):
                    self._clamped.append(ids)
            elif gains_of(layer):
                self.fixed += sources
                self.ids[name] = self._new(layer, self.given)
                self._given_gains.append(gains_of(layer))
            else:
                self.fixed += sources
                self.ids[name] = self._new(layer, self.fixed)
        read = {source for layer in groups.layers.values() for source in layer.inputs}
        self.fixed += [ids for name, ids in self.ids.items() if name not in read]

    def level(self, gains: NDArray[np.float64]) -> None:
        """Lowers the gains of channels that are added together, until those are the same."""
        while any((gains[first] != gains[second]).any() for first, second in self._tied):
            for first, second in *self._tied, *reversed(self._tied):
                np.minimum.at(gains, first, gains[second])
                np.minimum.at(gains, second, gains[first])

    def inherited(self) -> Iterator[tuple[Ids, NDArray[np.float64]]]:
        """The given gains that all their readers can take, so that no float op has to undo them."""
        is_bound = np.zeros(self.count, bool)
        for ids in itertools.chain(self.fixed, self._clamped, *self._tied):
            is_bound[ids] = True
        for ids, gains in zip(self.given, self._given_gains, strict=True):
            if not is_bound[ids].any():
                yield ids, factors_of(gains, len(ids))

    def _new(self, layer: Layer, kept_in: list[Ids]) -> Ids:
        self.count += layer.channel
        kept_in.append(np.arange(self.count - layer.channel, self.count))
        return kept_in[-1]

    def _passed_on(self, layer: Layer, sources: list[Ids], groups: Groups) -> Ids | None:
        """Those of a layer whose output has the gains of its inputs."""
        kind, clamp = layer._kind, layer._traits.clamp
        shapes = [groups.layers[name]._shape for name in layer.inputs]
        keeps_channels = all(len(ids) == layer.channel for ids in sources)
        if kind == "reshape":
            is_flattened = len(layer._shape) == 1 and len(shapes[0]) == 3
            if is_flattened or (keeps_channels and math.prod(layer._shape) == layer.channel):
                return np.repeat(sources[0], layer.channel // len(sources[0]))
        elif any(len(shape) != len(layer._shape) for shape in shapes):
            return None
        elif kind == "concat" and not keeps_channels:
            return np.concatenate(sources)
        elif (
            kind == "slice"
            and (cut := layer._settings).axis % (1 + len(shapes[0])) == channels_of(layer).axis
        ):
            return sources[0][cut.start : cut.stop : cut.step]
        elif kind == "multiply" and layer._shape in shapes:  # one factor carries them, and a gate none
            carrier = shapes.index(layer._shape)
            self.fixed += sources[:carrier] + sources[carrier + 1 :]
            return sources[carrier]
        elif kind in ("add", "maximum", "concat") and keeps_channels:
            self._tied += [(sources[0], other) for other in sources[1:]]
            return sources[0]
        elif keeps_channels and (
            (kind in ("pooling", "resize", "slice", "pad", "dropout") and not fills_in(layer))
            or function_of(layer) in _HOMOGENEOUS
            or (clamp and clamp[0] <= 0 <= clamp[1])
        ):
            return sources[0]
        return None
