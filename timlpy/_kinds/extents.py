"""The layers that lengthen or shorten a sample's axes, and have no weights."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from timlpy._kinds.checks import Sizes, as_pair, check_axis, explain_axis, explain_vector, spread
from timlpy._layers.layer import IMAGE, SEQUENCE, Extent, Layer, Names, params_property
from timlpy._layers.traits import Traits
from timlpy._layers.weights import RecurrentState
from timlpy._runtime import ENUMS
from timlpy._support.checks import Checker

_COORDINATES = (
    *("asymmetric", "half_pixel", "pytorch_half_pixel", "half_pixel_symmetric"),
    *("align_corners", "tf_half_pixel_for_nn"),
)
_ROUNDINGS = ("floor", "ceil", "round_prefer_floor", "round_prefer_ceil")
_PAST_ANY_END = 1 << 40
_LONGEST_WARM_UP = 1 << 23  # a stream counts its first steps in a float


def _check_scale(check: Checker, scale: Any) -> float | tuple[float, ...]:
    is_list = isinstance(scale, (tuple, list)) or (isinstance(scale, np.ndarray) and scale.ndim == 1)
    if is_list and len(scale) not in (1, 2):
        raise ValueError(check.message("scale", "a number, or one for rows and one for cols", scale))
    scales = tuple(check.real("scale", each, 0) for each in (scale if is_list else [scale]))
    if 0 in scales:
        raise ValueError(check.message("scale", "above 0", scale))
    return scales[0] if len(scales) == 1 else scales


class Resize(Layer, kind="resize"):
    """Resizes an image's rows and cols, or a sequence's steps, by the "nearest" or "linear" method.

    Give the output's `size`, or a `scale`, for an output of floor(input * scale). Each is a number or
    (row, col). `coordinates` and `rounding` take the values of ONNX's coordinate_transformation_mode, such as
    "align_corners", and nearest_mode. None is what PyTorch does.
    """

    class _Settings(NamedTuple):
        size: Sizes | None
        scale: float | tuple[float, ...] | None
        method: str
        coordinates: str | None
        rounding: str | None

        def pair(self, check: Checker, rank: int) -> dict[str, Any]:
            given = "scale" if self.size is None else "size"
            return {given: spread(check, given, getattr(self, given), rank, 1)}

    __slots__ = ()
    _settings: _Settings
    resize_params = params_property(
        "The settings, with `size` and `scale` as pairs. A network resolves `size`."
    )

    def __init__(
        self,
        size: Extent | None = None,
        *,
        scale: float | Sequence[float] | None = None,
        method: str = "nearest",
        coordinates: str | None = None,
        rounding: str | None = None,
        name: str | None = None,
        inputs: Names = None,
    ) -> None:
        check = self._begin(name)
        if (size is None) == (scale is None):
            raise ValueError(
                f"{check.owner}: give either size or scale; found {'neither' if size is None else 'both'}"
            )
        settings = self._Settings(
            None if size is None else check.extent("size", size),
            None if scale is None else _check_scale(check, scale),
            check.choice("method", method, ENUMS["interpolation"]),
            None if coordinates is None else check.choice("coordinates", coordinates, _COORDINATES),
            None if rounding is None else check.choice("rounding", rounding, _ROUNDINGS),
        )
        if rounding is not None and method != "nearest":
            raise ValueError(check.message("rounding", "None unless method is 'nearest'", rounding))
        self._finish(name, inputs, settings, **settings.pair(check, IMAGE))

    @property
    def _traits(self) -> Traits:
        is_linear = self._settings.method == "linear"
        return Traits(
            "wider", "extended", "image", "never", integer=True, averages=is_linear, draws_images=True
        )

    def _adapt(self, source: Layer) -> dict[str, Any]:
        return self._settings.pair(Checker(self._label), len(source._shape))

    def _explain(self, fault: str) -> str:
        if fault == "rank":
            return explain_vector(self)
        return f"scale={self._settings.scale} leaves nothing of {self._describe_inputs()}"

    def _shown_params(self) -> dict[str, Any]:
        pairs = {key: self._fields[key] for key in ("size", "scale")}
        return self._arguments() | {key: pair if all(pair) else None for key, pair in pairs.items()}


def _near_an_axis(index: int | None, otherwise: int) -> int:
    """An index that means the same on every axis, and with which C's arithmetic cannot overflow."""
    return otherwise if index is None else max(-_PAST_ANY_END, min(index, _PAST_ANY_END))


