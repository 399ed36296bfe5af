"""The seeded random networks that the costs are fitted to.

Compiling takes most of the time, so a network has many branches side by side. In the wide ones, ops share
their kernels. In the narrow ones most are alone of their kind, and the compiler specialises their kernels.
"""

from __future__ import annotations

import random
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

import timlpy as tl
from benchmarks.costs.branches import (
    FUNCTIONS,
    IRREGULAR,
    OTHERS,
    PREDICTING,
    PRODUCTS,
    TRAINING,
    Dice,
    activation,
)

_BRANCHES: dict[str, Any] = PRODUCTS | IRREGULAR | OTHERS | PREDICTING | TRAINING
_BRANCHES |= {function: partial(activation, function=function) for function in FUNCTIONS}
_FORMATS = {
    "int8": {},
    "int16": {"maps": "int16"},
    "int4": {"weights": "int4"},
    "int4_int16": {"weights": "int4", "maps": "int16"},
}
_OPTIMIZERS = (
    lambda: tl.SGD(0.01, momentum=0.9),
    lambda: tl.Adam(0.01, clip_norm=1),
    lambda: tl.SGD(0.01, momentum=0),
)


class Sample(NamedTuple):
    """`options` are those of `save`. Without `ram`, it gets all that it can use."""

    net: tl.Network
    options: dict[str, Any]


def _finished(layers: list[Any], form: str, dice: Dice, **options: Any) -> Sample:
    if form == "training":
        optimizer = _OPTIMIZERS[options.pop("optimizer", dice.pick(0, 1, 2))]()
        net = tl.Network(layers, max_batch_size=dice.pick(2, 3), optimizer=optimizer, seed=0, threads=1)
        losses = {name: dice.pick("mse", "mae", "huber") for name, loss in _losses(net) if loss == "mse"}
        return Sample(net.copy(loss=dict(_losses(net)) | losses), options | {"training": True})
    net = tl.Network(layers, max_batch_size=4, seed=0, threads=1)
    for layer in net.layers:
        if layer.name.startswith("lifted"):
            layer.bias = np.full(layer.channel, 8)
        if layer.name.startswith("steep"):
            weight = layer.weight.copy()
            weight[-1] = 1e4 * np.resize([1, -1], weight[-1].shape)
            layer.weight = weight
    if form == "float":
        return Sample(net, options)
    numbers = np.random.default_rng(0)
    x = {
        each.name: numbers.random((4, *each._raw_shape), np.float32) for each in net.layers if not each.inputs
    }
    if "camera" in options or options.get("input_dtype") == "int16":
        x = {name: values * (255 if "camera" in options else 30_000) for name, values in x.items()}
    maps = {each.name: dice.pick("int8", "int16", "float32") for each in net.layers}
    return Sample(net.quantize(x, tolerance=None, **_FORMATS.get(form, {"maps": maps})), options)


def _losses(net: tl.Network) -> list[tuple[str, str]]:
    return list(net.loss.items()) if isinstance(net.loss, dict) else [(net.outputs[0], net.loss)]


def _dice(seed: str, form: str, depth: int) -> Dice:
    work = {"training": 6_000, "float": 24_000}.get(form, 250_000)
    return Dice(random.Random(seed), work, depth, form == "training", form in ("float", "training"))


def _side_by_side(seed: str, form: str, names: Sequence[str], depth: int, **options: Any) -> Sample:
    dice = _dice(seed, form, depth)
    return _finished([layer for name in names for layer in _BRANCHES[name](dice)], form, dice, **options)


