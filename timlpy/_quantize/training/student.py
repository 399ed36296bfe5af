"""The float network that learns in place of an integer one. Its matrices and their biases count steps."""

from __future__ import annotations

import math
from collections.abc import Collection, Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from timlpy._ir import UNCLAMPED
from timlpy._layers.integers import SCALE, WEIGHT_OF, public_keys, sum_scales, summed_map
from timlpy._layers.weights import Parameter
from timlpy._model.optimizers import Adam
from timlpy._model.options import Options
from timlpy._model.schedules import Cosine
from timlpy._numbers.formats import INT64, rounded
from timlpy._numbers.packing import swap_channels
from timlpy._numbers.simulation import Simulation, Steps
from timlpy._quantize.matrices import limits_of, sums_by_sign
from timlpy._quantize.training.lesson import Goal, options_for
from timlpy._quantize.training.twin import FloatTwin, float_session
from timlpy._quantize.weights import LARGEST_SUM, largest_sums
from timlpy._session.samples import Inputs
from timlpy._training.trainer import Trainer
from timlpy.layers import Dropout, Input, Layer

_USUAL_INPUT = 1 / 16  # of its range
# Imitation only undoes the rounding, so its rate counts a weight as at most 4 steps, and a float as a tenth.
_IMITATING_STEPS, _IMITATING_FLOATS = 4, 0.1
_PULL = 0.3  # it would slow what labels teach
_EPS = 1e-17  # Adam's steps must not depend on the size of the gradients


