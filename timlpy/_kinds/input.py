"""Input: the raw sample and its preprocessing."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from timlpy._kinds.checks import Sizes, as_pair
from timlpy._layers.c_layer import shape_fields
from timlpy._layers.layer import IMAGE, Extent, Layer, Names, params_property
from timlpy._layers.traits import Traits
from timlpy._support.checks import Checker, format_shape

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

    from timlpy._layers.weights import Parameter
    from timlpy._numbers.formats import Quantization


class Input(Layer, kind="input"):
    """The first layer of every network, and one more for each further input. It gives `(x - mean) * scale`.

    `shape` is one raw sample: (channel, row, col), (steps, features) or (features,).
    `mean` and `scale` are each a number or one per channel, and `mean` may be a whole raw sample.
    `padding`, as in Conv, puts a border of zeros around a raw image, before the crop.
    `crop`, an int or (row, col), cuts an image: at random in training, otherwise centrally.
    `mirror` flips half of the training images from left to right.
    """

    class _Settings(NamedTuple):
        shape: tuple[int, ...]
        crop: Sizes | None
        mirror: bool
        mean: Any  # None, a float or an array
        scale: Any
        padding: Sizes

    __slots__ = ("_constants",)
    _settings: _Settings
    _traits = Traits("wider", "computed", "flat", "input", integer=True)
    _input_counts = (0, 0)
    input_params = params_property(
        "The settings, the raw sample's `row`, `col` and `channel`, and whether the weights are `shared`."
    )

    def __init__(
        self,
        shape: Extent,
        *,
        crop: Extent | None = None,
        mirror: bool = False,
        mean: ArrayLike | None = None,
        scale: ArrayLike = 1.0,
        padding: Extent = 0,
        name: str | None = None,
        inputs: Names = None,
    ) -> None:
        check = self._begin(name)
        shape, mirror = check.integers("shape", shape, (1, 2, 3)), check.flag("mirror", mirror)
        padding = check.extent("padding", padding, (1, 2, 4), 0)
        sides = (as_pair(padding) * 2)[:4]
        if (crop is not None or mirror or any(sides)) and len(shape) != IMAGE:
            raise ValueError(
                check.message("shape", "an image's (channel, row, col) to crop or mirror or pad", shape)
            )
        if crop is not None:
            crop = check.extent("crop", crop)
            padded = shape[1] + sides[0] + sides[2], shape[2] + sides[1] + sides[3]
            if as_pair(crop)[0] > padded[0] or as_pair(crop)[1] > padded[1]:
                raise ValueError(
                    f"{check.owner}: the {format_shape(as_pair(crop))} crop is larger than its "
                    f"{format_shape(padded)} image"
                )
        if mean is not None:
            mean = _check_preprocessing(check, "mean", mean, shape, may_be_whole=True)
        scale = _check_preprocessing(check, "scale", scale, shape, may_be_whole=False)
        settings = self._Settings(shape, crop, mirror, mean, scale, padding)
        self._finish(name, inputs, settings, raw=shape_fields(shape), padding=sides, crop=as_pair(crop or 0))
        self._constants: dict[str, Parameter] = {}

    @property
    def _raw_shape(self) -> tuple[int, ...]:
        return self._settings.shape

    @property
    def raw_quantization(self) -> Quantization | None:
        """In int8, the (scale, zero_point) of the raw sample, before its mean and scale; else None."""
        self._require_settings()
        return self._quantized.inputs[0] if self._quantized else None

    def _shown_params(self) -> dict[str, Any]:
        fields = self._fields
        resolved = {"crop": fields["crop"] if fields["crop"][0] else None, "padding": fields["padding"]}
        raw = {key: fields["raw"][key] for key in ("row", "col", "channel")}
        return self._arguments() | resolved | raw | {"shared": self._shared}


def _check_preprocessing(
    check: Checker, what: str, value: Any, shape: tuple[int, ...], *, may_be_whole: bool
) -> Any:
    """A float, or a read-only float32 array: one value a channel, or a whole raw sample."""
    if isinstance(value, (int, float, str, np.generic)) or value is None:
        return check.real(what, value)
    array, channels = check.finite_array(what, value), shape_fields(shape)["channel"]
    broadcast = (channels, 1, 1) if len(shape) == IMAGE else (1, channels)[-len(shape) :]
    if array.shape in ((), (1,)):
        return array.item()
    if array.shape in ((channels,), broadcast):
        return array.item() if channels == 1 else array.reshape(channels)
    if may_be_whole and array.shape == shape:
        return array[...]  # a view of a read-only array cannot be made writeable
    expected = f"a number or one for each of the {channels} channels"
    if may_be_whole:
        expected += f", or a whole raw sample of shape {shape}"
    raise ValueError(f"{check.owner}: {what} must be {expected}; found shape {array.shape}")