def _chain(seed: str, form: str, steps: int = 0, **options: Any) -> Sample:
    """In the least RAM, it runs in bands. With `steps`, it is a stream."""
    dice = _dice(seed, form, 1)
    layers: list[Any] = [tl.Input((40, 6) if steps else (3, 14, 12))]
    for index in range(dice.pick(3, 4, 5)):
        channels, padding = dice.channels(8 if dice.is_float else 32), dice.pick(0, 1)
        layers += [tl.Pad((2, 0))] if steps and index else []
        layers += [tl.Conv(channels, 3, padding=0 if steps else padding), tl.Nonlinear("relu")]
    net, options = _finished([*layers, tl.Conv(2, 1)], form, dice, **options)
    return Sample(net.stream(steps), options) if steps else Sample(net, options | {"ram": 0})


def _all_networks() -> dict[str, Callable[[], Sample]]:
    networks: dict[str, Callable[[], Sample]] = {}

    def add(make: Callable[..., Sample], label: str, form: str, *arguments: Any, **options: Any) -> None:
        name = f"{form}_{label}_{sum(each.startswith(f'{form}_{label}') for each in networks)}"
        networks[name] = partial(make, name, form, *arguments, **options)

    products = ["conv"] * 6 + ["depthwise"] * 5 + ["linear"] * 2 + ["one_window", "never_zero"]
    for form, count in (
        ("int8", 5),
        ("int16", 3),
        ("int4", 2),
        ("int4_int16", 1),
        ("float", 3),
        ("training", 2),
    ):
        add(_side_by_side, "products", form, [*products * count, "transposed"], 2 + (form != "training"))
    others, often = [*OTHERS, *PREDICTING], ["pooling", "combined", "moved", "lstm", "front_end"]
    curves = ["prelu", "leaky_relu", "tanh", "sigmoid", "gelu", "silu", "elu", "hard_swish", "mish"]
    for form in "int8", "int16":
        add(_side_by_side, "wide", form, [*others * 3, *often * 3, *curves], 2)
    add(_side_by_side, "wide", "float", [*others * 3, *often * 5, *FUNCTIONS], 2)
    add(_side_by_side, "wide", "mixed", ["scale", "activation", "pooling"] * 6, 1, input_dtype="float32")
    trained = [*OTHERS, *TRAINING, "pooling", "combined", "classifier"]
    add(_side_by_side, "wide", "training", [*trained * 2, "lstm"], 2, optimizer=1)
    add(_side_by_side, "wide", "training", [*trained, *trained[:4], *FUNCTIONS], 2, optimizer=2)

    lone = ["conv", "depthwise", "linear", *others]
    for form, rounds in ("int8", 3), ("int16", 2), ("int4", 1), ("float", 3), ("training", 1):
        for turn in range(rounds):
            names = [*PRODUCTS, *OTHERS, *TRAINING] if form == "training" else [*lone, "front_end"]
            names = ["conv", "depthwise", "linear"] if form == "int4" else names
            random.Random(f"{form}{turn}").shuffle(names)
            files = 1 if form == "int4" else 3
            for part in range(files):
                add(_side_by_side, "narrow", form, names[part::files], 1)
    add(_side_by_side, "narrow", "int8", ["never_zero"], 1)
    add(_side_by_side, "narrow", "int8", ["scale"], 1, input_dtype="int16")
    add(_side_by_side, "narrow", "int8", ["scale", "activation"] * 2, 1, input_dtype="int16")
    add(_side_by_side, "narrow", "int8", ["linear"], 1, input_dtype="float32")
    add(_side_by_side, "narrow", "training", ["linear"], 2, optimizer=0)
    add(_side_by_side, "skipping", "int8", ["never_zero"] * 8, 1)
    for form in "int8", "int16":
        add(_side_by_side, "steep", form, [*IRREGULAR, "steep_depthwise"] * 8, 1)
    for kind in "gray", "rgb888", "rgb565", "yuyv":
        add(_chain, "camera", "int8", camera=tl.Camera(60, 80, kind))
    for form in "int8", "int8", "int8", "int4", "int16", "float":
        add(_chain, "bands", form)
    for form, steps in ("int8", 1), ("int16", 2), ("float", 4):
        add(_chain, "stream", form, steps)
    return networks


NETWORKS = _all_networks()
