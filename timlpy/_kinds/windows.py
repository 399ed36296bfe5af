"""Conv, ConvTranspose and Pooling: the layers that slide a window."""

from __future__ import annotations

from typing import Any, NamedTuple

from timlpy._kinds.checks import Sizes, as_pair, explain_groups, explain_vector, spread
from timlpy._kinds.dense import PRODUCT, weight_and_bias
from timlpy._layers.layer import IMAGE, SEQUENCE, Extent, Layer, Names, params_property
from timlpy._layers.traits import Traits
from timlpy._layers.weights import WeightSpec
from timlpy._numbers.packing import Packing
from timlpy._runtime import ENUMS
from timlpy._support.checks import Checker, format_shape

_Pair = tuple[int, int]
_RESOLVED = "The settings, as (row, col) pairs and four sides of padding."


def _check_padding(check: Checker, padding: object) -> Sizes | str:
    if isinstance(padding, str):
        return check.choice("padding given as a word", padding, ("same",))
    return check.extent("padding", padding, (1, 2, 4), 0)


def _window_of(check: Checker, settings: Any, rank: int) -> dict[str, Any]:
    """The struct's window for a sample of this rank. The C calculator resolves "same" and "global"."""
    kernel, same = 1 if settings.kernel == "global" else settings.kernel, settings.padding == "same"
    return {
        "kernel": spread(check, "kernel", kernel, rank, 1),
        "stride": spread(check, "stride", settings.stride or kernel, rank, 1),
        "dilation": spread(check, "dilation", getattr(settings, "dilation", 1), rank, 1),
        "padding": (spread(check, "padding", 0 if same else settings.padding, rank, 0) * 2)[:4],
        "same": same,
    }


