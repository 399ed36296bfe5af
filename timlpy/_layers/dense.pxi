# Linear and LSTM: the layers that connect every input to every output.

cdef tuple LSTM_ACTIVATIONS = ("tanh", "sigmoid", "relu", "relu6")


cdef dict weight_and_bias(packing, bint bias):
    fan_in = math.prod(packing.shape[1:])
    specs = {"weight": WeightSpec(packing, fan_in)}
    if bias:
        specs["bias"] = WeightSpec(Packing.plain(packing.shape[0]), fan_in)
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
        return weight_and_bias(Packing.panels(self.fields["channel"], features), self.fields["bias"])

    @property
    def linear_params(self):
        """The settings."""
        return self.params()


cdef check_clip(check, str what, clip):
    return None if clip is None else check.real(what, clip, 0) or None


cdef class LSTM(Layer):
    """LSTM(channel, *, peephole=False, cifg=False, projection=None, cell_clip=None, projection_clip=None,
    activation="tanh", sequence=False, reverse=False, stateful=False, name=None, inputs=None)
--

Long short-term memory with `channel` cells. It gives its final output, or with `sequence` every step's.

`peephole` lets the gates see the cell. `cifg` couples the input gate to the forget gate: i = 1 - f.
`projection` maps the output to that many features, with a bias.
`cell_clip` and `projection_clip` limit the cell and the projected output; None or 0 is no limit.
`activation`, for the cell's input and output, is "tanh", "sigmoid", "relu" or "relu6".
`reverse` runs from the last step to the first; the outputs stay in input order.
`stateful` carries `state` from one `predict` to the next.
"""

    _kind = "lstm"

    def __init__(
        self, channel, *, peephole=False, cifg=False, projection=None, cell_clip=None, projection_clip=None,
        activation="tanh", sequence=False, reverse=False, stateful=False, name=None, inputs=None,
    ):
        check = self.begin(name)
        settings = dict(
            channel=check.integer("channel", channel),
            peephole=check.flag("peephole", peephole),
            cifg=check.flag("cifg", cifg),
            projection=None if projection is None else check.integer("projection", projection),
            cell_clip=check_clip(check, "cell_clip", cell_clip),
            projection_clip=check_clip(check, "projection_clip", projection_clip),
            activation=check.choice("activation", activation, LSTM_ACTIVATIONS),
            sequence=check.flag("sequence", sequence),
            reverse=check.flag("reverse", reverse),
            stateful=check.flag("stateful", stateful),
        )
        self.finish(name, inputs, settings)

    def _arguments(self):
        arguments = Layer._arguments(self)
        if arguments["projection"] is None:  # as in NNAPI, the clip belongs to the projection
            arguments["projection_clip"] = None
        return arguments

    def _explain(self, status):
        return f"expected a (steps, features) sequence, found {self._describe_inputs()}; Reshape it first"

    def _weight_specs(self):
        fields = self.stored()
        cells = fields["channel"]
        outputs = fields["projection"] or cells
        gates = 3 if fields["cifg"] else 4
        specs = {
            "weight_ih": WeightSpec(Packing.panels(gates * cells, self.c.input.channel), cells),
            "weight_hh": WeightSpec(Packing.panels(gates * cells, outputs), cells),
            "bias": WeightSpec(Packing.plain(gates * cells), cells),
        }
        if fields["peephole"]:
            specs["weight_peephole"] = WeightSpec(Packing.plain(gates - 1, cells), cells)
        if fields["projection"]:
            specs["weight_projection"] = WeightSpec(Packing.panels(outputs, cells), cells)
            specs["bias_projection"] = WeightSpec(Packing.plain(outputs))
        return specs

    def _new_state(self):
        if self.stored()["stateful"]:
            return RecurrentState(self.label(), self.max_batch_size, self.channel, self.stored()["channel"])

    @property
    def state(self):
        """Read-only copies of a stateful layer's (output, cell), with a row per sample; else None.

        They have no rows before the first `predict` and after a reset. Assign a pair, or None to reset.
        """
        self.connected("state")
        if self._state is None:
            return None
        with self._lock.excluding():  # a predict changes the state while it only reads the weights
            output, cell = self._state.read()
        return read_only(output), read_only(cell)

    @state.setter
    def state(self, pair):
        self.connected("state")
        if self._state is None:
            raise ValueError(f"{self.label()}: the layer carries no state; make it with stateful=True")
        with self._lock.excluding():
            if pair is None:
                self._state.reset()
            else:
                self._state.write(pair)

    @property
    def lstm_params(self):
        """The settings."""
        fields = dict(self.stored())
        for key in ("projection", "cell_clip", "projection_clip"):
            fields[key] = fields[key] or None
        return self.params(fields)
