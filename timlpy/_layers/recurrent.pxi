# LSTM and GRU, and what reads their state.

cdef tuple LSTM_ACTIVATIONS = ("tanh", "sigmoid", "relu", "relu6")


cdef str explain_recurrent(Layer layer, timl_status status):
    if status == TIML_BAD_RANK:
        return f"expected a (steps, features) sequence, found {layer._describe_inputs()}; Reshape it first"
    parts = " and ".join([f"its first {part}, a vector of {width}" for part, width in layer._state_parts().items()])
    return f"after the sequence it takes {parts}, but it reads {layer._describe_inputs()}"


cdef new_state(Layer layer):
    if layer.stored()["stateful"]:
        return RecurrentState(layer.label(), layer.max_batch_size, layer._state_parts())


cdef require_one_start(Layer layer):
    if layer.stored()["stateful"] and len(layer._given_inputs or ()) > 1:
        raise ValueError(f"{layer.label()}: a stateful layer starts from its own state, so it takes only one input")


cdef tuple read_state(Layer layer):
    layer.connected("state")
    if layer._state is None:
        return None
    with layer._lock.excluding():  # a predict changes the state while it only reads the weights
        return tuple([read_only(part) for part in layer._state.read()])


cdef write_state(Layer layer, parts):
    layer.connected("state")
    if layer._state is None:
        raise ValueError(f"{layer.label()}: the layer carries no state; make it with stateful=True")
    with layer._lock.excluding():
        if parts is None:
            layer._state.reset()
        else:
            layer._state.write(parts)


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
`stateful` carries `state` from one `predict` to the next. Otherwise a second input may give the first output,
and a third the first cell.
"""

    _kind = "lstm"
    _input_counts = (1, 3)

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

    def _adapt(self, source):
        require_one_start(self)

    def _explain(self, status):
        return explain_recurrent(self, status)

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

    def _state_parts(self):
        fields = self.stored()
        return {"output": fields["projection"] or fields["channel"], "cell": fields["channel"]}

    def _new_state(self):
        return new_state(self)

    @property
    def state(self):
        """Read-only copies of a stateful layer's (output, cell), with a row per sample; else None.

        They have no rows before the first `predict` and after a reset. Assign a pair, or None to reset.
        """
        return read_state(self)

    @state.setter
    def state(self, pair):
        write_state(self, pair)

    @property
    def lstm_params(self):
        """The settings."""
        fields = dict(self.stored())
        for key in ("projection", "cell_clip", "projection_clip"):
            fields[key] = fields[key] or None
        return self.params(fields)


cdef class GRU(Layer):
    """GRU(channel, *, sequence=False, reverse=False, stateful=False, reset_after=True, name=None, inputs=None)
--

A gated recurrent unit with `channel` outputs. It gives its final output, or with `sequence` every step's.

`reverse` runs from the last step to the first; the outputs stay in input order.
`stateful` carries `state` from one `predict` to the next. Otherwise a second input may give the first output.
`reset_after=False` applies the reset gate before the recurrent product, and not after it as PyTorch does.
"""

    _kind = "gru"
    _input_counts = (1, 2)

    def __init__(self, channel, *, sequence=False, reverse=False, stateful=False, reset_after=True, name=None, inputs=None):
        check = self.begin(name)
        self.finish(name, inputs, dict(
            channel=check.integer("channel", channel),
            sequence=check.flag("sequence", sequence),
            reverse=check.flag("reverse", reverse),
            stateful=check.flag("stateful", stateful),
            reset_after=check.flag("reset_after", reset_after),
        ))

    def _adapt(self, source):
        require_one_start(self)

    def _explain(self, status):
        return explain_recurrent(self, status)

    def _weight_specs(self):
        units = self.stored()["channel"]
        return {
            "weight_ih": WeightSpec(Packing.panels(3 * units, self.c.input.channel), units),
            "weight_hh": WeightSpec(Packing.panels(3 * units, units), units),
            "bias_ih": WeightSpec(Packing.plain(3 * units), units),
            "bias_hh": WeightSpec(Packing.plain(3 * units), units),
        }

    def _state_parts(self):
        return {"output": self.stored()["channel"]}

    def _new_state(self):
        return new_state(self)

    @property
    def state(self):
        """A read-only copy of a stateful layer's output, with a row per sample; else None.

        It has no rows before the first `predict` and after a reset. Assign an array, or None to reset.
        """
        parts = read_state(self)
        return parts and parts[0]

    @state.setter
    def state(self, output):
        write_state(self, None if output is None else (output,))

    @property
    def gru_params(self):
        """The settings."""
        return self.params()


cdef class FinalState(Layer):
    """FinalState(part="output", *, name=None, inputs=None)
--

The last "output" of the LSTM or GRU that it reads, or an LSTM's last "cell", as a vector.
"""

    _kind = "final_state"

    def __init__(self, part="output", *, name=None, inputs=None):
        self.finish(name, inputs, dict(part=self.begin(name).choice("part", part, ("output", "cell"))))

    def _adapt(self, source):
        part = self._arguments()["part"]
        if not isinstance(source, (LSTM, GRU)) or part not in source._state_parts():
            expected = "an LSTM" if part == "cell" else "an LSTM or a GRU"
            raise ValueError(f"{self.label()}: the final {part} is that of {expected}, which {source.name} is not")
        self.adapt({"channel": source._state_parts()[part]})

    @property
    def final_state_params(self):
        """The settings."""
        return self.params(self._arguments())
