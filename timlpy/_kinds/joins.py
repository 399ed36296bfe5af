"""The layers that join branches."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from timlpy._kinds.checks import check_axis, explain_axis
from timlpy._layers.layer import Layer, params_property
from timlpy._layers.traits import Traits

_ARITHMETIC = Traits("value", "computed", "follows", "join", integer=True, takes_clamp=True)
_NO_SETTINGS = "The settings, of which there are none."


class _Elementwise(Layer):
    class _Settings(NamedTuple):
        pass

    __slots__ = ()
    _settings: _Settings
    _input_counts = (2, math.inf)

    def __init__(self, inputs: Sequence[str], *, name: str | None = None) -> None:
        self._finish(name, inputs, self._Settings())

    def _explain(self, fault: str) -> str:
        verb = "take the maximum of" if isinstance(self, Maximum) else self._kind
        return (
            f"cannot {verb} {self._describe_inputs()}; the shapes must be equal, "
            "except that an axis of length 1 broadcasts, and a vector is one value for each channel"
        )


class Add(_Elementwise, kind="add"):
    """The sum of the two or more layers named in `inputs`.

    Their shapes are equal, except that an axis of length 1 broadcasts. A vector serves each pixel or step.
    """

    __slots__ = ()
    _traits = _ARITHMETIC
    add_params = params_property(_NO_SETTINGS)


class Multiply(_Elementwise, kind="multiply"):
    """The product, value by value, of the two or more layers named in `inputs`. It broadcasts as Add does."""

    __slots__ = ()
    _traits = _ARITHMETIC
    multiply_params = params_property(_NO_SETTINGS)


class Maximum(_Elementwise, kind="maximum"):
    """The largest, value by value, of the two or more layers named in `inputs`. It broadcasts as Add does."""

    __slots__ = ()
    _traits = Traits("value", "selected", "follows", "join", integer=True)
    maximum_params = params_property(_NO_SETTINGS)


class Concat(Layer, kind="concat"):
    """Joins the layers named in `inputs` along their channels or features.

    `axis` picks another axis: the batch is 0 and cannot be joined, and -1 is the last.
    """

    class _Settings(NamedTuple):
        axis: int | None

    __slots__ = ()
    _settings: _Settings
    _traits = Traits("wider", "selected", "follows", "join", integer=True)
    _input_counts = (1, math.inf)
    concat_params = params_property("The settings. A network resolves `axis` to a positive number.")

    def __init__(self, inputs: Sequence[str], axis: int | None = None, *, name: str | None = None) -> None:
        check = self._begin(name)
        self._finish(name, inputs, self._Settings(None if axis is None else check_axis(check, axis)))

    def _resolved(self) -> Any:
        return self._Settings(self._fields["axis"] or None)

    def _explain(self, fault: str) -> str:
        axis = self._fields["axis"]
        if fault == "rank":
            return explain_axis(self, axis)
        return f"cannot join {self._describe_inputs()} along axis {axis}; their other sizes must be equal"