class _Sliding(Layer):
    __slots__ = ()

    @property
    def _window(self) -> tuple[_Pair, _Pair, _Pair, tuple[int, int, int, int]]:
        window = self._fields["window"]
        return window["kernel"], window["stride"], window["dilation"], window["padding"]

    def _adapt(self, source: Layer) -> dict[str, Any]:
        return {"window": _window_of(Checker(self._label), self._given, len(source._shape))}

    def _shown_params(self) -> dict[str, Any]:
        window = self._fields["window"]
        fields = self._fields | window | ({"padding": "same"} if window["same"] and not self._is_live else {})
        return {key: fields[key] for key in self._given._fields}

    def _explain(self, fault: str) -> str:
        if fault != "window":
            return explain_groups(self) if fault == "groups" else explain_vector(self)
        is_sequence = len(self._input_shape) == SEQUENCE

        def in_words(row: int, col: int) -> str:
            return f"{row}-step" if is_sequence else f"{row}x{col}"

        kernel, _, dilation, (top, left, bottom, right) = self._window
        span = tuple((size - 1) * gap + 1 for size, gap in zip(kernel, dilation, strict=True))
        row, col = (self._input_shape[0], 1) if is_sequence else self._input_shape[1:]
        dilated = f", dilated to {in_words(*span)}," if span != kernel else ""
        whole = in_words(top + row + bottom, left + col + right)
        padded = f", padded to {whole}" if top + left + bottom + right else ""
        return (
            f"the {in_words(*kernel)} kernel{dilated} is larger than its {in_words(row, col)} input "
            f"(from {self.inputs[0]}){padded}; add padding or use a smaller kernel"
        )

    def _filter_specs(self, outputs: int, inputs: int) -> dict[str, WeightSpec]:
        """The weights of a convolution from `inputs` channels to `outputs`."""
        settings, kernel = self._settings, self._window[0][: len(self._input_shape) - 1]
        shape, groups = (outputs, inputs // settings.groups, *kernel), settings.groups
        is_depthwise = groups > 1 and shape[1] == 1
        packing = Packing.depthwise(*shape) if is_depthwise else Packing.panels(*shape, groups=groups)
        return weight_and_bias(packing, settings.channel * settings.bias)


class _Filters(NamedTuple):
    channel: int
    kernel: Sizes
    stride: Sizes
    padding: Sizes | str
    dilation: Sizes
    groups: int
    bias: bool

    def checked(self, check: Checker) -> _Filters:
        """All but the padding."""
        settings = _Filters(
            check.integer("channel", self.channel),
            check.extent("kernel", self.kernel),
            check.extent("stride", self.stride),
            self.padding,
            check.extent("dilation", self.dilation),
            check.integer("groups", self.groups),
            check.flag("bias", self.bias),
        )
        if settings.channel % settings.groups:
            raise ValueError(
                check.message("channel", f"a multiple of groups={settings.groups}", self.channel)
            )
        return settings


class Conv(_Sliding, kind="conv"):
    """Convolution to `channel` output channels, over an image or along a sequence's steps.

    `kernel`, `stride`, `padding` and `dilation` take an int or (row, col). `padding` also takes
    (top, left, bottom, right), or "same" for an output of ceil(input / stride).
    `groups` splits the channels into separate convolutions; one group an input channel is depthwise.
    The weight has shape (channel, input channels / groups, row, col), without col on a sequence.
    """

    __slots__ = ()
    _settings: _Filters
    _traits = PRODUCT._replace(stream="window", draws_images=True)
    conv_params = params_property(f'{_RESOLVED} A network resolves "same".')

    def __init__(
        self,
        channel: int,
        kernel: Extent,
        *,
        stride: Extent = 1,
        padding: Extent | str = 0,
        dilation: Extent = 1,
        groups: int = 1,
        bias: bool = True,
        name: str | None = None,
        inputs: Names = None,
    ) -> None:
        check = self._begin(name)
        given: Any = channel, kernel, stride, _check_padding(check, padding), dilation, groups, bias
        settings = _Filters(*given).checked(check)
        self._finish(name, inputs, settings, window=_window_of(check, settings, IMAGE))

    def _weight_specs(self) -> dict[str, WeightSpec]:
        return self._filter_specs(self._settings.channel, self._input_channels)


class ConvTranspose(_Sliding, kind="conv_transpose"):
    """The transpose of a Conv: each input pixel adds a weighted kernel to the output, `stride` apart.

    `padding`, an int, (row, col) or (top, left, bottom, right), is cut from the output's sides.
    `output_padding` lengthens it at the bottom and right, by less than the stride or the dilation.
    The weight has shape (input channels, channel / groups, row, col), without col on a sequence.
    """

    class _Settings(NamedTuple):
        channel: int
        kernel: Sizes
        stride: Sizes
        padding: Sizes | str
        dilation: Sizes
        groups: int
        bias: bool
        output_padding: Sizes

    __slots__ = ()
    _settings: _Settings
    _traits = PRODUCT._replace(draws_images=True)
    conv_transpose_params = params_property(_RESOLVED)

    def __init__(
        self,
        channel: int,
        kernel: Extent,
        *,
        stride: Extent = 1,
        padding: Extent = 0,
        output_padding: Extent = 0,
        dilation: Extent = 1,
        groups: int = 1,
        bias: bool = True,
        name: str | None = None,
        inputs: Names = None,
    ) -> None:
        check = self._begin(name)
        sides = check.extent("padding", padding, (1, 2, 4), 0)
        given: Any = channel, kernel, stride, sides, dilation, groups, bias
        filters = _Filters(*given).checked(check)
        settings = self._Settings(*filters, check.extent("output_padding", output_padding, low=0))
        window, extra = _window_of(check, settings, IMAGE), as_pair(settings.output_padding)
        if any(extra[axis] >= max(window["stride"][axis], window["dilation"][axis]) for axis in (0, 1)):
            raise ValueError(
                check.message("output_padding", "smaller than the stride or the dilation", output_padding)
            )
        self._finish(name, inputs, settings, window=window, output_padding=extra)

    def _adapt(self, source: Layer) -> dict[str, Any]:
        window, extra = super()._adapt(source), self._settings.output_padding
        return window | {
            "output_padding": spread(Checker(self._label), "output_padding", extra, len(source._shape), 0)
        }

    def _explain(self, fault: str) -> str:
        if fault == "window":
            return (
                f"padding={self._settings.padding} cuts away all that it makes of {self._describe_inputs()}"
            )
        return super()._explain(fault)

    def _weight_specs(self) -> dict[str, WeightSpec]:
        return self._filter_specs(self._input_channels, self._settings.channel)


class Pooling(_Sliding, kind="pooling"):
    """The "max" or the "mean" of each window, over an image or along a sequence's steps.

    `kernel` is an int, (row, col), or "global" for the whole map. `stride` defaults to the kernel.
    `padding` is as in Conv, but smaller than the kernel; it never wins a maximum.
    `ceil` rounds the output size up. `count_padding` counts the padding in a mean's divisor.
    """

    class _Settings(NamedTuple):
        kernel: Sizes | str
        method: str
        stride: Sizes | None
        padding: Sizes | str
        ceil: bool
        count_padding: bool

    __slots__ = ()
    _settings: _Settings
    pooling_params = params_property(f'{_RESOLVED} A network resolves "same" and "global".')

    def __init__(
        self,
        kernel: Extent | str,
        *,
        method: str = "max",
        stride: Extent | None = None,
        padding: Extent | str = 0,
        ceil: bool = False,
        count_padding: bool = True,
        name: str | None = None,
        inputs: Names = None,
    ) -> None:
        check, whole_map = self._begin(name), isinstance(kernel, str)
        settings = self._Settings(
            check.choice("a kernel given as a word", kernel, ("global",))
            if whole_map
            else check.extent("kernel", kernel),
            check.choice("method", method, ENUMS["pooling_method"]),
            None if stride is None else check.extent("stride", stride),
            _check_padding(check, padding),
            check.flag("ceil", ceil),
            check.flag("count_padding", count_padding),
        )
        window = _window_of(check, settings, IMAGE)
        sides = window["padding"]
        if whole_map and (any(sides) or window["same"]):
            raise ValueError(check.message("padding", "0 with kernel='global'", padding))
        if whole_map and window["stride"] != (1, 1):
            raise ValueError(check.message("stride", "None with kernel='global'", stride))
        if max(sides[0::2]) >= window["kernel"][0] or max(sides[1::2]) >= window["kernel"][1]:
            expected = (
                f"smaller than the {format_shape(window['kernel'])} kernel, so that no window is all padding"
            )
            raise ValueError(check.message("padding", expected, padding))
        self._finish(name, inputs, settings, window=window, whole_map=whole_map)

    @property
    def _traits(self) -> Traits:
        is_mean = self._settings.method == "mean"
        if is_mean and self._settings.kernel == "global":  # as TFLite's MEAN, it has a scale of its own
            return Traits("wider", "computed", "image", "window", integer=True)
        return Traits("wider", "selected", "image", "window", integer=True, averages=is_mean)

    def _resolved(self) -> Any:
        given = self._given
        return given if given.stride or given.kernel == "global" else given._replace(stride=given.kernel)

    def _shown_params(self) -> dict[str, Any]:
        is_unresolved = self._fields["whole_map"] and not self._is_live
        return super()._shown_params() | ({"kernel": "global", "stride": None} if is_unresolved else {})
