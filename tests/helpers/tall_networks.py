"""Seeded random networks of local layers on tall maps, which bands can take nearly all of."""

import random

import numpy as np

import timlpy as tl

from .draws import network_with, normal, random_weights


class Tall:
    def __init__(self, seed):
        self.rng, self.layers, self.shapes = random.Random(f"tall {seed}"), [], {}
        pick, between = self.rng.choice, self.rng.randint
        is_image = self.rng.random() < 0.8
        self.raw = (between(1, 5), between(20, 45), between(3, 9)) if is_image else (between(30, 70), 5)
        options = pick([{}, {}, {"mean": 0.3, "scale": 0.5}, *[{"padding": 1, "crop": (20, 3)}] * is_image])
        self.add(tl.Input, self.raw, **options)
        for _ in range(between(2, 7)):
            pick([self.conv, self.conv, self.pool, self.pointwise, self.residual, self.fork, self.other])()
        if self.rng.random() < 0.4:
            self.add(tl.Pooling, "global", method="mean")
            self.add(tl.Linear, 3)

    @property
    def shape(self):
        return self.shapes[self.tip]

    @property
    def channels(self):
        return self.shape[0 if len(self.shape) == 3 else -1]

    @property
    def rows(self):
        return self.shape[-2]

    def add(self, kind, *arguments, **options):
        self.tip = f"layer{len(self.layers)}"
        self.layers.append(kind(*arguments, **options, name=self.tip))
        self.shapes[self.tip] = tl.Network(self.layers)[self.tip]._shape
        return self.tip

    def along_rows(self, size):
        return (size, min(size, 2)) if len(self.shape) == 3 else size

    def conv(self):
        pick = self.rng.choice
        kernel, dilation = pick([(1, 1), (1, 1), (2, 1), (3, 1), (3, 1), (3, 2), (5, 1)])
        groups = pick([1, 1, self.channels])
        padding = pick([0, "same", self.along_rows(kernel // 2 + 1)])
        if self.rows < 10 or (len(self.shape) == 3 and self.shape[2] < 4):
            padding = "same"
        if padding == 0 and self.rng.random() < 0.5:
            self.add(tl.Pad, (1, 0, 2, 1) if len(self.shape) == 3 else (2, 1))
        channels = groups * pick([1, 1, 2]) if groups > 1 else self.rng.randint(1, 20)
        stride = pick([1, 1, 2, 3]) if self.rows > 12 else 1
        settings = {"stride": stride, "dilation": dilation, "groups": groups, "padding": padding}
        self.add(tl.Conv, channels, self.along_rows(kernel), **settings)
        if self.rng.random() < 0.3:
            self.add(tl.BatchNorm)
        if self.rng.random() < 0.5:
            self.add(tl.Nonlinear, "relu")

    def pool(self):
        pick = self.rng.choice
        settings = {"method": pick(["max", "mean"]), "stride": pick([1, 2]) if self.rows > 12 else 1}
        self.add(tl.Pooling, pick([2, 3]), padding=1, ceil=pick([False, True]), **settings)

    def pointwise(self):
        function = self.rng.choice(["tanh", "silu", "prelu", "relu6"])
        self.add(*self.rng.choice([(tl.Nonlinear, function), (tl.Scale,), (tl.Dropout,), (tl.Softmax,)]))

    def residual(self):
        start, channels = self.tip, self.channels
        self.add(tl.Conv, self.rng.randint(1, 12), 3, padding="same")
        self.pointwise()
        self.add(tl.Conv, channels, self.rng.choice([1, 4]), padding="same")
        self.add(self.rng.choice([tl.Add, tl.Add, tl.Multiply, tl.Maximum]), [start, self.tip])

    def fork(self):
        start, stride = self.tip, self.rng.choice([1, 2]) if self.rows > 12 else 1
        ends = [self.add(tl.Conv, 3, size, padding="same", stride=stride, inputs=start) for size in (1, 3)]
        if self.rng.random() < 0.8:  # or else the first is an output of its own
            self.add(tl.Concat, ends)

    def other(self):
        start, choice = self.tip, self.rng.randrange(4 if len(self.shape) == 3 else 2)
        if choice == 0 and self.rows < 40:
            self.add(tl.Resize, scale=self.rng.choice([2, 3]), method=self.rng.choice(["nearest", "linear"]))
        elif choice == 1:
            self.add(tl.Slice, 1, None, axis=len(self.shape) - 1)
        elif choice == 2:
            self.add(tl.Norm, 3, alpha=0.1, region=self.rng.choice(["cross_map", "in_map_2d"]))
        elif choice == 3:
            self.add(tl.Pooling, "global", method="mean")
            self.add(tl.Multiply, [start, self.tip])


def tall_network(seed, **options):
    """A network, and three samples for it."""
    tall, rng = Tall(seed), np.random.default_rng(seed)
    weights = random_weights(tl.Network(tall.layers), rng)
    return network_with(tall.layers, weights, loss="mse", **options), normal(rng, 3, *tall.raw)
