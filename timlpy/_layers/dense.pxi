# Linear: every input connects to every output.

cdef dict weight_and_bias(packing, biases):
    fan_in = math.prod(packing.shape[1:])
    specs = {"weight": WeightSpec(packing, fan_in)}
    if biases:
        specs["bias"] = WeightSpec(Packing.plain(biases), fan_in)
    return specs


cdef class Linear(Layer):
    """Linear(channel, *, bias=True, name=None, inputs=None)
--

A fully connected layer with `channel` outputs and a weight of shape (channel, inputs).

It flattens an image in (channel, row, col) order, and applies to each step of a sequence.
"""

    _kind = "linear"

    def __init__(self, channel, *, bias=True, name=None, inputs=None):
        check = self.begin(name)
        settings = dict(channel=check.integer("channel", channel), bias=check.flag("bias", bias))
        self.finish(name, inputs, settings)

    def _weight_specs(self):
        sizes = to_sizes(self.described().input)
        features = sizes[1] if len(sizes) == TIML_RANK_SEQUENCE else math.prod(sizes)
        channel = self.fields["channel"]
        return weight_and_bias(Packing.linear(channel, features), channel * self.fields["bias"])

    @property
    def linear_params(self):
        """The settings."""
        return self.params()
