# Conv, ConvTranspose and Pooling: the layers that slide a window.

cdef check_padding(check, padding):
    if isinstance(padding, str):
        return check.choice("padding given as a word", padding, ("same",))
    return check.extent("padding", padding, (1, 2, 4), 0)


cdef tuple spread(check, str what, extent, int rank, neutral):
    """An extent as (row, col), or as four sides. On a sequence, its col part is `neutral`."""
    if not isinstance(extent, tuple):
        return extent, neutral if rank == TIML_RANK_SEQUENCE else extent
    if rank == TIML_RANK_SEQUENCE and set(extent[1::2]) != {neutral}:
        expected = f"an integer, or have {neutral} for columns, because its input is a sequence"
        raise ValueError(check.message(what, expected, extent))
    return extent


cdef dict to_window(check, dict settings, int rank):
    """The window for a sample of this rank. The C calculator resolves "same" and "global"."""
    kernel = 1 if settings["kernel"] == "global" else settings["kernel"]
    same = settings["padding"] == "same"
    return dict(
        kernel=spread(check, "kernel", kernel, rank, 1),
        stride=spread(check, "stride", settings["stride"] or kernel, rank, 1),
        dilation=spread(check, "dilation", settings.get("dilation", 1), rank, 1),
        padding=(spread(check, "padding", 0 if same else settings["padding"], rank, 0) * 2)[:4],
        same=same,
    )


cdef adapt_window(Layer layer, source):
    layer.adapt({"window": to_window(Checker(layer.label()), layer.settings, len(source._shape))})


cdef tuple window_tuples(Layer layer):
    layer.connected("the window")
    window = layer.fields["window"]
    return window["kernel"], window["stride"], window["dilation"], window["padding"]


cdef dict window_fields(Layer layer):
    window = layer.stored()["window"]
    padding = "same" if window["same"] and layer.sources is None else window["padding"]
    return dict(kernel=window["kernel"], stride=window["stride"], padding=padding, dilation=window["dilation"])


cdef str explain_window(Layer layer, timl_status status):
    if status != TIML_WINDOW_TOO_LARGE:
        return f"expected an image or a sequence, found {layer._describe_inputs()}; Reshape it first"

    def in_words(row, col):
        return f"{row}-step" if layer.c.input.rank == TIML_RANK_SEQUENCE else f"{row}x{col}"

    kernel, _, dilation, (top, left, bottom, right) = window_tuples(layer)
    span = tuple([(size - 1) * gap + 1 for size, gap in zip(kernel, dilation)])
    row, col = layer.c.input.row, layer.c.input.col
    dilated = f", dilated to {in_words(*span)}," if span != kernel else ""
    padded = f", padded to {in_words(top + row + bottom, left + col + right)}" if top + left + bottom + right else ""
    return (
        f"the {in_words(*kernel)} kernel{dilated} is larger than its {in_words(row, col)} input "
        f"(from {layer.sources[0][0]}){padded}; add padding or use a smaller kernel"
    )


cdef dict check_filters(check, channel, kernel, stride, padding, dilation, groups, bias):
    settings = dict(
        channel=check.integer("channel", channel),
        kernel=check.extent("kernel", kernel),
        stride=check.extent("stride", stride),
        padding=padding,
        dilation=check.extent("dilation", dilation),
        groups=check.integer("groups", groups),
        bias=check.flag("bias", bias),
    )
    if settings["channel"] % settings["groups"]:
        raise ValueError(check.message("channel", f"a multiple of groups={settings['groups']}", channel))
    return settings