class Slice(Layer, kind="slice"):
    """Takes `[start:stop:step]` along one axis, by Python's rules: None is an open end, and -1 the last.

    The batch is axis 0, and cannot be sliced. So axis 1 is an image's channels, and a sequence's steps.
    """

    class _Settings(NamedTuple):
        start: int | None
        stop: int | None
        step: int
        axis: int

    __slots__ = ()
    _settings: _Settings
    _traits = Traits("wider", "selected", "follows", "slice", integer=True)
    slice_params = params_property(
        "The settings. A network makes `axis` positive, and resolves the others as `slice.indices` does."
    )

    def __init__(
        self,
        start: int | None,
        stop: int | None,
        step: int | None = 1,
        *,
        axis: int = 1,
        name: str | None = None,
        inputs: Names = None,
    ) -> None:
        check = self._begin(name)
        start, stop, step = (
            None if index is None else check.integer(what, index, -(2**63), 2**63 - 1)
            for what, index in (("start", start), ("stop", stop), ("step", step))
        )
        if step == 0:
            raise ValueError(check.message("step", "other than 0", step))
        settings = self._Settings(start, stop, step or 1, check_axis(check, axis))
        end = _PAST_ANY_END if settings.step > 0 else -_PAST_ANY_END
        ends = {"start": _near_an_axis(start, -end), "stop": _near_an_axis(stop, end)}
        self._finish(name, inputs, settings, **ends, step=_near_an_axis(step, 1))

    def _explain(self, fault: str) -> str:
        *indices, axis = self._settings
        if fault == "rank":
            return explain_axis(self, self._settings.axis)
        ends = ":".join("" if index is None else str(index) for index in indices).removesuffix(":1")
        return f"[{ends}] takes nothing from axis {axis} of {self._describe_inputs()}"

    def _shown_params(self) -> dict[str, Any]:
        return self._fields if self._is_live else self._arguments()


class Pad(Layer, kind="pad"):
    """Adds a border: of a "constant" `value`, of the values in mirror order ("reflect"), or of the "edge".

    On an image, `padding` is an int, (row, col) or (top, left, bottom, right). Along a sequence's steps, a
    vector, or the given `axis`, it is an int or (before, after). The batch is axis 0.
    """

    class _Settings(NamedTuple):
        padding: Sizes
        mode: str
        value: float
        axis: int | None

    __slots__ = ()
    _settings: _Settings
    _traits = Traits("wider", "extended", "follows", "pad", integer=True)
    pad_params = params_property()

    def __init__(
        self,
        padding: Extent,
        *,
        mode: str = "constant",
        value: float = 0,
        axis: int | None = None,
        name: str | None = None,
        inputs: Names = None,
    ) -> None:
        check = self._begin(name)
        settings = self._Settings(
            check.extent("padding", padding, [1, 2, 4] if axis is None else [1, 2], 0),
            check.choice("mode", mode, ENUMS["border"]),
            check.real("value", value),
            None if axis is None else check_axis(check, axis),
        )
        if settings.value and mode != "constant":
            raise ValueError(check.message("value", "0 unless mode is 'constant'", value))
        self._finish(name, inputs, settings)

    def _adapt(self, source: Layer) -> dict[str, Any]:
        rank, axis, sides = len(source._shape), self._settings.axis, as_pair(self._settings.padding)
        check, before, after = Checker(self._label), [0, 0, 0], [0, 0, 0]
        if axis is not None and abs(axis) > rank:
            raise ValueError(
                check.message("axis", f"one of the {rank} after the batch in {source.name}", axis)
            )
        if axis is None and rank == IMAGE:
            before[1], before[2], after[1], after[2] = (sides * 2)[:4]
        elif len(sides) == 2:
            index = 0 if axis is None else axis - 1 if axis > 0 else rank + axis
            before[index], after[index] = sides
        else:
            expected = f"an integer or (before, after), as {source.name} is no image"
            raise ValueError(check.message("padding", expected, sides))
        return {"before": before, "after": after}

    def _explain(self, fault: str) -> str:
        return (
            f"a reflection must be shorter than its axis, and padding={self._settings.padding} is not in "
            f"{self._describe_inputs()}"
        )

    @property
    def _sides(self) -> tuple[tuple[int, int], ...]:
        """(before, after) for each of a sample's axes."""
        return tuple(zip(self._fields["before"], self._fields["after"], strict=True))[: len(self._shape)]


