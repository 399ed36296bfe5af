"""Random branches of a few layers, each from an Input of its own. Together they make every exported op."""

from __future__ import annotations

import math
import random
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple, TypeVar

import timlpy as tl
from timlpy._runtime import ENUMS

T = TypeVar("T")
Layers = list[Any]


class Dice(NamedTuple):
    """`work` is the most multiply-adds of a layer, and `depth` the convolutions of a branch."""

    random: random.Random
    work: int
    depth: int
    trains: bool
    is_float: bool

    def size(self, least: int, most: int) -> int:
        """Even in its logarithm."""
        return round(math.exp(self.random.uniform(math.log(least), math.log(most))))

    def channels(self, most: int = 64) -> int:
        """Often a multiple of four, as in real networks."""
        count = self.size(1, most)
        return count if self.chance(0.35) else -(-count // 4) * 4

    def pick(self, *choices: T) -> T:
        return self.random.choice(choices)

    def chance(self, share: float = 0.5) -> bool:
        return self.random.random() < share

    def name(self) -> str:
        return f"part{self.random.getrandbits(40)}"

    def image(self) -> tuple[int, int, int]:
        while math.prod(shape := (self.channels(48), self.size(2, 16), self.size(2, 16))) > self.work // 24:
            pass
        return shape

    def shape(self) -> tuple[int, ...]:
        return self.pick(
            self.image(), self.image(), (self.size(2, 16), self.channels()), (self.size(2, 300),)
        )

    def start(self, shape: tuple[int, ...]) -> Layers:
        """In training, a gradient must reach the branch's layers."""
        layers = [tl.Input(shape, name=self.name())]
        if self.trains and len(shape) == 1:
            layers.append(tl.LayerNorm(name=self.name()))
        elif self.trains:
            channels = shape[0] if len(shape) == 3 else shape[1]
            layers.append(tl.Conv(channels, 1, groups=channels, name=self.name()))
        return layers

    def ending(self) -> Layers:
        """What may follow a convolution."""
        layers = [tl.BatchNorm()] if self.is_float and self.chance(0.25) else []
        return layers + self.pick([], [], [tl.Nonlinear("relu")], [tl.Nonlinear("relu")], [tl.Clip(0, 0.5)])


def _convolutions(d: Dice, is_depthwise: bool) -> Layers:
    is_image = d.chance(0.75)
    while True:
        channels = d.channels(96)
        sides = [d.size(2, 40), d.size(2, 40)] if is_image else [d.size(3, 100)]
        shape, layers = (channels, *sides) if is_image else (*sides, channels), []
        for _ in range(d.depth):
            kernel = [d.pick(3, 3, 3, 5, 2, 7) if is_depthwise else d.pick(1, 1, 3, 3, 5, 2)] * len(sides)
            if d.chance(0.2):
                kernel = [d.size(1, 9) for _ in sides]
            stride, dilation = d.pick(1, 1, 1, 2), 1 + d.chance(0.12)
            padding = [(size - 1) * dilation // 2 for size in kernel] if d.chance(0.6) else [0] * len(sides)
            groups = channels if is_depthwise else 2 if channels % 2 == 0 and d.chance(0.08) else 1
            outputs = groups * (1 + d.chance(0.1) if is_depthwise else d.channels(96))
            sides = [
                (side + 2 * pad - (size - 1) * dilation - 1) // stride + 1
                for side, pad, size in zip(sides, padding, kernel, strict=True)
            ]
            work = math.prod([*sides, *kernel]) * outputs * (4 if is_depthwise else channels // groups + 2)
            if min(sides) < 1 or math.prod(sides) < 3 or work > d.work:
                break
            options = {"stride": stride, "padding": tuple(padding), "dilation": dilation, "groups": groups}
            layers += [tl.Conv(outputs, tuple(kernel), **options), *d.ending()]
            channels = outputs
        else:
            return d.start(shape) + layers


def _transposed(d: Dice) -> Layers:
    shape, kernel = (d.channels(12), d.size(2, 6), d.size(2, 6)), d.pick(2, 3, 4)
    return [*d.start(shape), tl.ConvTranspose(d.channels(12), kernel, stride=2, padding=kernel // 3)]


def _linear(d: Dice) -> Layers:
    layers = d.start((inputs := d.size(4, 600),))
    for _ in range(d.depth):
        outputs = d.size(2, max(min(d.work // inputs, 300), 3))
        layers += [tl.Linear(outputs), *d.pick([], [tl.Nonlinear("relu")])]
        inputs = outputs
    return layers


def _one_window(d: Dice) -> Layers:
    """As in a stream."""
    steps, channels, dilation = d.size(2, 9), d.channels(), d.pick(1, 1, 2)
    conv = tl.Conv(d.channels(), steps, dilation=dilation, groups=d.pick(1, 1, 1, 1))
    return [*d.start(((steps - 1) * dilation + 1, channels)), conv]


def _never_zero(d: Dice) -> Layers:
    """The slowest case of a Linear layer that skips zeros, as the "lifted" one gets a large bias."""
    terms = d.size(32, min(d.work // 100, 400))
    layers = [tl.Linear(terms, name=f"lifted{d.name()}"), tl.Nonlinear("relu")]
    return [
        *d.start((4,)),
        *layers,
        tl.Linear(d.size(32, d.work // terms // 4 + 32), name=f"dense{d.name()}"),
    ]


def _irregular(d: Dice, branch: str) -> Layers:
    """The "steep" layer gets a filter that far outgrows its output's range, so it takes no tile."""
    start, product, *_ = PRODUCTS[branch](d)
    product.name = f"steep{d.name()}"
    return [start, product, tl.Nonlinear("relu6")]


def _pooling(d: Dice) -> Layers:
    shape, size = d.image(), d.pick(2, 2, 3)
    options = {"stride": d.pick(size, 2, 1), "padding": d.pick(0, 1) or int(min(shape[1:]) < size)}
    method = d.pick("max", "mean")
    pooling = (
        tl.Pooling("global", method=method) if d.chance(0.3) else tl.Pooling(size, method=method, **options)
    )
    return [*d.start(shape), *(d.ending() if d.trains else []), pooling]


def _recurrent(d: Dice, is_lstm: bool) -> Layers:
    units, sequence = d.size(4, 40 if d.is_float else 96), d.chance()
    options = {"cifg": d.chance(0.2), "peephole": d.chance(0.2), "activation": d.pick("tanh", "tanh", "relu")}
    if is_lstm:
        layer = tl.LSTM(units, sequence=sequence, **options if d.depth > 1 else {})
    else:
        layer = tl.GRU(units, sequence=sequence, reset_after=d.chance(0.7))
    return [*d.start((d.size(2, 5), d.channels(32))), layer]


def _combined(d: Dice) -> Layers:
    shape, kind = d.image(), d.pick(tl.Add, tl.Add, tl.Multiply, tl.Multiply, tl.Maximum)
    first = d.start(shape)
    second = d.start(d.pick(shape, shape, shape, (shape[0], 1, 1), (shape[0], 1, 1), (1, *shape[1:])))
    return [*first, *second, kind([first[-1].name, second[-1].name]), *d.pick([], [tl.Nonlinear("relu")])]


def _joined(d: Dice) -> Layers:
    shape = d.image()
    first, second = d.start(shape), d.start((d.channels(), *shape[1:]))
    return [*first, *second, tl.Concat([first[-1].name, second[-1].name])]


def _moved(d: Dice) -> Layers:
    shape = d.image()
    layer = d.pick(
        tl.Transpose(d.pick((0, 2, 3, 1), (0, 1, 3, 2), (0, 3, 1, 2))),
        tl.Reshape((math.prod(shape),)),
        tl.Pad(d.pick(1, 2)),
        tl.Slice(0, None, 2, axis=d.pick(1, 2)),
    )
    return [*d.start(shape), layer]


def _resized(d: Dice) -> Layers:
    layer = d.pick(
        tl.Resize(scale=2), tl.Resize(scale=d.pick(2, 1.5), method="linear"), tl.Pad(1, mode="edge")
    )
    return [*d.start((d.channels(24), d.size(2, 6), d.size(2, 6))), layer]


def _prepared(d: Dice) -> Layers:
    shape = d.pick(1, 3, 3, 8), d.size(6, 20), d.size(6, 20)
    options = d.pick({"mean": 0.5, "scale": 2}, {"mean": [0.5] * shape[0]}, {"crop": 5}, {"padding": 1})
    options |= {"mirror": d.trains and d.chance()}
    return [tl.Input(shape, **options), tl.Conv(2, 1, stride=4), tl.Pooling("global", method="mean")]


def _moving_targets(d: Dice) -> Layers:
    return [tl.Input((d.channels(4), 10, 10), crop=d.size(4, 9), mirror=True), tl.Conv(d.channels(8), 1)]


def activation(d: Dice, function: str | None = None) -> Layers:
    function = function or d.pick("sigmoid", "tanh", "silu", "hard_swish", "leaky_relu", "gelu", "elu")
    options = {"alpha": 1.5} if function == "power" else {}
    positive = [tl.Nonlinear("sigmoid")] if d.trains and function in ("log", "sqrt", "power") else []
    return [*d.start(d.shape()), *positive, tl.Nonlinear(function, **options)]


def _group_norm(d: Dice) -> Layers:
    shape = d.image()
    groups = d.pick(*(count for count in (1, 2, 4, 8) if shape[0] % count == 0))
    return [*d.start(shape), tl.GroupNorm(groups)]


def _lrn(d: Dice) -> Layers:
    region, beta = d.pick("cross_map", "cross_map", "in_map_2d"), d.pick(0.75, 0.75, 0.6)
    return [*d.start(d.image()), tl.Norm(d.pick(3, 5), region=region, beta=beta)]


def _classifier(d: Dice) -> Layers:
    return [*d.start(d.shape()), d.pick(tl.Softmax(), tl.Softmax(), tl.Nonlinear("sigmoid"))]


def _front_end(d: Dice) -> Layers:
    fft = d.pick(64, 128, 256, 256, 512, 512, 1024)
    frame = d.pick(fft, d.size(fft // 2 + 1, fft))
    options = {"power": d.pick(2, 2, 2, 1, 1, 1.5), "preemphasis": d.pick(0, 0, 0.97)}
    bands = d.size(8, min(fft // 6, 64))
    layer = d.pick(
        tl.Spectrogram(frame, 32, **options),
        tl.MelSpectrogram(bands, frame, 32, rate=16000, **options),
        tl.MFCC(d.size(4, min(bands, 20)), frame, 32, bands=bands, rate=16000, **options),
    )
    return [tl.Input((frame + 32 * d.size(1, 4),)), layer]


def _micro_frontend(d: Dice) -> Layers:
    return [tl.Input((480 + 320 * d.pick(0, 1, 3),), scale=8000, mean=0.5), tl.MicroFrontend()]


def _one(layer: Callable[[Dice], Any], *after: Callable[[], Any]) -> Callable[[Dice], Layers]:
    """In training, the layers `after` it keep it apart from the loss."""
    return lambda d: [*d.start(d.shape()), layer(d), *(each() for each in after if d.trains)]


FUNCTIONS = ENUMS["function"]
PRODUCTS: dict[str, Callable[[Dice], Layers]] = {
    "conv": lambda d: _convolutions(d, False),
    "depthwise": lambda d: _convolutions(d, True),
    "linear": _linear,
    "one_window": _one_window,
    "never_zero": _never_zero,
    "transposed": _transposed,
}
IRREGULAR = {f"steep_{name}": partial(_irregular, branch=name) for name in ("conv", "depthwise", "linear")}
OTHERS: dict[str, Callable[[Dice], Layers]] = {
    "pooling": _pooling,
    "lstm": lambda d: _recurrent(d, True),
    "gru": lambda d: _recurrent(d, False),
    "combined": _combined,
    "joined": _joined,
    "moved": _moved,
    "resized": _resized,
    "prepared": _prepared,
    "activation": activation,
    "group_norm": _group_norm,
    "lrn": _lrn,
    "classifier": _classifier,
    "softmax": _one(lambda d: tl.Softmax(log=d.chance(0.7)), tl.Scale),
    "layer_norm": _one(lambda d: tl.LayerNorm()),
    "scale": _one(lambda d: tl.Scale()),
}
PREDICTING = {
    "arg_max": _one(lambda d: tl.ArgMax()),
    "front_end": _front_end,
    "micro_frontend": _micro_frontend,
}
TRAINING = {"dropout": _one(lambda d: tl.Dropout(d.pick(0.2, 0.5))), "moving_targets": _moving_targets}
