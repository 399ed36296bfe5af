"""From MODEL and its options to a network."""

from __future__ import annotations

import os
import warnings
from argparse import Namespace
from collections.abc import Sequence
from typing import Any

import timlpy as tl
from timlpy import models
from timlpy._formats import check_destination, suffix
from timlpy._support.sizes import format_size
from timlpy._support.text import printable

MODELS = ("lenet", "cifar10_quick", "alexnet", "mobilenet_v1", "resnet18", "row_lstm")
LOSSES = ("cross_entropy", "binary_cross_entropy", "mse")
OPTIMIZERS = ("sgd", "adam", "adamw")

_NETWORK_OPTIONS = {
    "batch": "max_batch_size",
    "budget": "memory_budget",
    "threads": "threads",
    "loss": "loss",
    "seed": "seed",
    "dtype": "dtype",
    "device": "device",
}


def is_built_in(arguments: Namespace) -> bool:
    return arguments.model in MODELS


def is_untrained(arguments: Namespace) -> bool:
    return is_built_in(arguments) or (suffix(arguments.model) == ".prototxt" and not arguments.weights)


def open_model(arguments: Namespace) -> tl.Network:
    given = {name: value for name, value in vars(arguments).items() if value is not None}
    options = {keyword: given[name] for name, keyword in _NETWORK_OPTIONS.items() if name in given}
    if "optimizer" in given:
        options["optimizer"] = _optimizer(given["optimizer"])
    mean_file = given.pop("mean") if isinstance(arguments.mean, str) else None
    preprocessing: dict[str, Any] = {name: given[name] for name in ("mean", "scale") if name in given}
    if is_built_in(arguments):
        if arguments.weights or mean_file:
            raise ValueError(f"--weights and a mean file belong to a .prototxt, not to {arguments.model}")
        classes = {"classes": given["classes"]} if "classes" in given else {}
        net: tl.Network = getattr(models, arguments.model)(**classes, **preprocessing, **options)
        return _resized(net, arguments.input_shape) if arguments.input_shape else net
    if not os.path.exists(arguments.model):
        raise ValueError(f"{arguments.model} is neither a file nor a built-in model ({', '.join(MODELS)})")
    if "classes" in given:
        raise ValueError(f"--classes is for a built-in model; {arguments.model} has its own")
    with warnings.catch_warnings():
        if "mean" in preprocessing:
            warnings.filterwarnings("ignore", message=".*mean=")
        net = tl.load(
            arguments.model,
            weights=arguments.weights,
            mean=mean_file,
            input_shape=arguments.input_shape,
            **options,
        )
    return with_input(net, net.layers[1:], preprocessing) if preprocessing else net


def open_trained_model(arguments: Namespace) -> tl.Network:
    if is_untrained(arguments):
        raise ValueError(
            f"{arguments.model} has no trained weights; give a .timl, a .onnx, or a .prototxt with --weights"
        )
    return open_model(arguments)


def input_shape(net: tl.Network) -> tuple[int, ...]:
    """The shape of one raw sample."""
    return tuple(net.layers[0]._arguments()["shape"])


def convert(arguments: Namespace) -> None:
    check_destination(arguments.output)
    net = open_model(arguments)
    if is_untrained(arguments):
        warnings.warn(f"{arguments.model} comes without weights, so random ones are saved", stacklevel=1)
    net.save(arguments.output)
    report_saved(arguments.output)


def report_saved(path: str) -> None:
    print(f"saved {printable(path)} ({format_size(os.path.getsize(path))})")


def _optimizer(name: str) -> Any:
    return tl.SGD(0.01, momentum=0.9) if name == "sgd" else {"adam": tl.Adam, "adamw": tl.AdamW}[name](0.001)


def _resized(net: tl.Network, shape: tuple[int, ...]) -> tl.Network:
    """The same layers on another input. They are made anew, as their weights may change shape."""
    old: Sequence[Any] = net.layers[1:]
    layers = [type(layer)(**layer._arguments(), name=layer.name, inputs=layer.inputs) for layer in old]
    return with_input(net, layers, {"shape": shape})


def with_input(net: tl.Network, layers: Sequence[Any], changes: dict[str, Any]) -> tl.Network:
    first = net.layers[0]
    changed = tl.Network(
        [tl.Input(**first._arguments() | changes, name=first.name), *layers], **net._options()
    )
    changed.classes, changed._table = net.classes, net._table
    return changed
