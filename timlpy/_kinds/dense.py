"""Linear: every input connects to every output."""

from __future__ import annotations

import math
from typing import NamedTuple

from timlpy._layers.layer import IMAGE, SEQUENCE, Layer, Names, params_property
from timlpy._layers.traits import Traits
from timlpy._layers.weights import WeightSpec
from timlpy._numbers.packing import Packing

# What a Linear and a Conv have in common.
PRODUCT = Traits(
    "wider",
    "computed",
    "image",
    "never",
    integer=True,
    takes_clamp=True,
    takes_affine=True,
    mixes_channels=True,
)


def weight_and_bias(packing: Packing, biases: int) -> dict[str, WeightSpec]:
    fan_in = math.prod(packing.shape[1:])
    specs = {"weight": WeightSpec(packing, fan_in)}
    if biases:
        specs["bias"] = WeightSpec(Packing.plain(biases), fan_in)
    return specs


class Linear(Layer, kind="linear"):
    """A fully connected layer with `channel` outputs and a weight of shape (channel, inputs).

    It flattens an image in (channel, row, col) order, and applies to each step of a sequence.
    """

    class _Settings(NamedTuple):
        channel: int
        bias: bool

    __slots__ = ()
    _settings: _Settings
    linear_params = params_property()

    def __init__(
        self, channel: int, *, bias: bool = True, name: str | None = None, inputs: Names = None
    ) -> None:
        check = self._begin(name)
        self._finish(
            name, inputs, self._Settings(check.integer("channel", channel), check.flag("bias", bias))
        )

    @property
    def _traits(self) -> Traits:
        is_flattened = len(self._input_shape) == IMAGE
        return PRODUCT._replace(reach="wider" if is_flattened else "pixel", layout="flat", stream="pointwise")

    def _weight_specs(self) -> dict[str, WeightSpec]:
        sizes, (channel, bias) = self._input_shape, self._settings
        features = sizes[1] if len(sizes) == SEQUENCE else math.prod(sizes)
        return weight_and_bias(Packing.linear(channel, features), channel * bias)