cdef dict filter_specs(Layer layer, outputs, inputs):
    """The weights of a convolution from `inputs` channels to `outputs`."""
    fields = layer.stored()
    groups, kernel = fields["groups"], fields["window"]["kernel"][:1 if layer.c.input.rank == TIML_RANK_SEQUENCE else 2]
    shape = (outputs, inputs // groups, *kernel)
    packing = Packing.depthwise(*shape) if groups > 1 and shape[1] == 1 else Packing.panels(*shape, groups=groups)
    return weight_and_bias(packing, fields["channel"] * fields["bias"])


cdef str explain_groups(Layer layer):
    return f"groups={layer.stored()['groups']} does not divide the channels of {layer._describe_inputs()}"


cdef class Conv(Layer):
    """Conv(channel, kernel, *, stride=1, padding=0, dilation=1, groups=1, bias=True, name=None,
    inputs=None)
--

Convolution to `channel` output channels, over an image or along a sequence's steps.

`kernel`, `stride`, `padding` and `dilation` take an int or (row, col). `padding` also takes
(top, left, bottom, right), or "same" for an output of ceil(input / stride).
`groups` splits the channels into separate convolutions; one group an input channel is depthwise.
The weight has shape (channel, input channels / groups, row, col), without col on a sequence.
"""

    _kind = "conv"

    def __init__(
        self, channel, kernel, *, stride=1, padding=0, dilation=1, groups=1, bias=True, name=None, inputs=None
    ):
        check = self.begin(name)
        settings = check_filters(check, channel, kernel, stride, check_padding(check, padding), dilation, groups, bias)
        self.finish(name, inputs, settings, {**settings, "window": to_window(check, settings, TIML_RANK_IMAGE)})

    def _adapt(self, source):
        adapt_window(self, source)

    def _explain(self, status):
        if status == TIML_BAD_GROUPS:
            return explain_groups(self)
        return explain_window(self, status)

    def _weight_specs(self):
        return filter_specs(self, self.stored()["channel"], self.c.input.channel)

    @property
    def _window(self):
        return window_tuples(self)

    @property
    def conv_params(self):
        """The settings, as (row, col) pairs and four sides of padding. A network resolves "same"."""
        channel, groups, bias = [self.stored()[key] for key in ("channel", "groups", "bias")]
        return self.params({"channel": channel, **window_fields(self), "groups": groups, "bias": bias})


cdef class ConvTranspose(Layer):
    """ConvTranspose(channel, kernel, *, stride=1, padding=0, output_padding=0, dilation=1, groups=1, bias=True,
    name=None, inputs=None)
--

The transpose of a Conv: each input pixel adds a weighted kernel to the output, `stride` apart.

`padding`, an int, (row, col) or (top, left, bottom, right), is cut from the output's sides.
`output_padding` lengthens it at the bottom and right, by less than the stride or the dilation.
The weight has shape (input channels, channel / groups, row, col), without col on a sequence.
"""

    _kind = "conv_transpose"

    def __init__(
        self, channel, kernel, *, stride=1, padding=0, output_padding=0, dilation=1, groups=1, bias=True, name=None,
        inputs=None,
    ):
        check = self.begin(name)
        padding = check.extent("padding", padding, (1, 2, 4), 0)
        settings = check_filters(check, channel, kernel, stride, padding, dilation, groups, bias)
        settings["output_padding"] = check.extent("output_padding", output_padding, low=0)
        window, extra = to_window(check, settings, TIML_RANK_IMAGE), as_pair(settings["output_padding"])
        if any([extra[axis] >= max(window["stride"][axis], window["dilation"][axis]) for axis in (0, 1)]):
            raise ValueError(check.message("output_padding", "smaller than the stride or the dilation", output_padding))
        self.finish(name, inputs, settings, {**settings, "window": window, "output_padding": extra})

    def _adapt(self, source):
        adapt_window(self, source)
        extra = spread(Checker(self.label()), "output_padding", self.settings["output_padding"], len(source._shape), 0)
        self.adapt({"output_padding": extra})

    def _explain(self, status):
        if status == TIML_WINDOW_TOO_LARGE:
            return f"padding={self.settings['padding']} cuts away all that it makes of {self._describe_inputs()}"
        return explain_groups(self) if status == TIML_BAD_GROUPS else explain_window(self, status)

    def _weight_specs(self):
        return filter_specs(self, self.c.input.channel, self.stored()["channel"])

    @property
    def _window(self):
        return window_tuples(self)

    @property
    def conv_transpose_params(self):
        """The settings, as (row, col) pairs and four sides of padding."""
        fields = {**self.stored(), **window_fields(self)}
        return self.params({key: fields[key] for key in self.settings})


cdef class Pooling(Layer):
    """Pooling(kernel, *, method="max", stride=None, padding=0, ceil=False, count_padding=True, name=None,
    inputs=None)
--

The "max" or the "mean" of each window, over an image or along a sequence's steps.

`kernel` is an int, (row, col), or "global" for the whole map. `stride` defaults to the kernel.
`padding` is as in Conv, but smaller than the kernel; it never wins a maximum.
`ceil` rounds the output size up. `count_padding` counts the padding in a mean's divisor.
"""

    _kind = "pooling"

    def __init__(
        self, kernel, *, method="max", stride=None, padding=0, ceil=False, count_padding=True, name=None, inputs=None
    ):
        check = self.begin(name)
        whole_map = isinstance(kernel, str)
        settings = dict(
            kernel=check.choice("a kernel given as a word", kernel, ("global",))
            if whole_map else check.extent("kernel", kernel),
            method=check.choice("method", method, ENUMS["pooling_method"]),
            stride=None if stride is None else check.extent("stride", stride),
            padding=check_padding(check, padding),
            ceil=check.flag("ceil", ceil),
            count_padding=check.flag("count_padding", count_padding),
        )
        window = to_window(check, settings, TIML_RANK_IMAGE)
        sides = window["padding"]
        if whole_map and (any(sides) or window["same"]):
            raise ValueError(check.message("padding", "0 with kernel='global'", padding))
        if whole_map and window["stride"] != (1, 1):
            raise ValueError(check.message("stride", "None with kernel='global'", stride))
        if max(sides[0::2]) >= window["kernel"][0] or max(sides[1::2]) >= window["kernel"][1]:
            expected = f"smaller than the {format_shape(window['kernel'])} kernel, so that no window is all padding"
            raise ValueError(check.message("padding", expected, padding))
        self.finish(name, inputs, settings, {**settings, "window": window, "whole_map": whole_map})

    def _arguments(self):
        arguments = Layer._arguments(self)
        if arguments["stride"] is None and arguments["kernel"] != "global":
            arguments["stride"] = arguments["kernel"]
        return arguments

    def _adapt(self, source):
        adapt_window(self, source)

    def _explain(self, status):
        return explain_window(self, status)

    @property
    def _window(self):
        return window_tuples(self)

    @property
    def pooling_params(self):
        """The settings, as (row, col) pairs and four sides of padding. A network resolves "same" and "global"."""
        fields, window = self.stored(), window_fields(self)
        is_unresolved = fields["whole_map"] and self.sources is None
        return self.params(dict(
            kernel="global" if is_unresolved else window["kernel"],
            method=fields["method"],
            stride=None if is_unresolved else window["stride"],
            padding=window["padding"],
            ceil=fields["ceil"],
            count_padding=fields["count_padding"],
        ))
