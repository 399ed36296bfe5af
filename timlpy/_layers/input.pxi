# Input: the raw sample and its preprocessing.

cdef tuple as_pair(extent):
    return extent if isinstance(extent, tuple) else (extent, extent)


cdef check_preprocessing(check, str what, value, tuple shape, bint may_be_whole):
    """A float, or a read-only float32 array: one value a channel, or a whole raw sample."""
    if isinstance(value, (int, float, str, np.generic)) or value is None:
        return check.real(what, value)
    array = check.finite_array(what, value)
    channels = to_shape(shape).channel
    broadcast = to_sizes(timl_shape(len(shape), 1, 1, channels))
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


cdef class Input(Layer):
    """Input(shape, *, crop=None, mirror=False, mean=None, scale=1.0, padding=0, name=None, inputs=None)
--

The first layer of every network, and one more for each further input. Its output is `(x - mean) * scale`.

`shape` is one raw sample: (channel, row, col), (steps, features) or (features,).
`mean` and `scale` are each a number or one per channel, and `mean` may be a whole raw sample.
`padding`, as in Conv, puts a border of zeros around a raw image, before the crop.
`crop`, an int or (row, col), cuts an image: at random in training, otherwise centrally.
`mirror` flips half of the training images from left to right.
"""

    cdef readonly dict _constants

    _kind = "input"
    _input_counts = (0, 0)

    def __cinit__(self):
        self._constants = {}

    def __init__(self, shape, *, crop=None, mirror=False, mean=None, scale=1.0, padding=0, name=None, inputs=None):
        check = self.begin(name)
        shape = check.integers("shape", shape, (1, 2, 3))
        mirror = check.flag("mirror", mirror)
        padding = check.extent("padding", padding, (1, 2, 4), 0)
        sides = (as_pair(padding) * 2)[:4]
        if (crop is not None or mirror or any(sides)) and len(shape) != TIML_RANK_IMAGE:
            raise ValueError(check.message("shape", "an image's (channel, row, col) to crop or mirror or pad", shape))
        if crop is not None:
            crop = check.extent("crop", crop)
            padded = shape[1] + sides[0] + sides[2], shape[2] + sides[1] + sides[3]
            if as_pair(crop)[0] > padded[0] or as_pair(crop)[1] > padded[1]:
                raise ValueError(
                    f"{check.owner}: the {format_shape(as_pair(crop))} crop is larger than its "
                    f"{format_shape(padded)} image"
                )
        if mean is not None:
            mean = check_preprocessing(check, "mean", mean, shape, True)
        scale = check_preprocessing(check, "scale", scale, shape, False)
        settings = dict(shape=shape, crop=crop, mirror=mirror, mean=mean, scale=scale, padding=padding)
        fields = dict(raw=to_shape(shape), padding=sides, crop=as_pair(crop or 0), mirror=mirror)
        self.finish(name, inputs, settings, fields)

    @property
    def _raw_shape(self):
        return self._arguments()["shape"]

    @property
    def raw_quantization(self):
        """The (scale, zero_point) of the raw sample, before its mean and scale, as a device takes it; else None."""
        self.described()
        return self._quantized and self._quantized.inputs[0]

    @property
    def input_params(self):
        """The settings, the raw sample's `row`, `col` and `channel`, and whether the weights are `shared`."""
        fields = self.stored()
        return self.params(dict(
            shape=self._raw_shape,
            crop=fields["crop"] if fields["crop"][0] else None,
            mirror=fields["mirror"],
            mean=self.settings["mean"],
            scale=self.settings["scale"],
            padding=fields["padding"],
            row=fields["raw"]["row"],
            col=fields["raw"]["col"],
            channel=fields["raw"]["channel"],
            shared=self.c.shared,
        ))