class ArgMax(Layer, kind="arg_max"):
    """The index of the largest along the channels, or along `axis`, which keeps a length of 1.

    It is a float32 number, also in an int8 network. The first of equals wins, and a NaN gives NaN.
    """

    class _Settings(NamedTuple):
        axis: int | None

    __slots__ = ()
    _settings: _Settings
    arg_max_params = params_property("The settings. A network resolves `axis` to a positive number.")

    def __init__(self, *, axis: int | None = None, name: str | None = None, inputs: Names = None) -> None:
        check = self._begin(name)
        self._finish(name, inputs, self._Settings(None if axis is None else check_axis(check, axis)))

    @property
    def _traits(self) -> Traits:
        if self._settings.axis in (None, 2 if len(self._input_shape) == SEQUENCE else 1):
            return Traits("pixel", "indices", "image", "pointwise", integer=False)
        return Traits("wider", "indices", "follows", "reduction", integer=False)

    def _resolved(self) -> Any:
        return self._Settings(self._fields["axis"] or None)

    def _explain(self, fault: str) -> str:
        if fault == "rank":
            return explain_axis(self, self._fields["axis"])
        return f"a float32 holds indices up to 16,777,216, which is too few for {self._describe_inputs()}"


class _Past(Layer, kind="past"):
    """What a stream has before a layer that needs earlier steps: the last `steps` rows, then the new ones.

    The rows from before the stream began, and its first `warm_up`, are replaced as a Pad of this `mode` and
    `value` would; None stands for minus infinity. A recurrent layer that reads this one keeps a state of zero
    during the warm-up.
    """

    class _Settings(NamedTuple):
        steps: int
        warm_up: int
        mode: str
        value: float | None

    __slots__ = ()
    _settings: _Settings
    _traits = Traits("wider", "extended", "image", "never", integer=True)
    past_params = params_property()

    def __init__(
        self,
        steps: int,
        *,
        warm_up: int = 0,
        mode: str = "constant",
        value: float | None = 0,
        name: str | None = None,
        inputs: Names = None,
    ) -> None:
        check = self._begin(name)
        settings = self._Settings(
            check.integer("steps", steps, 0, _LONGEST_WARM_UP),
            check.integer("warm_up", warm_up, 0, _LONGEST_WARM_UP),
            check.choice("mode", mode, ("constant", "edge")),
            None if value is None else check.real("value", value),
        )
        self._finish(name, inputs, settings, value=-math.inf if value is None else settings.value)

    def _new_state(self) -> RecurrentState:
        earlier = self._settings.steps * self.col * self.channel
        return RecurrentState(self._label, self.max_batch_size, {"rows": earlier, "clock": 1})

    def _shown_params(self) -> dict[str, Any]:
        return self._fields
