# The layers that join branches, or rearrange a sample.

cdef str explain_broadcast(Layer layer):
    return (
        f"cannot {'take the maximum of' if isinstance(layer, Maximum) else layer._kind} {layer._describe_inputs()}; the shapes must be equal, "
        "except that an axis of length 1 broadcasts, and a vector is one value for each channel"
    )


cdef class Add(Layer):
    """Add(inputs, *, name=None)
--

The sum of the two or more layers named in `inputs`.

Their shapes are equal, except that an axis of length 1 broadcasts. A vector stands for each pixel or step.
"""

    _kind = "add"
    _input_counts = (2, math.inf)

    def __init__(self, inputs, *, name=None):
        self.finish(name, inputs, {})

    def _explain(self, status):
        return explain_broadcast(self)

    @property
    def add_params(self):
        """The settings, of which there are none."""
        return self.params()


cdef class Multiply(Layer):
    """Multiply(inputs, *, name=None)
--

The product, value by value, of the two or more layers named in `inputs`. It broadcasts as Add does.
"""

    _kind = "multiply"
    _input_counts = (2, math.inf)

    def __init__(self, inputs, *, name=None):
        self.finish(name, inputs, {})

    def _explain(self, status):
        return explain_broadcast(self)

    @property
    def multiply_params(self):
        """The settings, of which there are none."""
        return self.params()


cdef class Maximum(Layer):
    """Maximum(inputs, *, name=None)
--

The largest, value by value, of the two or more layers named in `inputs`. It broadcasts as Add does.
"""

    _kind = "maximum"
    _input_counts = (2, math.inf)

    def __init__(self, inputs, *, name=None):
        self.finish(name, inputs, {})

    def _explain(self, status):
        return explain_broadcast(self)

    @property
    def maximum_params(self):
        """The settings, of which there are none."""
        return self.params()


cdef check_axis(check, axis):
    axis = check.integer("axis", axis, -3, 3)
    if axis == 0:
        raise ValueError(check.message("axis", "one of a sample's (0 is the batch)", axis))
    return axis


cdef str explain_axis(Layer layer, axis):
    return f"axis {axis} is not one of a sample's (0 is the batch) in {layer._describe_inputs()}"


cdef class Concat(Layer):
    """Concat(inputs, axis=None, *, name=None)
--

Joins the layers named in `inputs` along their channels or features.

`axis` picks another axis: the batch is 0 and cannot be joined, and -1 is the last.
"""

    _kind = "concat"
    _input_counts = (1, math.inf)

    def __init__(self, inputs, axis=None, *, name=None):
        check = self.begin(name)
        self.finish(name, inputs, dict(axis=None if axis is None else check_axis(check, axis)))

    def _arguments(self):
        return dict(axis=self.stored()["axis"] or None)

    def _explain(self, status):
        axis = self.stored()["axis"]
        if status == TIML_BAD_RANK:
            return explain_axis(self, axis)
        return f"cannot join {self._describe_inputs()} along axis {axis}; their other sizes must be equal"

    @property
    def concat_params(self):
        """The settings. A network resolves `axis` to a positive number."""
        return self.params(self._arguments())


cdef class Reshape(Layer):
    """Reshape(shape, *, name=None, inputs=None)
--

Gives a sample a new `shape` of one to three sizes, in C order. One size may be -1, for what is left.
"""

    _kind = "reshape"

    def __init__(self, shape, *, name=None, inputs=None):
        check = self.begin(name)
        shape = check.integers("shape", shape, (1, 2, 3), -1)
        if 0 in shape or shape.count(-1) > 1:
            raise ValueError(check.message("shape", "positive sizes with at most one -1", shape))
        self.finish(name, inputs, dict(shape=shape), dict(rank=len(shape), shape=three_sizes(shape)))

    def _explain(self, status):
        count = math.prod(to_sizes(self.c.input))
        return (
            f"cannot reshape the {count} values of {self._describe_inputs()} to {self.reshape_params.shape}; "
            "the shape is one sample's, without the batch"
        )

    @property
    def reshape_params(self):
        """The settings."""
        return self.params(self._arguments())


cdef class Transpose(Layer):
    """Transpose(axes, *, name=None, inputs=None)
--

Puts a sample's axes in a new order. The batch is 0 and stays first, as in `axes=(0, 2, 3, 1)`.
"""

    _kind = "transpose"

    def __init__(self, axes, *, name=None, inputs=None):
        check = self.begin(name)
        axes = check.integers("axes", axes, (2, 3, 4), 0)
        if axes[0] != 0 or sorted(axes) != list(range(len(axes))):
            expected = f"0, the batch, and then 1 to {len(axes) - 1} in any order"
            raise ValueError(check.message("axes", expected, axes))
        self.finish(name, inputs, dict(axes=axes), dict(rank=len(axes) - 1, axes=three_sizes(axes[1:])))

    def _explain(self, status):
        return (
            f"axes {self.transpose_params.axes} do not fit {self._describe_inputs()}; "
            f"expected {self.c.input.rank + 1} axes, with the batch"
        )

    @property
    def transpose_params(self):
        """The settings."""
        return self.params(self._arguments())
