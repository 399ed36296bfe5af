"""The layers that give the same values another shape."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

from timlpy._layers.layer import Extent, Layer, Names, params_property
from timlpy._layers.traits import Traits


def _three(sizes: tuple[int, ...]) -> tuple[int, ...]:
    return (*sizes, 1, 1)[:3]


class Reshape(Layer, kind="reshape"):
    """Gives a sample a new `shape` of one to three sizes, in C order. One size may be -1, for the rest."""

    class _Settings(NamedTuple):
        shape: tuple[int, ...]

    __slots__ = ()
    _settings: _Settings
    _traits = Traits("wider", "rearranged", "flat", "reshape", integer=True)
    reshape_params = params_property()

    def __init__(self, shape: Extent, *, name: str | None = None, inputs: Names = None) -> None:
        check = self._begin(name)
        shape = check.integers("shape", shape, (1, 2, 3), -1)
        if 0 in shape or shape.count(-1) > 1:
            raise ValueError(check.message("shape", "positive sizes with at most one -1", shape))
        self._finish(name, inputs, self._Settings(shape), rank=len(shape), shape=_three(shape))

    def _explain(self, fault: str) -> str:
        return (
            f"cannot reshape the {math.prod(self._input_shape)} values of {self._describe_inputs()} to "
            f"{self._settings.shape}; the shape is one sample's, without the batch"
        )


class Transpose(Layer, kind="transpose"):
    """Puts a sample's axes in a new order. The batch is 0 and stays first, as in `axes=(0, 2, 3, 1)`."""

    class _Settings(NamedTuple):
        axes: tuple[int, ...]

    __slots__ = ()
    _settings: _Settings
    _traits = Traits("wider", "rearranged", "flat", "transpose", integer=True)
    transpose_params = params_property()

    def __init__(self, axes: Sequence[int], *, name: str | None = None, inputs: Names = None) -> None:
        check = self._begin(name)
        axes = check.integers("axes", axes, (2, 3, 4), 0)
        if axes[0] != 0 or sorted(axes) != list(range(len(axes))):
            raise ValueError(
                check.message("axes", f"0, the batch, and then 1 to {len(axes) - 1} in any order", axes)
            )
        self._finish(name, inputs, self._Settings(axes), rank=len(axes) - 1, axes=_three(axes[1:]))

    def _explain(self, fault: str) -> str:
        return (
            f"axes {self._settings.axes} do not fit {self._describe_inputs()}; "
            f"expected {len(self._input_shape) + 1} axes, with the batch"
        )
