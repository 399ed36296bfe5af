"""Makes a network in which some of a float network's layers compute in integers."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any

from timlpy._layers.integers import Quantized
from timlpy._numbers.formats import INT4, INT8
from timlpy._quantize.calibration import Key, Range
from timlpy._quantize.groups import Choice, Groups
from timlpy._quantize.refinement import Refinement
from timlpy._quantize.scales import Scales
from timlpy._quantize.trials import Build, lend
from timlpy._quantize.weights import Weights
from timlpy.layers import Layer

_MOST_MENDED = 24  # layers


class Converter:
    def __init__(
        self, groups: Groups, ranges: Mapping[Key, Range], refinement: Refinement, build: Build
    ) -> None:
        self.groups, self._ranges, self._refinement, self._build = (
            groups,
            {**ranges, **refinement.stretched},
            refinement,
            build,
        )
        self._plain = Weights(refinement.survey, refinement.room)
        self._mended: dict[frozenset[str], Weights] = {}  # for the networks in which these layers have 4 bits
        self._twins: dict[object, tuple[Quantized | None, Layer]] = {}

    def finished(self, choice: Choice) -> Any:
        """The best network for a choice, with weights of its own."""
        self._mend(choice)
        return self._network(choice, lasting=True)

    def network(self, choice: Choice) -> Any:
        """One for a trial. Its float layers borrow their weights."""
        return self._network(choice, lasting=False)

    def _mend(self, choice: Choice) -> None:
        """Lets the layers after 4-bit ones make up for what those lose, one after the other.

        Each takes a pass over the samples, with maps so fine that only the weights count.
        """
        groups, survey, narrow = self.groups, self._refinement.survey, _with_4_bits(choice)
        if not narrow or survey is None or narrow in self._mended:
            return
        spoilt: set[str] = set()
        for name, layer in groups.layers.items():
            if any(source in narrow or source in spoilt for source in layer.inputs):
                spoilt.add(name)
        able = [name for name in groups.members if name in spoilt and survey.has(name, "weight")]
        able = [name for name in able if name not in choice.in_float]
        if len(able) > _MOST_MENDED:  # a depthwise layer can make up for little
            able = [name for name in able if groups.layers[name]._parameters["weight"].shape[1] > 1]
        fine = choice._replace(in_int16=dict.fromkeys(groups.members, ""))
        self._mended = {narrow: self._plain}
        for name in reversed(able[:: -math.ceil(len(able) / _MOST_MENDED) or 1]):
            actual = survey.again(self._network(fine, lasting=False, before=name)._session, name)
            self._mended[narrow] = self._mended[narrow].mending(name, actual)

    def _network(self, choice: Choice, *, lasting: bool, before: str | None = None) -> Any:
        """If it will only run as far as the layer that it is `before`, the rest get no weights."""
        groups, weights = self.groups, self._mended.get(_with_4_bits(choice), self._plain)
        numbers = Scales(
            groups,
            self._ranges,
            self._refinement.clipped,
            groups.elements(choice),
            choice.weights,
            is_tight=choice.is_tight,
        ).numbers()
        reasons = {
            layer.name: reason
            for name, reason in {**choice.in_int16, **choice.in_float}.items()
            for layer in groups.members[name]
        }
        net = self._build([self._twin(name, numbers.get(name), reasons.get(name)) for name in groups.layers])
        for layer, twin in zip(groups.layers.values(), net.layers, strict=True):
            if layer.name == before:
                break
            if layer.name not in numbers:
                lend(twin, layer._parameters, copies=lasting)
            elif twin._parameters:
                weights.fill(twin, layer, groups.folds.get(layer.name, ()))
        return net

    def _twin(self, name: str, numbers: Quantized | None, reason: str | None) -> Layer:
        """A layer with no weights yet. Networks copy it, so it serves each trial that wants the same."""
        layer, key = self.groups.layers[name], (name, numbers and numbers.element, reason)
        if key in self._twins and self._twins[key][0] == numbers:
            return self._twins[key][1]
        twin = self._in_integers(layer, numbers) if numbers else layer._detached_copy()
        if reason is not None and not (numbers and numbers.element == INT8):
            twin._widened = reason
            twin.trainable = False  # as its int8 self would be, so that a new head can train on any result
        elif not layer._quantized:
            twin._widened = None
        self._twins[key] = numbers, twin
        return twin

    def _in_integers(self, layer: Layer, numbers: Quantized) -> Layer:
        gains = self._refinement.gains
        given = tuple(gains.get(name, b"") for name in layer.inputs)
        numbers = numbers._replace(gains=gains.get(layer.name, b""), input_gains=given if any(given) else ())
        twin = layer._detached_copy(**({"bias": True} if layer.name in self.groups.folds else {}))
        twin._quantize(numbers.described())
        return twin


def _with_4_bits(choice: Choice) -> frozenset[str]:
    return frozenset(name for name, element in choice.weights.items() if element == INT4)
