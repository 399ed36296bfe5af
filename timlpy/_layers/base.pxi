# What every layer has: a name, inputs, the struct's sizes, and weights.

cdef dict SAMPLE_WORDS = {
    TIML_RANK_VECTOR: "a vector of {}",
    TIML_RANK_SEQUENCE: "a {} sequence",
    TIML_RANK_IMAGE: "a {} image",
}


cdef read_only(array):
    array.flags.writeable = False
    return array


cdef class Layer:
    """The base of all layers.

    A layer alone is a description. A `Network` makes live copies, which also have sizes and weights.
    Pickling or copying a live layer gives a description again, with its weights.
    """

    cdef timl_layer c
    cdef dict settings  # the checked constructor arguments; None until __init__ has succeeded
    cdef dict fields  # the params struct, as last stored or connected
    cdef str given_name
    cdef list sources  # (name, shape) of each input; None outside a network
    cdef readonly tuple _given_inputs  # None for "the one before"
    cdef readonly dict _parameters
    cdef readonly dict _waiting  # values assigned outside a network
    cdef readonly object _lock
    cdef readonly object _state
    cdef public object _origins  # of an imported layer's weights
    cdef readonly object _quantized  # an integers.Quantized, or None for a float layer
    cdef public object _widened  # why `quantize` left it float, where it could have been int8
    cdef double rate  # lr_scale
    cdef object __weakref__

    _input_counts = (1, 1)  # the fewest and the most

    def __cinit__(self):
        self.c.trainable = True
        self.rate = 1
        self._parameters = {}
        self._waiting = {}

    def __init__(self):
        raise TypeError("Layer is only a base class; use Input, Conv, Linear or another of its kinds")

    # Construction

    cdef begin(self, name):
        """Starts __init__, and returns the checker for its arguments."""
        if self.settings is not None:
            raise TypeError(f"{self.label()}: a layer's settings cannot change; make a new layer")
        check = Checker(type(self).__name__)
        return check if name is None else Checker(check.name("name", name))

    cdef finish(self, name, inputs, dict settings, dict fields=None):
        """Ends __init__. The params struct takes `fields`, or else the settings of the same names."""
        check = self.begin(name)
        self._given_inputs = self.check_inputs(check, inputs)
        self.given_name = None if name is None else check.owner
        self.store(settings if fields is None else fields)
        self.settings = settings

    cdef store(self, dict fields):
        kind = self.builtin_class()._kind
        cdef bytes packed = structs.pack(kind, fields)
        memcpy(&self.c.params, <const char *>packed, len(packed))
        self.c.kind = structs.KINDS[kind]
        self.fields = structs.unpack(kind, packed)

    cdef adapt(self, dict changes):
        self.require_detached("its params")
        self.store({**self.fields, **changes})

    cdef dict stored(self):
        """The params struct. A network has resolved what depends on the input."""
        self.described()
        return self.fields

    cdef tuple check_inputs(self, check, inputs):
        fewest, most = self._input_counts
        if inputs is None and fewest <= 1 and most < math.inf:
            return None
        names = () if inputs is None else check.names("inputs", inputs)
        if not fewest <= len(names) <= most:
            expected = {0: "empty", 1: "one name", 2: "one or two names", 3: "one to three names"}.get(most, f"a list of {fewest} or more names")
            raise ValueError(check.message("inputs", expected, inputs))
        return names

    cdef str label(self):
        return self.given_name or type(self).__name__

    cdef timl_layer *described(self) except NULL:
        if self.settings is None:
            raise TypeError(f"{self.label()}: the layer has no settings, because its __init__ has not run")
        return &self.c

    cdef timl_layer *connected(self, str field) except NULL:
        self.described()
        if self.sources is None:
            raise ValueError(
                f"{self.label()}: {field} is known only in a network; a Network copies its layers, "
                "so read it from net.layers or net[name]"
            )
        return &self.c

    cdef require_detached(self, str field):
        self.described()
        if self.sources is not None:
            raise AttributeError(f"{self.label()}: {field} cannot change in a network")

    cdef type builtin_class(self):
        """The layer's class, or the one of ours that a user's class extends."""
        return [cls for cls in type(self).__mro__ if cls.__module__ == __name__][0]

    cdef params(self, dict fields=None):
        whole = self.stored()
        return _Params(f"{self._kind}_params", dict(whole) if fields is None else fields)

    def _arguments(self):
        """The constructor's arguments, but for name and inputs, with defaults resolved."""
        self.described()
        return dict(self.settings)

    def _detached_copy(self):
        """A copy that is outside any network, without weights."""
        self.described()
        cdef Layer copy = self.builtin_class().__new__(type(self))
        copy.__setstate__(self.description({}))
        return copy

    cdef tuple description(self, dict weights):
        extras = getattr(self, "__dict__", None)  # a subclass's attributes
        numbers = self._quantized and self._quantized.described()
        first = self.settings, self.given_name, self._given_inputs, self.c.trainable, extras, weights
        return (*first, self._origins, numbers, self.rate, self._widened)

    def __reduce__(self):
        self.described()
        weights = dict(self._waiting)
        if self._parameters:
            with self._lock.reading():
                weights = {key: parameter.read() for key, parameter in self._parameters.items()}
        return copyreg.__newobj__, (type(self),), self.description(weights)

    def __setstate__(self, state):
        # Release 0.1 had only the first six.
        settings, name, inputs, trainable, extras, weights, self._origins, numbers = (*state, None, None)[:8]
        self.builtin_class().__init__(self, **settings, name=name, inputs=inputs)
        self.c.trainable = trainable
        self.lr_scale = state[8] if len(state) > 8 else 1
        self._widened = state[9] if len(state) > 9 else None
        self._quantize(numbers)
        if extras:
            self.__dict__.update(extras)
        for key, values in weights.items():
            self._assign(key, values)

    def __repr__(self):
        import inspect

        if self.settings is None:
            return f"<{type(self).__name__} without settings>"
        given = {**self.settings, "inputs": list(self._given_inputs or ()) or None, "name": self.given_name}
        parts = []
        for index, (key, slot) in enumerate(inspect.signature(self.builtin_class()).parameters.items()):
            if not same_setting(given[key], slot.default):
                is_leading = index == 0 and slot.kind != slot.KEYWORD_ONLY and key != "inputs"
                parts.append(("" if is_leading else f"{key}=") + format_setting(given[key]))
        return f"{type(self).__name__}({', '.join(parts)})"

    def _quantize(self, numbers):
        """Makes a detached layer int8, and so frozen, by `Quantized.described`; or with None, float."""
        self.require_detached("quantization")
        self._quantized = None if numbers is None else integers.Quantized.checked(self.label(), **numbers)
        self.c.trainable = self.c.trainable and numbers is None

    # Joining a network

    def _connect(self, str name not None, list sources not None, max_batch_size, element_size, shared, lock):
        """Makes a detached layer live, reading from the live layers `sources`."""
        self.require_detached("its place")
        self.given_name = name
        self.c.max_batch_size = max_batch_size
        self.c.element_size = 1 if self._quantized else element_size
        self.c.shared = shared
        found = [(source.name, source._shape) for source in sources]
        if found:
            self._adapt(sources[0])

        cdef timl_status status
        cdef timl_shape *shapes = <timl_shape *>PyMem_Malloc(len(found) * sizeof(timl_shape))
        if shapes == NULL:
            raise MemoryError()
        try:
            for index, (_, sizes) in enumerate(found):
                shapes[<size_t>index] = to_shape(sizes)
            status = timl_layer_connect(&self.c, shapes, len(found))
        finally:
            PyMem_Free(shapes)
        self.sources = found
        self.fields = structs.unpack(self.builtin_class()._kind, (<char *>&self.c.params)[:sizeof(timl_params)])
        if status != TIML_OK:
            problem = self.explain_size() if status == TIML_TOO_LARGE else self._explain(status)
            self.sources = None
            raise ValueError(f"{name}: {problem}")
        self._lock = lock
        self._state = self._new_state()

    def _adapt(self, source):
        """Fits the params to the first layer that this one is about to read."""

    def _new_state(self):
        """What the layer carries from one call to the next."""

    def _explain(self, status):
        """Why the C calculator refused the layer."""
        return f"its settings do not fit its input, {self._describe_inputs()}"

    cdef str explain_size(self):
        reading = f"reading {self._describe_inputs()}" if self.sources else "with this shape"
        return (
            f"the layer is too large {reading} at a batch of {self.c.max_batch_size}; each dimension of its "
            f"maps and weights must be at most {MAX_DIMENSION:,}, and its bytes below 2**63"
        )

    def _describe_inputs(self):
        """The inputs in words, as in "a 3x8x8 image (from input1)"."""
        self.connected("the input")
        words = [
            f"{SAMPLE_WORDS[len(sizes)].format(format_shape(sizes))} (from {name})"
            for name, sizes in self.sources[:8]
        ]
        return " and ".join(words + ["more"] * (len(self.sources) > 8))

    @property
    def _is_live(self):
        return self.sources is not None

    @property
    def _shared(self):
        """Whether its weights count in another network's figures."""
        return self.c.shared

    # Fields

    @property
    def name(self):
        """The layer's name. A network names those that have none."""
        return self.given_name

    @name.setter
    def name(self, name):
        self.require_detached("name")
        self.given_name = None if name is None else Checker(self.label()).name("name", name)

    @property
    def inputs(self):
        """The names of the layers that it reads. Outside a network, None stands for the one before."""
        return self._given_inputs if self.sources is None else tuple([name for name, _ in self.sources])

    @inputs.setter
    def inputs(self, inputs):
        self.require_detached("inputs")
        self._given_inputs = self.check_inputs(Checker(self.label()), inputs)

    @property
    def lr_scale(self):
        """A factor on the learning rate of this layer's weights."""
        return self.rate

    @lr_scale.setter
    def lr_scale(self, factor):
        self.rate = Checker(self.label()).real("lr_scale", factor, 0)

    @property
    def trainable(self):
        """Whether training changes the layer. A frozen one has no gradients or optimiser state."""
        return self.c.trainable

    @trainable.setter
    def trainable(self, trainable):
        trainable = Checker(self.label()).flag("trainable", trainable)
        if trainable and self._quantized:
            raise ValueError(f"{self.label()}: an int8 layer cannot train; train the float network, and quantize that")
        self.c.trainable = trainable
        if self.sources is not None:
            timl_layer_estimate(&self.c)

    @property
    def quantization(self):
        """The (scale, zero_point) of an int8 layer's output, where q stands for scale * (q - zero_point); else None."""
        return self._quantized and self._quantized.output

    @property
    def precision(self):
        """How its weights and its map are stored, as in ("int8", "int8"). The first is None without weights."""
        element_size = self.connected("precision").element_size
        stored = "int8" if self._quantized else "float16" if element_size == 2 else "float32"
        if not self._parameters:
            return None, stored
        return stored if self._quantized else next(iter(self._parameters.values())).element.name, stored

    @property
    def _shape(self):
        return to_sizes(self.connected("the shape").output)

    @property
    def row(self):
        """The output's rows: a sequence's steps, and 1 for a vector."""
        return self.connected("row").output.row

    @property
    def col(self):
        """The output's columns: 1 for a sequence or a vector."""
        return self.connected("col").output.col

    @property
    def channel(self):
        """The output's channels, or features."""
        return self.connected("channel").output.channel

    @property
    def max_batch_size(self):
        """The network's largest training batch."""
        return self.connected("max_batch_size").max_batch_size

    @property
    def forward_memory(self):
        """The TI-style estimate, in bytes, for the output of a whole batch."""
        return self.connected("forward_memory").forward_memory

    @property
    def backward_memory(self):
        """The TI-style estimate, in bytes, for the gradients of the output and of the trainable values."""
        return self.connected("backward_memory").backward_memory

    @property
    def params_memory(self):
        """The TI-style estimate, in bytes, for the stored values; 0 where another network owns them."""
        return self.connected("params_memory").params_memory

    # Weights

    def _weight_specs(self):
        """A WeightSpec for each state_dict suffix. Outside a network only the keys have meaning."""
        return {}

    def _stored_specs(self):
        """The same, as an int8 layer has them."""
        return integers.integer_specs(self, self._weight_specs()) if self._quantized else self._weight_specs()

    cdef str lacks(self, key):
        keys = ", ".join(self._stored_specs())
        return f"{self.label()}: the layer has no {describe(key)}; it stores {keys or 'nothing'}"

    def _assign(self, key, values):
        """Sets a parameter. Outside a network the array waits, uncopied, for a network to check and copy it."""
        self.described()
        if key not in self._stored_specs():
            raise ValueError(self.lacks(key))
        array = Checker(self.label()).array(key, values)
        if self.sources is None:
            self._waiting[key] = array
        elif self._quantized:
            raise ValueError(f"{self.label()}: an int8 layer's weights cannot change; change the float network's, and quantize that")
        else:
            with self._lock.writing():
                self._parameters[key].write(array)

    cdef get_weights(self, str key):
        self.described()
        if key in self._waiting and not self._quantized:
            return read_only(self._waiting[key].astype(np.float32))
        if key not in self._stored_specs():
            if key in self.settings or key in self._weight_specs():  # bias=False, or a folded layer
                return None
            raise AttributeError(self.lacks(key))
        self.connected(key)
        with self._lock.reading():
            return read_only(integers.real_values(self, key))

    cdef set_weights(self, str key, values):
        self._assign(key, values)
        if self.sources is None:  # the caller may go on to change its array
            self._waiting[key] = self._waiting[key].copy()

    @property
    def weight(self):
        """A read-only float32 copy of the weights, in PyTorch's shape. Assign an array to change them."""
        return self.get_weights("weight")

    @weight.setter
    def weight(self, values):
        self.set_weights("weight", values)

    @property
    def bias(self):
        """A read-only float32 copy of the bias, or None with `bias=False`. Assign an array to change it."""
        return self.get_weights("bias")

    @bias.setter
    def bias(self, values):
        self.set_weights("bias", values)
