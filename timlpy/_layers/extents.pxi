# The layers that lengthen or shorten a sample's axes, and have no weights.

cdef tuple COORDINATES = (
    "asymmetric", "half_pixel", "pytorch_half_pixel", "half_pixel_symmetric", "align_corners", "tf_half_pixel_for_nn"
)
cdef tuple ROUNDINGS = ("floor", "ceil", "round_prefer_floor", "round_prefer_ceil")
cdef int64_t PAST_ANY_END = 1 << 40
cdef int LONGEST_WARM_UP = 1 << 23  # a stream counts its first steps in a float


cdef check_scale(check, scale):
    is_list = isinstance(scale, (tuple, list)) or (isinstance(scale, np.ndarray) and scale.ndim == 1)
    if is_list and len(scale) not in (1, 2):
        raise ValueError(check.message("scale", "a number, or one for rows and one for cols", scale))
    scales = tuple([check.real("scale", each, 0) for each in (scale if is_list else [scale])])
    if 0 in scales:
        raise ValueError(check.message("scale", "above 0", scale))
    return scales[0] if len(scales) == 1 else scales


cdef class Resize(Layer):
    """Resize(size=None, *, scale=None, method="nearest", coordinates=None, rounding=None, name=None, inputs=None)
--

Resizes an image's rows and cols, or a sequence's steps, by the "nearest" value or by "linear" interpolation.

Give the output's `size`, or a `scale`, for an output of floor(input * scale). Each is a number or (row, col).
`coordinates` and `rounding` take the values of ONNX's coordinate_transformation_mode, such as "align_corners",
and nearest_mode. None is what PyTorch does.
"""

    _kind = "resize"

    def __init__(self, size=None, *, scale=None, method="nearest", coordinates=None, rounding=None, name=None, inputs=None):
        check = self.begin(name)
        if (size is None) == (scale is None):
            raise ValueError(f"{check.owner}: give either size or scale; found {'neither' if size is None else 'both'}")
        settings = dict(
            size=None if size is None else check.extent("size", size),
            scale=None if scale is None else check_scale(check, scale),
            method=check.choice("method", method, ENUMS["interpolation"]),
            coordinates=None if coordinates is None else check.choice("coordinates", coordinates, COORDINATES),
            rounding=None if rounding is None else check.choice("rounding", rounding, ROUNDINGS),
        )
        if rounding is not None and method != "nearest":
            raise ValueError(check.message("rounding", "None unless method is 'nearest'", rounding))
        self.finish(name, inputs, settings, self.spread_fields(check, settings, TIML_RANK_IMAGE))

    cdef dict spread_fields(self, check, dict settings, int rank):
        given = "scale" if settings["size"] is None else "size"
        return {"method": settings["method"], given: spread(check, given, settings[given], rank, 1)}

    def _adapt(self, source):
        self.adapt(self.spread_fields(Checker(self.label()), self._arguments(), len(source._shape)))

    def _explain(self, status):
        if status == TIML_BAD_RANK:
            return explain_window(self, status)
        return f"scale={self.settings['scale']} leaves nothing of {self._describe_inputs()}"

    @property
    def resize_params(self):
        """The settings, with `size` and `scale` as (row, col) pairs. A network resolves `size`."""
        fields = self.stored()
        return self.params({**self.settings, **{key: fields[key] if all(fields[key]) else None for key in ("size", "scale")}})


cdef check_index(check, str what, index):
    return None if index is None else check.integer(what, index, -(2**63), 2**63 - 1)


cdef near_an_axis(index, otherwise):
    """An index that means the same on every axis, and with which C's arithmetic cannot overflow."""
    return otherwise if index is None else max(-PAST_ANY_END, min(index, PAST_ANY_END))


