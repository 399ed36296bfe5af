# The layers that keep their input's shape. On a sequence or a vector, the features are the channels.

cdef dict DEFAULT_ALPHAS = {"leaky_relu": 0.01, "prelu": 0.25, "elu": 1.0, "power": None}


cdef per_channel(Layer layer, value, learned=True):
    return WeightSpec(Packing.plain(layer.described().input.channel), value=value, learned=learned)


cdef class Nonlinear(Layer):
    """Nonlinear(function, *, alpha=None, name=None, inputs=None)
--

An activation function, applied to each value.

`function` is "relu", "relu6", "leaky_relu", "prelu", "elu", "sigmoid", "tanh", "silu", "hard_sigmoid",
"hard_swish", "gelu", "gelu_tanh", "mish", "softplus", "exp", "log", "sqrt", "abs", "reciprocal" or "power".
`alpha` is the slope below zero of leaky_relu (0.01), the first value of prelu's learned slopes, one a
channel (0.25), the scale of elu (1.0), or the exponent of power, which has no default.
"""

    _kind = "nonlinear"

    def __init__(self, function, *, alpha=None, name=None, inputs=None):
        check = self.begin(name)
        function = check.choice("function", function, ENUMS["function"])
        if alpha is not None:
            alpha = check.real("alpha", alpha)
            if function not in DEFAULT_ALPHAS:
                expected = f"None for {function} (only {', '.join(DEFAULT_ALPHAS)} have one)"
                raise ValueError(check.message("alpha", expected, alpha))
        elif function == "power":
            raise ValueError(check.message("alpha", "the exponent, as in Nonlinear('power', alpha=2)", alpha))
        fields = dict(function=function, alpha=DEFAULT_ALPHAS.get(function) if alpha is None else alpha)
        self.finish(name, inputs, dict(function=function, alpha=alpha), fields)

    def _arguments(self):
        fields = self.stored()
        return {**fields, "alpha": fields["alpha"] if fields["function"] in DEFAULT_ALPHAS else None}

    def _weight_specs(self):
        fields = self.stored()
        return {"weight": per_channel(self, fields["alpha"])} if fields["function"] == "prelu" else {}

    @property
    def nonlinear_params(self):
        """The settings, with the default `alpha` filled in."""
        return self.params(self._arguments())


