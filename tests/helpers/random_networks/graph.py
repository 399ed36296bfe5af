"""Random graphs of a classifier's layers, with odd sizes and 1 to 70 channels."""

import math

import numpy as np

import timlpy as tl

from ..draws import normal
from ..layer_cases import ACTIVATIONS, CHANNEL_EDGES, LSTM_ACTIVATIONS, NORM_REGIONS

MOST_CHANNELS = 70
# Larger maps would nearly always have some value too near a kink to compare gradients.
MOST_VALUES = 9000
SMOOTH_ACTIVATIONS = ("sigmoid", "tanh", "silu")


def channels_of(shape):
    return shape[0] if len(shape) == 3 else shape[-1]


class Graph:
    """A growing list of layers. Each step appends to the `tip`."""

    def __init__(self, rng, random_draws, smooth):
        self.rng, self.random_draws, self.smooth = rng, random_draws, smooth
        self.layers, self.shapes, self.tip = [], {}, None

    def chance(self, probability):
        return self.rng.random() < probability

    def pick(self, *choices):
        return self.rng.choice(choices)

    def add(self, kind, *arguments, inputs=None, **options):
        name = f"{kind.__name__.lower()}{len(self.layers)}"
        if kind is not tl.Input:
            options["inputs"] = inputs or [self.tip]
        self.layers.append(kind(*arguments, name=name, **options))
        self.shapes[name] = tuple(tl.Network(self.layers)[name]._shape)
        self.tip = name
        return name

    @property
    def shape(self):
        return self.shapes[self.tip]

    @property
    def extent(self):
        """The sizes that a window slides along: (row, col), (steps,) or ()."""
        return self.shape[1:] if len(self.shape) == 3 else self.shape[:-1]

    def some_channels(self, least=1):
        channels = self.pick(*CHANNEL_EDGES, 70) if self.chance(0.4) else self.rng.randint(1, MOST_CHANNELS)
        return max(min(channels, MOST_VALUES // math.prod(self.extent)), least)

    def per_axis(self, values):
        return values[0] if len(set(values)) == 1 else tuple(values)

    def input(self):
        size = self.rng.randint
        image = (self.pick(1, 3, 3, size(2, 20)), size(5, 14), size(5, 14))
        sequence = (size(1, 12), size(1, MOST_CHANNELS))
        shape = self.pick(*[image] * 6, *[sequence] * 3, (size(1, MOST_CHANNELS),))
        values = np.random.default_rng(size(0, 2**32))
        channels = channels_of(shape)
        means = [None, 0.25, values.uniform(-0.5, 0.5, channels).tolist()]
        options = {"scale": self.pick(1.0, 0.5, values.uniform(0.5, 2, channels).tolist())}
        if len(shape) == 3:
            means.append(normal(values, *shape) / 2)
            if self.random_draws:
                options |= {"crop": self.pick(None, 4, (shape[1] - 1, 5)), "mirror": self.chance(0.5)}
        self.add(tl.Input, shape, mean=self.pick(*means), **options, **self.border(shape))

    def border(self, shape):
        return {}

    def nonlinear(self):
        function = self.pick(*SMOOTH_ACTIVATIONS if self.smooth else ("relu", "relu", *ACTIVATIONS))
        alpha = self.pick(None, 0.3) if function in ("leaky_relu", "elu") else None
        self.add(tl.Nonlinear, function, alpha=alpha)

    def batch_norm(self):
        self.add(tl.BatchNorm, eps=self.pick(1e-5, 1e-3), momentum=self.pick(0.1, 0.4))

    def scale(self):
        self.add(tl.Scale, bias=self.chance(0.6))

    def dropout(self):
        self.add(tl.Dropout, self.pick(0.1, 0.5) if self.random_draws else 0.0)

    def softmax(self):
        self.add(tl.Softmax)

    def norm(self):
        options = {"alpha": self.pick(0.2, 1.0), "beta": self.pick(0.5, 0.75, 0.9), "k": self.pick(1.0, 2.0)}
        region, scaled = self.pick(*NORM_REGIONS), self.chance(0.5)
        self.add(tl.Norm, self.pick(1, 3, 5, 9), region=region, scaled=scaled, **options)

    def finish(self):
        """What usually follows a product, and may be fused into it."""
        for step, probability in (self.batch_norm, 0.3), (self.scale, 0.1), (self.nonlinear, 0.6):
            if self.chance(probability):
                step()

    def linear(self, channels=None):
        self.add(tl.Linear, channels or self.some_channels(), bias=self.chance(0.7))
        self.finish()

    def _conv(self, outputs, kernel, **options):
        self.add(tl.Conv, outputs, kernel, bias=self.chance(0.7), **options)
        self.finish()

    def conv(self):
        inputs, outputs = channels_of(self.shape), self.some_channels()
        divisors = [n for n in range(2, inputs) if inputs % n == 0] or [1]
        groups = self.pick(1, 1, inputs, self.pick(*divisors))
        outputs = groups * (self.pick(1, 1, 2, 3) if 1 < groups == inputs < 24 else max(outputs // groups, 1))
        kernel, stride, dilation = (
            [self.pick(*choices) for _ in self.extent]
            for choices in ((1, 2, 3, 3, 4, 5), (1, 1, 2, 3), (1, 1, 1, 2))
        )
        missing = max(d * (k - 1) + 1 - n for k, d, n in zip(kernel, dilation, self.extent, strict=True))
        least = max((missing + 1) // 2, 0)
        paddings = ["same", least, least + 1]
        if len(self.extent) == 2:
            paddings += [tuple(least + self.pick(0, 1, 2) for _ in range(count)) for count in (2, 4)]
        options = {"stride": self.per_axis(stride), "dilation": self.per_axis(dilation), "groups": groups}
        self._conv(outputs, self.per_axis(kernel), padding=self.pick(*paddings), **options)

    def same_size(self, channels):
        if not self.extent:
            return self.linear(channels)
        kernel = self.pick(1, 3, 3, 5)
        depthwise = channels == channels_of(self.shape) and self.chance(0.3)
        self._conv(channels, kernel, padding=kernel // 2, groups=channels if depthwise else 1)

    def wide_convs(self):
        """Shapes that suit Winograd's algorithm."""
        for _ in range(2):
            self._conv(self.some_channels(least=16), self.pick(3, 3, 5), padding="same")

    def pooling(self):
        method = "mean" if self.smooth else self.pick("max", "mean")
        if self.chance(0.15):
            return self.add(tl.Pooling, "global", method=method)
        kernel = [min(self.pick(2, 3, 3, 4), n) for n in self.extent]
        half = min(kernel) // 2
        options = self.pick({}, {"padding": half}, {"padding": half, "ceil": True}, {"ceil": True})
        if self.chance(0.2):
            options = {"padding": self.pick("same", (half, 0, 0, half)) if len(kernel) == 2 else "same"}
        options |= {"stride": self.pick(None, 1, 2, 2), "count_padding": self.chance(0.5)}
        self.add(tl.Pooling, self.per_axis(kernel), method=method, **options)

    def lstm(self, sequence=None, reverse=None):
        options = self.lstm_options(sequence, reverse)
        return self.add(tl.LSTM, self.some_channels(), **options)

    def lstm_options(self, sequence, reverse):
        options = {}
        if self.chance(0.75):
            options = {"peephole": self.chance(0.5), "cifg": self.chance(0.5)}
            options["projection"] = self.pick(None, self.some_channels())
        if options and not self.smooth:
            options["cell_clip"] = self.pick(None, 0.5)
            options["projection_clip"] = options["projection"] and self.pick(None, 0.5)
            options["activation"] = self.pick(*LSTM_ACTIVATIONS)
        return options | self.direction(sequence, reverse)

    def direction(self, sequence, reverse):
        options = {"sequence": self.chance(0.6) if sequence is None else sequence}
        options["reverse"] = self.chance(0.3) if reverse is None else reverse
        options["stateful"] = not options["reverse"] and self.chance(0.25)
        return options

    def both_ways(self):
        start, sequence = self.tip, self.chance(0.5)
        onward = self.lstm(sequence, reverse=False)
        self.tip = start
        self.add(tl.Concat, inputs=[onward, self.lstm(sequence, reverse=True)])

    def join(self, kind, names, **options):
        self.add(kind, inputs=self.rng.sample(names, len(names)), **options)
        if self.chance(0.4):
            self.nonlinear()

    def residual(self):
        start, channels = self.tip, channels_of(self.shape)
        if self.chance(0.4):
            self.same_size(self.some_channels())
        self.same_size(channels)
        self.join(self.pick(tl.Add, tl.Add, tl.Multiply), [start, self.tip])

    def skip(self):
        """Join the tip with any earlier maps of its shape."""
        self.pick(self.nonlinear, self.scale, self.batch_norm, self.dropout)()
        alike = [name for name, shape in self.shapes.items() if shape == self.shape]
        self.join(self.pick(tl.Add, tl.Multiply), [self.tip, *self.rng.choices(alike, k=self.pick(1, 2))])

    def gate(self):
        start = self.tip
        self.add(tl.Pooling, "global", method="mean")
        self._conv(channels_of(self.shape), 1)
        self.join(self.pick(tl.Multiply, tl.Add), [start, self.tip])

    def branches(self):
        start, ends = self.tip, [self.tip] * self.chance(0.4)
        for _ in range(self.pick(2, 3) - len(ends)):
            self.tip = start
            self.same_size(self.pick(8, 16, self.rng.randint(1, 23)))
            ends.append(self.tip)
        self.join(tl.Concat, ends)

    def doubled(self):
        start = self.tip
        self.pick(self.nonlinear, self.scale)()
        self.join(tl.Concat, [start, self.tip], axis=self.rng.randint(1, len(self.shape)))

    def reshape(self):
        left, shape = math.prod(self.shape), []
        for _ in range(self.pick(0, 1, 2, 2)):
            shape.append(self.pick(*(n for n in range(1, 13) if left % n == 0)))
            left //= shape[-1]
        # What is left goes to the channels, so that no sequence gets thousands of steps.
        shape.insert(0 if len(shape) == 2 else len(shape), self.pick(left, -1))
        self.add(tl.Reshape, tuple(shape))

    def transpose(self):
        rank = len(self.shape)
        self.add(tl.Transpose, (0, *self.rng.sample(range(1, rank + 1), rank)))

    def grow(self):
        if math.prod(self.shape) > MOST_VALUES or channels_of(self.shape) > MOST_CHANNELS:
            return self.pick(self.linear, self.conv)() if self.extent else self.linear()
        self.pick(*self.steps())()

    def steps(self):
        steps = [self.nonlinear, self.batch_norm, self.scale, self.dropout, self.softmax, self.linear]
        steps += [self.residual, self.skip, self.branches, self.doubled, self.reshape]
        if self.extent:
            steps += [self.conv, self.pooling] * 4 + [self.transpose]
        if len(self.extent) == 1:
            steps += [self.lstm] * 12 + [self.both_ways] * 2
        if len(self.extent) == 2:
            steps += [self.norm] * 4 + [self.gate] * 2 + [self.conv] * 2
            steps += [self.wide_convs] * 4 * (min(self.extent) >= 7)
        if self.random_draws:
            steps += [self.dropout] * 4
        return steps

    def head(self):
        """End the network for some loss. Gives that loss, and the options that choose it."""
        loss = self.pick("cross_entropy", "cross_entropy", "binary_cross_entropy", "mse")
        classes = self.rng.randint(2, 20)
        if len(self.extent) == 2 and self.chance(0.3):
            self.add(tl.Conv, classes, 1)
            if loss != "mse":
                self.add(tl.Pooling, "global", method="mean")
        else:
            self.add(tl.Linear, classes if loss == "cross_entropy" else self.pick(1, classes))
        named = self.chance(0.4)
        options = {"loss": loss} if named else {}
        squash = not named or self.chance(0.4)
        if loss == "cross_entropy" and self.chance(0.4):
            options["class_weight"] = [self.rng.uniform(0.2, 3) for _ in range(classes)]
        if loss == "binary_cross_entropy" and squash:
            self.add(tl.Nonlinear, "sigmoid")
        elif (loss == "cross_entropy" and squash) or (loss == "mse" and named and squash):
            self.softmax()
        return loss, options

    def optimizer(self):
        name = self.pick("SGD", "SGD", "Adam", "AdamW")
        lr = 0.03 if name == "SGD" else 0.005
        settings = {"lr": self.pick(lr, lr, lambda step: lr / (1 + step))}
        if self.chance(0.5):
            settings["weight_decay"] = 0.1
        if name == "SGD":
            return name, settings | self.pick({}, {"momentum": 0.9}, {"momentum": 0.8, "nesterov": True})
        # With its usual eps, Adam turns a gradient that is only rounding noise into a full step.
        return name, settings | {"eps": 1e-2} | self.pick({}, {"betas": (0.7, 0.9)})