cdef class Slice(Layer):
    """Slice(start, stop, step=1, *, axis=1, name=None, inputs=None)
--

Takes `[start:stop:step]` along one axis, by Python's rules: None is an open end, and a negative index counts back.

The batch is axis 0, and cannot be sliced. So axis 1 is an image's channels, and a sequence's steps.
"""

    _kind = "slice"

    def __init__(self, start, stop, step=1, *, axis=1, name=None, inputs=None):
        check = self.begin(name)
        start, stop, step = check_index(check, "start", start), check_index(check, "stop", stop), check_index(check, "step", step)
        if step == 0:
            raise ValueError(check.message("step", "other than 0", step))
        settings = dict(start=start, stop=stop, step=step or 1, axis=check_axis(check, axis))
        end = PAST_ANY_END if settings["step"] > 0 else -PAST_ANY_END
        ends = dict(start=near_an_axis(start, -end), stop=near_an_axis(stop, end), step=near_an_axis(step, 1))
        self.finish(name, inputs, settings, {**settings, **ends})

    def _explain(self, status):
        if status == TIML_BAD_RANK:
            return explain_axis(self, self.settings["axis"])
        ends = ":".join(["" if self.settings[key] is None else str(self.settings[key]) for key in ("start", "stop", "step")])
        return f"[{ends.removesuffix(':1')}] takes nothing from axis {self.settings['axis']} of {self._describe_inputs()}"

    @property
    def slice_params(self):
        """The settings. A network makes `axis` positive, and resolves the others as `slice.indices` does."""
        return self.params(self._arguments() if self.sources is None else None)


cdef class Pad(Layer):
    """Pad(padding, *, mode="constant", value=0, axis=None, name=None, inputs=None)
--

Adds a border: of a "constant" `value`, of the values next to the edge in mirror order ("reflect"), or of the "edge".

On an image, `padding` is an int, (row, col) or (top, left, bottom, right). Along a sequence's steps, a vector, or
the given `axis`, it is an int or (before, after). The batch is axis 0.
"""

    _kind = "pad"

    def __init__(self, padding, *, mode="constant", value=0, axis=None, name=None, inputs=None):
        check = self.begin(name)
        settings = dict(
            padding=check.extent("padding", padding, [1, 2, 4] if axis is None else [1, 2], 0),
            mode=check.choice("mode", mode, ENUMS["border"]),
            value=check.real("value", value),
            axis=None if axis is None else check_axis(check, axis),
        )
        if settings["value"] and mode != "constant":
            raise ValueError(check.message("value", "0 unless mode is 'constant'", value))
        self.finish(name, inputs, settings)

    def _adapt(self, source):
        rank, axis, sides = len(source._shape), self._arguments()["axis"], as_pair(self.settings["padding"])
        check, before, after = Checker(self.label()), [0, 0, 0], [0, 0, 0]
        if axis is not None and abs(axis) > rank:
            raise ValueError(check.message("axis", f"one of the {rank} after the batch in {source.name}", axis))
        if axis is None and rank == TIML_RANK_IMAGE:
            before[1], before[2], after[1], after[2] = (sides * 2)[:4]
        elif len(sides) == 2:
            index = 0 if axis is None else axis - 1 if axis > 0 else rank + axis
            before[index], after[index] = sides
        else:
            raise ValueError(check.message("padding", f"an integer or (before, after), as {source.name} is no image", sides))
        self.adapt(dict(before=before, after=after))

    def _explain(self, status):
        return f"a reflection must be shorter than its axis, and padding={self.settings['padding']} is not in {self._describe_inputs()}"

    @property
    def _sides(self):
        """(before, after) for each of a sample's axes."""
        rank = self.connected("the padding").input.rank
        return tuple(zip(self.fields["before"], self.fields["after"]))[:rank]

    @property
    def pad_params(self):
        """The settings."""
        return self.params(self._arguments())


cdef class _Past(Layer):
    """_Past(steps, *, warm_up=0, mode="constant", value=0, name=None, inputs=None)
--

What `Network.stream` puts before a layer that needs earlier steps: the last `steps` rows that it saw, then the new ones.

The rows from before the stream began, and its first `warm_up`, are replaced as a Pad of this `mode` and `value` would;
None stands for minus infinity. A recurrent layer that reads this one keeps a state of zero during the warm-up.
"""

    _kind = "past"

    def __init__(self, steps, *, warm_up=0, mode="constant", value=0, name=None, inputs=None):
        check = self.begin(name)
        settings = dict(
            steps=check.integer("steps", steps, 0, LONGEST_WARM_UP),
            warm_up=check.integer("warm_up", warm_up, 0, LONGEST_WARM_UP),
            mode=check.choice("mode", mode, ("constant", "edge")),
            value=None if value is None else check.real("value", value),
        )
        self.finish(name, inputs, settings, {**settings, "value": -math.inf if value is None else settings["value"]})

    def _new_state(self):
        earlier = self.stored()["steps"] * self.col * self.channel
        return RecurrentState(self.label(), self.max_batch_size, {"rows": earlier, "clock": 1})

    @property
    def past_params(self):
        """The settings."""
        return self.params()