class Student:
    """It starts as the integer network's `layers`, and the `fixed` ones stay so.

    Its inputs are theirs, and then each part of each state, so that its samples don't depend on one another.
    """

    def __init__(
        self, layers: Sequence[Layer], fixed: Collection[str], goals: Sequence[Goal], options: Options
    ) -> None:
        twin, given = FloatTwin(layers), {layer.name: layer for layer in layers}
        inputs = [layer for layer in twin.layers if isinstance(layer, Input)]
        others = [layer for layer in twin.layers if not isinstance(layer, Input)]
        for place, layer in enumerate(others):
            if layer.name in given and (state := given[layer.name]._state):
                parts = [Input(width, name=twin.new_name(part)) for part, width in state.parts.items()]
                others[place] = _from_given_state(layer, parts)
                inputs += parts
            others[place].trainable = (
                layer.name in given and layer.name not in fixed and _learns(given[layer.name])
            )
        losses = {twin.new_name(f"{goal.loss.output.name} judged"): goal.loss for goal in goals}
        ends = [Dropout(0, name=name, inputs=twin.names[loss.output.name]) for name, loss in losses.items()]
        read = {name for layer in (*others, *ends) for name in layer.inputs}
        idle = [layer.name for layer in (*inputs, *others) if layer.name not in read]
        self._session = float_session([*inputs, *others, *ends], options_for(options, losses, idle))
        self.trainer = Trainer(self._session, Inputs(self._session.inputs))
        self._pairs = [
            (own, given[own.name])
            for own in self._session.request().judged
            if own.trainable and own._parameters
        ]
        self._maps, self._augments = twin.scales, all(goal.has_labels for goal in goals)
        self._imitates = not any(goal.has_labels for goal in goals)
        self._steps: dict[str, Steps] = {}
        self._sizes: dict[str, float] = {}  # of each parameter's values, which its rate follows
        for own, layer in self._pairs:
            if layer._quantized:
                self._count_steps(own, layer)
            else:
                share = _IMITATING_FLOATS if self._imitates else 1
                self._sizes |= {each.label: share * _rms(each) for each in own._parameters.values()}

    @property
    def learns(self) -> bool:
        return any(each.learned for own, _ in self._pairs for each in own._parameters.values())

    def begin(self, rate: float, steps: int, *, only_biases: bool = False) -> None:
        """Starts a schedule, at whose height a step moves a value by `rate` times its usual size."""
        rates = {
            label: 0 if only_biases and label.rpartition(".")[2] not in WEIGHT_OF else size
            for label, size in self._sizes.items()
        }
        self._session.set_optimizer(Adam(Cosine(rate, steps, warmup=steps // 20), eps=_EPS))
        pull = _PULL if self._imitates else 0
        self._session.simulation = Simulation(self._maps, self._steps, rates, self._augments, pull)

    def hand_over(self, layers: Sequence[Layer]) -> None:
        """Gives what it has learned to a copy of the layers that it started as."""
        self._session.forget_moments()
        by_name = {layer.name: layer for layer in layers}
        for own, _ in self._pairs:
            if (layer := by_name[own.name])._quantized:
                for weight, bias in _matrices(layer):
                    _store_steps(own, layer, weight, bias)
            else:
                for key, parameter in own._parameters.items():
                    layer._parameters[key].copy_from(parameter)

    def _count_steps(self, own: Layer, layer: Layer) -> None:
        assert layer._quantized
        for weight, bias in _matrices(layer):
            stored, parameter = layer._parameters[weight], own._parameters[weight]
            scales = layer._parameters[weight + SCALE].read()[:, None]
            parameter.write(_turned(layer, stored.read()))
            if layer._kind == "conv_transpose":
                scales = _turned(layer, np.broadcast_to(scales, stored.shape[:2]))
            self._steps[parameter.label] = Steps.of(parameter.packing, scales, limits_of(stored.element))
            size = min(max(_rms(parameter), 1), _IMITATING_STEPS if self._imitates else math.inf)
            self._sizes[parameter.label] = size
            if bias:
                (sums := own._parameters[bias]).write(layer._parameters[bias].read())
                self._steps[sums.label] = Steps.of(
                    sums.packing, sum_scales(layer, weight)[:, None], UNCLAMPED
                )
                usual = _USUAL_INPUT * layer._quantized.element.steps
                self._sizes[sums.label] = size * usual * math.sqrt(stored.count / stored.shape[0])


def _learns(layer: Layer) -> bool:
    """A BatchNorm would learn from each batch's own statistics, which the result can't use."""
    return layer._traits.mixes_channels if layer._quantized else layer._kind != "batch_norm"


def _from_given_state(layer: Layer, parts: Sequence[Layer]) -> Layer:
    twin = layer._detached_copy(stateful=False)
    twin.inputs = [*layer.inputs, *(part.name for part in parts)]
    twin._waiting = layer._waiting
    return twin


def _matrices(layer: Layer) -> Iterator[tuple[str, str | None]]:
    """The key of each of an integer layer's weights, and of its bias."""
    keys = public_keys(layer)
    for weight in (key for key in keys if key not in WEIGHT_OF):
        yield weight, next((key for key in keys if weight in WEIGHT_OF.get(key, ())), None)


def _turned(layer: Layer, weights: NDArray[Any]) -> NDArray[Any]:
    """From an integer layer's shape to a float one's, or back."""
    return swap_channels(weights, layer._settings.groups) if layer._kind == "conv_transpose" else weights


def _rms(parameter: Parameter) -> float:
    values = parameter.storage[: parameter.packing.size]
    return math.sqrt(np.einsum("i,i", values, values, dtype=np.float64) / parameter.count)


def _store_steps(own: Layer, layer: Layer, weight: str, bias: str | None) -> None:
    """A row stays as it was if some input could now make its sum wrap."""
    numbers, stored = layer._quantized, layer._parameters[weight]
    assert numbers is not None
    learned, limits = _turned(layer, own._parameters[weight].read()), limits_of(stored.element)
    sums = rounded(own._parameters[bias].read()) if bias else np.zeros(len(learned))
    steps, is_safe = stored.read(), np.ones(len(learned), bool)
    for start, stop in stored.packing.pieces():
        piece, rows = rounded(learned[start:stop]).clip(*limits), slice(start, stop)
        reach = largest_sums(
            sums_by_sign(piece.reshape(len(piece), -1)), summed_map(layer, weight), numbers.element
        )
        is_safe[rows] = reach + abs(sums[rows]) <= (
            math.inf if numbers.bias_element == INT64 else LARGEST_SUM
        )
        steps[rows][is_safe[rows]] = piece[is_safe[rows]]
    stored.write(steps)
    if bias:
        biases = layer._parameters[bias].read()
        biases[is_safe] = sums[is_safe]
        layer._parameters[bias].write(biases)
