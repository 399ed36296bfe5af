"""The layers that normalise or scale. On a sequence or a vector, the features are the channels."""

from __future__ import annotations

from typing import NamedTuple

from timlpy._kinds.checks import explain_groups
from timlpy._layers.layer import Layer, Names, params_property
from timlpy._layers.traits import Traits
from timlpy._layers.weights import WeightSpec
from timlpy._numbers.packing import Packing
from timlpy._runtime import ENUMS
from timlpy._support.checks import Checker
from timlpy._support.limits import MAX_DIMENSION

_STANDARDISING = Traits(
    "pixel", "computed", "image", "pointwise", integer=True, takes_clamp=True, standardises=True
)
_AFFINE = Traits("channel", "computed", "image", "pointwise", integer=True, takes_clamp=True, is_affine=True)


def per_channel(layer: Layer, value: float, *, learned: bool = True) -> WeightSpec:
    return WeightSpec(Packing.plain(layer._input_channels), value=value, learned=learned)


def _factor_and_shift(layer: Layer) -> dict[str, WeightSpec]:
    return {"weight": per_channel(layer, 1.0), "bias": per_channel(layer, 0.0)}


class Norm(Layer, kind="norm"):
    """Local response normalisation: x / (k + alpha / n * (the window's sum of squares)) ** beta.

    `size` is the whole, odd window. It runs across channels ("cross_map"), along an image's row
    ("in_map_1d"), or over a square ("in_map_2d"). With `scaled`, n is the window's count of values; else 1.
    """

    class _Settings(NamedTuple):
        size: int
        alpha: float
        beta: float
        k: float
        region: str
        scaled: bool

    __slots__ = ()
    _settings: _Settings
    norm_params = params_property()

    def __init__(
        self,
        size: int = 5,
        *,
        alpha: float = 1e-4,
        beta: float = 0.75,
        k: float = 1.0,
        region: str = "cross_map",
        scaled: bool = True,
        name: str | None = None,
        inputs: Names = None,
    ) -> None:
        check = self._begin(name)
        settings = self._Settings(
            check.integer("size", size),
            check.real("alpha", alpha, 0),
            check.real("beta", beta),
            check.real("k", k, 0),
            check.choice("region", region, ENUMS["region"]),
            check.flag("scaled", scaled),
        )
        if settings.size % 2 == 0:
            raise ValueError(
                check.message("size", "odd", size)
                + ": frameworks centre an even window differently. For a radius, use Norm.from_radius"
            )
        self._finish(name, inputs, settings)

    @classmethod
    def from_radius(
        cls,
        radius: int,
        *,
        alpha: float,
        beta: float,
        k: float,
        name: str | None = None,
        inputs: Names = None,
    ) -> Norm:
        """TensorFlow's and NNAPI's form: a window of `2 * radius + 1` channels, with `alpha` not scaled."""
        radius = Checker(cls.__name__).integer("radius", radius, 0, MAX_DIMENSION // 2)
        return cls(2 * radius + 1, alpha=alpha, beta=beta, k=k, scaled=False, name=name, inputs=inputs)

    @property
    def _traits(self) -> Traits:
        is_across = self._settings.region == "cross_map"
        return Traits("pixel" if is_across else "wider", "computed", "image", "pointwise", integer=True)

    def _explain(self, fault: str) -> str:
        return f"region={self._settings.region!r} needs an image, found {self._describe_inputs()}"


class BatchNorm(Layer, kind="batch_norm"):
    """Normalises each channel, then applies a learned weight and bias.

    Training uses the batch's mean and variance, and moves the running ones toward them by `momentum`.
    Inference, and a frozen layer, use the running ones. `eps` is added to the variance.
    """

    class _Settings(NamedTuple):
        eps: float
        momentum: float

    __slots__ = ()
    _settings: _Settings
    _traits = _AFFINE
    batch_norm_params = params_property()

    def __init__(
        self, *, eps: float = 1e-5, momentum: float = 0.1, name: str | None = None, inputs: Names = None
    ) -> None:
        check = self._begin(name)
        self._finish(
            name, inputs, self._Settings(check.real("eps", eps, 0), check.real("momentum", momentum, 0, 1))
        )

    def _weight_specs(self) -> dict[str, WeightSpec]:
        mean, variance = (per_channel(self, value, learned=False) for value in (0.0, 1.0))
        return _factor_and_shift(self) | {"running_mean": mean, "running_var": variance}


class Scale(Layer, kind="scale"):
    """A trainable factor (`weight`, at first 1) and shift (`bias`, at first 0) for each channel."""

    class _Settings(NamedTuple):
        bias: bool

    __slots__ = ()
    _settings: _Settings
    _traits = _AFFINE
    scale_params = params_property()

    def __init__(self, *, bias: bool = True, name: str | None = None, inputs: Names = None) -> None:
        self._finish(name, inputs, self._Settings(self._begin(name).flag("bias", bias)))

    def _weight_specs(self) -> dict[str, WeightSpec]:
        return _factor_and_shift(self) if self._settings.bias else {"weight": per_channel(self, 1.0)}


class LayerNorm(Layer, kind="layer_norm"):
    """Normalises each pixel's channels or each step's features, then applies a learned weight and bias."""

    class _Settings(NamedTuple):
        eps: float

    __slots__ = ()
    _settings: _Settings
    _traits = _STANDARDISING
    _weight_specs = _factor_and_shift
    layer_norm_params = params_property()

    def __init__(self, *, eps: float = 1e-5, name: str | None = None, inputs: Names = None) -> None:
        self._finish(name, inputs, self._Settings(self._begin(name).real("eps", eps, 0)))


class GroupNorm(Layer, kind="group_norm"):
    """Normalises each of `groups` of channels over a whole sample, then applies a learned weight and bias.

    With a group for each channel, this is instance normalisation.
    """

    class _Settings(NamedTuple):
        groups: int
        eps: float

    __slots__ = ()
    _settings: _Settings
    _traits = _STANDARDISING._replace(reach="wider", stream="never")
    _weight_specs = _factor_and_shift
    group_norm_params = params_property()

    def __init__(
        self, groups: int, *, eps: float = 1e-5, name: str | None = None, inputs: Names = None
    ) -> None:
        check = self._begin(name)
        self._finish(name, inputs, self._Settings(check.integer("groups", groups), check.real("eps", eps, 0)))

    def _explain(self, fault: str) -> str:
        return explain_groups(self)
