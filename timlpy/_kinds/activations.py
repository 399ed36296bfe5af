"""The layers that apply a function to each value, or to the channels of each pixel."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from timlpy._kinds.normalization import per_channel
from timlpy._layers.layer import Layer, Names, params_property
from timlpy._layers.traits import Traits
from timlpy._layers.weights import WeightSpec
from timlpy._runtime import ENUMS
from timlpy._support.checks import Checker

_DEFAULT_ALPHAS = {"leaky_relu": 0.01, "prelu": 0.25, "elu": 1.0, "power": None}
_FUNCTION = Traits("value", "computed", "follows", "pointwise", integer=True)
_SPECIAL_FUNCTIONS = {
    "relu": _FUNCTION._replace(clamp=(0.0, math.inf)),
    "relu6": _FUNCTION._replace(clamp=(0.0, 6.0)),
    "prelu": _FUNCTION._replace(reach="channel", layout="image"),
}


class Nonlinear(Layer, kind="nonlinear"):
    """An activation function, applied to each value.

    `function` is "relu", "relu6", "leaky_relu", "prelu", "elu", "sigmoid", "tanh", "silu", "hard_sigmoid",
    "hard_swish", "gelu", "gelu_tanh", "mish", "softplus", "exp", "log", "sqrt", "abs", "reciprocal" or
    "power". `alpha` is the slope below zero of leaky_relu (0.01), the first value of prelu's learned slopes,
    one a channel (0.25), the scale of elu (1.0), or the exponent of power, which has no default.
    """

    class _Settings(NamedTuple):
        function: str
        alpha: Any  # a float where the function has one, and else None

    __slots__ = ()
    _settings: _Settings
    nonlinear_params = params_property("The settings, with the default `alpha` filled in.")

    def __init__(
        self, function: str, *, alpha: float | None = None, name: str | None = None, inputs: Names = None
    ) -> None:
        check = self._begin(name)
        function = check.choice("function", function, ENUMS["function"])
        if alpha is not None:
            alpha = check.real("alpha", alpha)
            if function not in _DEFAULT_ALPHAS:
                expected = f"None for {function} (only {', '.join(_DEFAULT_ALPHAS)} have one)"
                raise ValueError(check.message("alpha", expected, alpha))
        elif function == "power":
            raise ValueError(check.message("alpha", "the exponent, as in Nonlinear('power', alpha=2)", alpha))
        resolved = _DEFAULT_ALPHAS.get(function) if alpha is None else alpha
        self._finish(name, inputs, self._Settings(function, alpha), alpha=resolved)

    @property
    def _traits(self) -> Traits:
        return _SPECIAL_FUNCTIONS.get(self._settings.function, _FUNCTION)

    def _resolved(self) -> Any:
        has_alpha = self._given.function in _DEFAULT_ALPHAS
        return self._given._replace(alpha=self._fields["alpha"]) if has_alpha else self._given

    def _weight_specs(self) -> dict[str, WeightSpec]:
        function, alpha = self._settings
        return {"weight": per_channel(self, alpha)} if function == "prelu" else {}


def _check_bound(check: Checker, what: str, value: object, none: float) -> float | None:
    if value is None or (isinstance(value, (float, np.floating)) and value == none):
        return None
    return check.real(what, value)


class Clip(Layer, kind="clip"):
    """Keeps each value from `low` to `high`. None is no limit."""

    class _Settings(NamedTuple):
        low: float | None
        high: float | None

    __slots__ = ()
    _settings: _Settings
    clip_params = params_property()

    def __init__(
        self,
        low: float | None = None,
        high: float | None = None,
        *,
        name: str | None = None,
        inputs: Names = None,
    ) -> None:
        check = self._begin(name)
        low, high = _check_bound(check, "low", low, -math.inf), _check_bound(check, "high", high, math.inf)
        least, most = -math.inf if low is None else low, math.inf if high is None else high
        if least > most:
            raise ValueError(check.message("high", f"at least low, {low:g}", high))
        self._finish(name, inputs, self._Settings(low, high), low=least, high=most)

    @property
    def _traits(self) -> Traits:
        return _FUNCTION._replace(clamp=(self._fields["low"], self._fields["high"]))


class Dropout(Layer, kind="dropout"):
    """In training, zeroes each value with this `probability`, and divides the rest by 1 - probability."""

    class _Settings(NamedTuple):
        probability: float

    __slots__ = ()
    _settings: _Settings
    _traits = _FUNCTION._replace(values="rearranged")  # in inference, it leaves them as they are
    dropout_params = params_property()

    def __init__(self, probability: float = 0.5, *, name: str | None = None, inputs: Names = None) -> None:
        self._finish(name, inputs, self._Settings(self._begin(name).real("probability", probability, 0, 1)))


class Softmax(Layer, kind="softmax"):
    """Turns scores into probabilities, over the channels of each pixel or the features of each step.

    With `log`, it gives their logarithms.
    """

    class _Settings(NamedTuple):
        log: bool

    __slots__ = ()
    _settings: _Settings
    _traits = Traits("pixel", "computed", "image", "pointwise", integer=True)
    softmax_params = params_property()

    def __init__(self, *, log: bool = False, name: str | None = None, inputs: Names = None) -> None:
        self._finish(name, inputs, self._Settings(self._begin(name).flag("log", log)))
