"""Random graphs that also have the layers of detectors, segmenters and voice models."""

import math

import timlpy as tl

from ..layer_cases.table import COORDINATES, FURTHER_ACTIVATIONS, PAD_MODES, POSITIVE_FUNCTIONS, ROUNDINGS
from .graph import MOST_VALUES, Graph, channels_of


class DeployedGraph(Graph):
    """With `several_inputs`, further Input layers give first states and the operands of joins."""

    several_inputs = has_rnns = False

    @property
    def axes(self):
        return range(1, len(self.shape) + 1)

    def any_axis(self):
        axis = self.pick(*self.axes)
        return self.pick(axis, axis - len(self.shape) - 1), self.shape[axis - 1]

    def divisor(self):
        channels = channels_of(self.shape)
        return self.pick(*(n for n in range(1, channels + 1) if channels % n == 0))

    def border(self, shape):
        return {"padding": self.pick(0, 0, 1, (2, 0), (0, 1, 2, 1))} if len(shape) == 3 else {}

    def nonlinear(self):
        if self.chance(0.5):
            return super().nonlinear()
        self.pick(self.function, self.function if self.smooth else self.clip)()

    def function(self):
        function = self.pick(*FURTHER_ACTIVATIONS[: -1 if self.smooth else None], *POSITIVE_FUNCTIONS)
        alpha = self.pick(2, 3, 1.5, -0.5) if function == "power" else None
        if function in ("exp", *POSITIVE_FUNCTIONS):  # kept far from overflow, whatever the batch
            self.add(tl.Nonlinear, "tanh")
        if function in POSITIVE_FUNCTIONS and alpha not in (2, 3):
            self.add(tl.Nonlinear, "exp")
        self.add(tl.Nonlinear, function, alpha=alpha)

    def clip(self):
        self.add(tl.Clip, *self.pick((-1, 0.8), (0.1, 2), (-2, -0.1), (None, 0.6), (-0.4, None)))

    def softmax(self):
        self.add(tl.Softmax, log=self.chance(0.5))

    def layer_norm(self):
        self.add(tl.LayerNorm, eps=self.pick(1e-5, 1e-2))

    def group_norm(self):
        self.add(tl.GroupNorm, self.divisor(), eps=self.pick(1e-5, 1e-2))

    def conv_transpose(self):
        kernel, stride, dilation = (
            [self.pick(*choices) for _ in self.extent] for choices in ((1, 2, 3, 4), (1, 2, 2, 3), (1, 1, 2))
        )
        extra = [self.rng.randrange(max(pair)) for pair in zip(stride, dilation, strict=True)]
        most = min(
            ((n - 1) * s + d * (k - 1)) // 2
            for n, s, d, k in zip(self.extent, stride, dilation, kernel, strict=True)
        )
        sides = [self.rng.randint(0, min(most, 2)) for _ in range(self.pick(1, 4) if len(kernel) == 2 else 1)]
        groups = self.pick(1, channels_of(self.shape), self.divisor())
        outputs = groups * max(self.some_channels() // groups // math.prod(stride), 1)
        options = {"stride": stride, "dilation": dilation, "output_padding": extra, "padding": sides}
        options = {key: self.per_axis(values) for key, values in options.items()}
        self.add(
            tl.ConvTranspose, outputs, self.per_axis(kernel), groups=groups, bias=self.chance(0.7), **options
        )
        self.finish()

    def resize(self, size=None):
        options = {"method": self.pick("nearest", "linear")}
        if self.chance(0.7):
            options["coordinates"] = self.pick(*COORDINATES)
            options["rounding"] = self.pick(*ROUNDINGS) if options["method"] == "nearest" else None
        if size or self.chance(0.5):
            options["size"] = self.per_axis(size or [self.rng.randint(1, 2 * n) for n in self.extent])
        else:
            options["scale"] = self.per_axis(
                [self.pick(2, 1.5, 1.7, 0.6 if n > 1 else 3) for n in self.extent]
            )
        self.add(tl.Resize, **options)

    def slice(self):
        for _ in range(self.pick(1, 1, 2)):
            axis, size = self.any_axis()
            start, stop = self.rng.randint(0, size // 3), size - self.rng.randint(0, size // 3)
            ends = self.pick(start, start - size), self.pick(stop, stop - size or None), self.pick(1, 1, 2)
            self.add(tl.Slice, *self.pick(ends, ends, (stop - 1, None, self.pick(-1, -2))), axis=axis)

    def view(self):
        """A slice between a layer that may be pending and one that must read with strides."""
        self.pick(self.batch_norm, self.nonlinear, self.scale)()
        self.slice()
        readers = [self.linear, self.residual, self.skip, *[self.conv, self.pooling] * bool(self.extent)]
        self.pick(*readers, *[self.recurrent] * 3 * (len(self.extent) == 1))()

    def pad(self):
        mode, (axis, size) = self.pick(*PAD_MODES), self.any_axis()
        if self.chance(0.5):
            axis, size = None, min(self.extent or self.shape)
        count = self.pick(1, 2, 4) if axis is None and len(self.shape) == 3 else self.pick(1, 2)
        sides = [self.rng.randint(0, min(size - 1, 3) if mode == "reflect" else 3) for _ in range(count)]
        value = self.pick(0, 0.7) if mode == "constant" else 0
        self.add(tl.Pad, self.per_axis(sides), mode=mode, value=value, axis=axis)

    def padded_conv(self):
        self.add(tl.Pad, tuple(self.pick(0, 1, 2) for _ in self.extent * 2))
        self.conv()

    def further_input(self, shape):
        return (
            self.several_inputs and self.chance(0.5) and self.add(tl.Input, shape, scale=self.pick(1.0, 0.5))
        )

    def vector(self, size, source):
        if not self.further_input((size,)):
            self.add(tl.Reshape, -1, inputs=[source])
            self.add(tl.Linear, size)
        return self.tip

    def recurrent(self, sequence=None, reverse=None):
        kind, start, cells = self.pick(tl.GRU, tl.GRU, tl.LSTM), self.tip, self.some_channels()
        if kind is tl.GRU and self.has_rnns:
            kind = tl.RNN
        if kind is tl.GRU:
            options, widths = self.direction(sequence, reverse) | {"reset_after": self.chance(0.5)}, [cells]
        elif kind is tl.RNN:
            options, widths = self.direction(sequence, reverse), [cells]
            options["activation"] = "tanh" if self.chance(0.5) else "sigmoid"
        else:
            options = self.lstm_options(sequence, reverse)
            widths = [options.get("projection") or cells, cells]
        given = 0 if options["stateful"] else self.rng.randint(0, len(widths))
        firsts = [self.vector(width, start) for width in widths[:given]]
        return self.add(kind, cells, inputs=[start, *firsts], **options)

    lstm = recurrent

    def final_state(self):
        run = self.recurrent()
        part = self.pick("output", "cell", "cell") if run.startswith("lstm") else "output"
        last = self.add(tl.FinalState, part)
        if self.chance(0.6):
            self.add(tl.Linear, channels_of(self.shapes[run]))
            self.join(tl.Add, [run, self.tip])
        elif self.chance(0.5):
            self.add(tl.Reshape, -1, inputs=[run])
            self.join(tl.Concat, [last, self.tip])

    def operand(self, start):
        """A map that broadcasts to the shape of `start`."""
        shape = self.shapes[start]
        if self.chance(0.25):
            return self.vector(channels_of(shape), start)
        shortened = self.rng.sample(range(len(shape)), self.rng.randint(0, len(shape)))
        if not self.further_input(tuple(1 if axis in shortened else n for axis, n in enumerate(shape))):
            self.add(tl.Scale, inputs=[start])
            for axis in shortened:
                self.add(tl.Slice, shape[axis] // 2, shape[axis] // 2 + 1, axis=axis + 1)
        return self.tip

    def broadcast(self):
        start = self.tip
        operands = [self.operand(start) for _ in range(self.pick(1, 1, 2))]
        self.join(
            self.pick(tl.Add, tl.Multiply, *[] if self.smooth else [tl.Maximum] * 2), [start, *operands]
        )

    def down_and_up(self):
        start, extent = self.tip, self.extent
        self.pooling()
        self.same_size(self.rng.randint(1, 17))
        self.resize(extent)
        self.join(tl.Concat, [start, self.tip])

    def nested_concat(self):
        start, axis = self.tip, self.pick(*self.axes)
        parts = [start]
        for _ in range(2):
            self.tip = self.pick(*parts[:2])
            self.pick(self.nonlinear, self.scale, self.batch_norm, self.layer_norm)()
            parts.append(self.tip)
            parts.append(self.add(tl.Concat, inputs=[self.tip, self.pick(*parts)], axis=axis))
        self.join(tl.Concat, [parts[2], parts[4]], axis=axis)

    def shuffle(self):
        (channels, rows, cols), groups = self.shape, self.divisor()
        self.add(tl.Reshape, (groups, channels // groups, rows * cols))
        self.add(tl.Transpose, (0, 2, 1, 3))
        self.add(tl.Reshape, (channels, rows, cols))

    def moves(self):
        for _ in range(self.pick(2, 3, 4)):
            self.pick(self.reshape, self.transpose)()

    def steps(self):
        steps = [self.layer_norm, self.group_norm, self.slice, self.moves]
        steps += [self.function, self.view, self.pad, self.broadcast] * 2
        steps += [self.nested_concat] * (math.prod(self.shape) < MOST_VALUES / 4)
        if self.extent:
            steps += [self.conv_transpose, self.resize] * 3 + [self.padded_conv, self.down_and_up]
        if len(self.extent) == 1:
            steps += [self.recurrent, self.final_state] * 3
        if len(self.extent) == 2:
            steps += [self.shuffle]
        return steps if self.chance(0.75) else super().steps()