cdef class Norm(Layer):
    """Norm(size=5, *, alpha=1e-4, beta=0.75, k=1.0, region="cross_map", scaled=True, name=None,
    inputs=None)
--

Local response normalisation: x / (k + alpha / n * (the window's sum of squares)) ** beta.

`size` is the whole, odd window. It runs across channels ("cross_map"), along an image's row
("in_map_1d"), or over a square ("in_map_2d"). With `scaled`, n is the window's count of values; else 1.
"""

    _kind = "norm"

    def __init__(
        self, size=5, *, alpha=1e-4, beta=0.75, k=1.0, region="cross_map", scaled=True, name=None, inputs=None
    ):
        check = self.begin(name)
        settings = dict(
            size=check.integer("size", size),
            alpha=check.real("alpha", alpha, 0),
            beta=check.real("beta", beta),
            k=check.real("k", k, 0),
            region=check.choice("region", region, ENUMS["region"]),
            scaled=check.flag("scaled", scaled),
        )
        if settings["size"] % 2 == 0:
            raise ValueError(
                check.message("size", "odd", size)
                + ": frameworks centre an even window differently. For a radius, use Norm.from_radius"
            )
        self.finish(name, inputs, settings)

    @classmethod
    def from_radius(cls, radius, *, alpha, beta, k, name=None, inputs=None):
        """TensorFlow's and NNAPI's form: a window of `2 * radius + 1` channels, with `alpha` not scaled."""
        radius = Checker(cls.__name__).integer("radius", radius, 0, MAX_DIMENSION // 2)
        return cls(2 * radius + 1, alpha=alpha, beta=beta, k=k, scaled=False, name=name, inputs=inputs)

    def _explain(self, status):
        return f"region={self.norm_params.region!r} needs an image, found {self._describe_inputs()}"

    @property
    def norm_params(self):
        """The settings."""
        return self.params()


cdef class Dropout(Layer):
    """Dropout(probability=0.5, *, name=None, inputs=None)
--

In training, zeroes each value with this `probability`, and divides the rest by 1 - probability.
"""

    _kind = "dropout"

    def __init__(self, probability=0.5, *, name=None, inputs=None):
        settings = dict(probability=self.begin(name).real("probability", probability, 0, 1))
        self.finish(name, inputs, settings)

    @property
    def dropout_params(self):
        """The settings."""
        return self.params()


cdef class Softmax(Layer):
    """Softmax(*, log=False, name=None, inputs=None)
--

Turns scores into probabilities, over the channels of each pixel or the features of each step.

With `log`, it gives their logarithms.
"""

    _kind = "softmax"

    def __init__(self, *, log=False, name=None, inputs=None):
        self.finish(name, inputs, dict(log=self.begin(name).flag("log", log)))

    @property
    def softmax_params(self):
        """The settings."""
        return self.params()


cdef class BatchNorm(Layer):
    """BatchNorm(*, eps=1e-5, momentum=0.1, name=None, inputs=None)
--

Normalises each channel, then applies a learned weight and bias.

Training uses the batch's mean and variance, and moves the running ones toward them by `momentum`.
Inference, and a frozen layer, use the running ones. `eps` is added to the variance.
"""

    _kind = "batch_norm"

    def __init__(self, *, eps=1e-5, momentum=0.1, name=None, inputs=None):
        check = self.begin(name)
        settings = dict(eps=check.real("eps", eps, 0), momentum=check.real("momentum", momentum, 0, 1))
        self.finish(name, inputs, settings)

    def _weight_specs(self):
        return {
            "weight": per_channel(self, 1.0),
            "bias": per_channel(self, 0.0),
            "running_mean": per_channel(self, 0.0, learned=False),
            "running_var": per_channel(self, 1.0, learned=False),
        }

    @property
    def batch_norm_params(self):
        """The settings."""
        return self.params()


cdef class Scale(Layer):
    """Scale(*, bias=True, name=None, inputs=None)
--

A trainable factor (`weight`, at first 1) and shift (`bias`, at first 0) for each channel.
"""

    _kind = "scale"

    def __init__(self, *, bias=True, name=None, inputs=None):
        settings = dict(bias=self.begin(name).flag("bias", bias))
        self.finish(name, inputs, settings)

    def _weight_specs(self):
        specs = {"weight": per_channel(self, 1.0)}
        if self.fields["bias"]:
            specs["bias"] = per_channel(self, 0.0)
        return specs

    @property
    def scale_params(self):
        """The settings."""
        return self.params()


cdef class LayerNorm(Layer):
    """LayerNorm(*, eps=1e-5, name=None, inputs=None)
--

Normalises the channels of each pixel, or the features of each step, then applies a learned weight and bias.
"""

    _kind = "layer_norm"

    def __init__(self, *, eps=1e-5, name=None, inputs=None):
        self.finish(name, inputs, dict(eps=self.begin(name).real("eps", eps, 0)))

    def _weight_specs(self):
        return {"weight": per_channel(self, 1.0), "bias": per_channel(self, 0.0)}

    @property
    def layer_norm_params(self):
        """The settings."""
        return self.params()


cdef class GroupNorm(Layer):
    """GroupNorm(groups, *, eps=1e-5, name=None, inputs=None)
--

Normalises each of `groups` of channels over a whole sample, then applies a learned weight and bias a channel.

With a group for each channel, this is instance normalisation.
"""

    _kind = "group_norm"

    def __init__(self, groups, *, eps=1e-5, name=None, inputs=None):
        check = self.begin(name)
        self.finish(name, inputs, dict(groups=check.integer("groups", groups), eps=check.real("eps", eps, 0)))

    def _explain(self, status):
        return explain_groups(self)

    def _weight_specs(self):
        return {"weight": per_channel(self, 1.0), "bias": per_channel(self, 0.0)}

    @property
    def group_norm_params(self):
        """The settings."""
        return self.params()


cdef check_bound(check, str what, value, double none):
    if value is None or (isinstance(value, (float, np.floating)) and value == none):
        return None
    return check.real(what, value)


cdef class Clip(Layer):
    """Clip(low=None, high=None, *, name=None, inputs=None)
--

Keeps each value from `low` to `high`. None is no limit.
"""

    _kind = "clip"

    def __init__(self, low=None, high=None, *, name=None, inputs=None):
        check = self.begin(name)
        low, high = check_bound(check, "low", low, -math.inf), check_bound(check, "high", high, math.inf)
        fields = dict(low=-math.inf if low is None else low, high=math.inf if high is None else high)
        if fields["low"] > fields["high"]:
            raise ValueError(check.message("high", f"at least low, {low:g}", high))
        self.finish(name, inputs, dict(low=low, high=high), fields)

    @property
    def clip_params(self):
        """The settings."""
        return self.params(self._arguments())
