"""From MODEL and its options to a network."""

from __future__ import annotations

import os
from argparse import Namespace
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

import timlpy as tl
from timlpy import models
from timlpy._formats import loading, suffix
from timlpy._model.options import Options
from timlpy._support.checks import listed_names
from timlpy._support.sizes import format_size
from timlpy._support.text import printable
from timlpy.layers import Layer

from ._safetensors import classes_in, load_tensors, read_tensors

_C_OPTIONS = ("ram", "input_dtype", "camera")  # which need a target
KEYWORD_SPOTTER = "keyword_spotter"
MODELS = ("lenet", "cifar10_quick", "alexnet", "mobilenet_v1", "resnet18", "row_lstm", KEYWORD_SPOTTER)
OPTIMIZERS: dict[str, Callable[[], Any]] = {
    "sgd": lambda: tl.SGD(0.01, momentum=0.9),
    "adam": lambda: tl.Adam(0.001),
    "adamw": lambda: tl.AdamW(0.001),
}

_KEYWORDS = {"batch": "max_batch_size", "budget": "memory_budget"}  # other options have the network's names
_OPTIMIZER_SETTINGS = ("momentum", "nesterov", "weight_decay", "decay", "clip_norm")
_SOUND_OPTIONS = ("rate", "seconds")
_FILE_OPTIONS = ("outputs", "constants", "phase", "stateful")

Changes = Mapping[str, Mapping[str, Any]]  # new arguments for Input layers, by their names


def is_built_in(arguments: Namespace) -> bool:
    return arguments.model in MODELS


def is_untrained(arguments: Namespace) -> bool:
    return not arguments.weights and (is_built_in(arguments) or suffix(arguments.model) == ".prototxt")


def open_model(arguments: Namespace) -> tl.Network:
    if arguments.weights and suffix(arguments.weights) == ".safetensors":
        net = _with_safetensors(arguments)
    else:
        net = _opened(arguments)
    _change_optimizer(net, arguments)
    _share_options(net, arguments)
    return net


def _with_safetensors(arguments: Namespace) -> tl.Network:
    bare = vars(arguments) | {"weights": None}
    net, tensors = _opened(Namespace(**bare)), read_tensors(arguments.weights)
    if is_built_in(arguments) and not bare.get("classes"):
        net = _opened(Namespace(**bare | {"classes": classes_in(tensors, net)}))
    load_tensors(net, tensors, arguments.weights, is_built_in=is_built_in(arguments))
    return net


def _change_optimizer(net: tl.Network, arguments: Namespace) -> None:
    """One that has these settings already keeps its state."""
    given = {
        key: value for key in _OPTIMIZER_SETTINGS if (value := getattr(arguments, key, None)) is not None
    }
    kind = type(net.optimizer)
    if stray := [key for key in given if not hasattr(kind, key)]:
        raise ValueError(f"--{stray[0]} is for sgd, but the optimiser is {kind.__name__}")
    if any(getattr(net.optimizer, key) != value for key, value in given.items()):
        start = net._session.schedule_start
        net.optimizer = kind(**net.optimizer._arguments() | given)
        net._session.schedule_start = start  # the schedule is not new


def _share_options(net: tl.Network, arguments: Namespace) -> None:
    """A model keeps some options for reading data, so that later commands need not repeat them.

    It takes those that were given, and the arguments get the others from it.
    """
    if "window" not in arguments:  # a command that reads no data
        return
    if arguments.class_names is not None:
        net.classes = arguments.class_names
    given = {key: value for key in ("bgr", "window") if (value := getattr(arguments, key)) is not None}
    kept = (net._table or {}) | given
    net._table = kept or None
    arguments.bgr = kept.get("bgr")
    arguments.window_is_kept = "window" not in given and _takes_steps(net, kept.get("window"))
    if arguments.window_is_kept:
        arguments.window = kept["window"]


def _takes_steps(net: tl.Network, steps: int | None) -> bool:
    """A stream, or a model with another input shape, no longer takes the windows that it was trained on."""
    shape = net[net.inputs[0]]._settings.shape
    return bool(steps) and (len(shape) == 1 or steps in shape)


def _opened(arguments: Namespace) -> tl.Network:
    given = {name: value for name, value in vars(arguments).items() if value is not None}
    options = {
        key: value for name, value in given.items() if (key := _KEYWORDS.get(name, name)) in Options._fields
    }
    if "optimizer" in given:
        options["optimizer"] = OPTIMIZERS[given["optimizer"]]()
    mean_file = given.pop("mean") if isinstance(arguments.mean, str) else None
    preprocessing: dict[str, Any] = {name: given[name] for name in ("mean", "scale") if name in given}
    if is_built_in(arguments):
        if arguments.weights or mean_file:
            raise ValueError(
                f"a .caffemodel and a mean file belong to a .prototxt, not to {arguments.model}, "
                "whose --weights are a .safetensors file"
            )
        if stray := [name for name in _FILE_OPTIONS if name in given]:
            raise ValueError(f"--{stray[0]} is for a model in a file, not for {arguments.model}")
        if any(isinstance(given.get(name), dict) for name in ("input_shape", "mean", "scale")):
            raise ValueError(f"{arguments.model} has one input; give its settings without NAME=")
        settings: dict[str, Any] = {name: given[name] for name in ("classes", "input_shape") if name in given}
        if arguments.model == KEYWORD_SPOTTER:
            if "input_shape" in given or preprocessing:
                raise ValueError(f"{KEYWORD_SPOTTER} takes --rate and --seconds, not a shape, mean or scale")
            settings = (
                {"classes": 10} | settings | {key: given[key] for key in _SOUND_OPTIONS if key in given}
            )
        net: tl.Network = getattr(models, arguments.model)(**settings, **preprocessing, **options)
        return net
    if not os.path.exists(arguments.model):
        raise ValueError(f"{arguments.model} is neither a file nor a built-in model ({', '.join(MODELS)})")
    if "classes" in given:
        raise ValueError(f"--classes is for a built-in model; {arguments.model} has its own")

    def build(layers: Sequence[Layer], **options: Any) -> tl.Network:
        """The Inputs change before any weight is read, as a second network would hold them all again."""
        return tl.Network(_changed(layers, _by_input(layers, preprocessing)), **options)

    mean: Any = mean_file
    if "mean" in preprocessing and suffix(arguments.model) == ".prototxt":  # it needs no mean file then
        mean = dict.fromkeys(arguments.mean, ...) if isinstance(arguments.mean, dict) else ...
    return loading.load(
        build,
        arguments.model,
        weights=arguments.weights,
        mean=mean,
        input_shape=arguments.input_shape,
        phase=arguments.phase,
        outputs=arguments.outputs,
        constants=arguments.constants,
        stateful=arguments.stateful,
        options=options,
    )


def open_trained_model(arguments: Namespace) -> tl.Network:
    if is_untrained(arguments):
        raise ValueError(
            f"{arguments.model} has no trained weights; give a .timl, a .onnx or a .tflite, or add --weights"
        )
    return open_model(arguments)


def input_shapes(net: tl.Network) -> dict[str, tuple[int, ...]]:
    """The shape of one raw sample, for each input."""
    return {name: tuple(net[name]._settings.shape) for name in net.inputs}


def input_shape(net: tl.Network) -> tuple[int, ...]:
    """The same for a network with one input."""
    (shape,) = input_shapes(net).values()
    return shape


def trained_outputs(net: tl.Network) -> list[str]:
    """The outputs that need targets."""
    return [loss.name for loss in net._session.losses if loss.takes_targets]


def loss_of(net: tl.Network, output: str) -> str:
    return next(loss.function for loss in net._session.every_loss if loss.name == output)


def c_options(arguments: Namespace) -> dict[str, Any]:
    """What `save` and `memory` take for a C file."""
    options = {name: getattr(arguments, name) for name in ("training", *_C_OPTIONS)}
    return options | {"target": arguments.target or "portable"}


def has_c_options(arguments: Namespace) -> bool:
    return any(getattr(arguments, name) is not None for name in _C_OPTIONS)


def report_saved(path: str) -> None:
    print(f"saved {printable(path)} ({format_size(os.path.getsize(path))})")


def _by_input(layers: Sequence[Layer], settings: Mapping[str, Any]) -> Changes:
    """Each setting is a dict by the inputs' names, or a lone input's value."""
    changes: dict[str, dict[str, Any]] = {layer.name: {} for layer in layers if isinstance(layer, tl.Input)}
    inputs = list(changes)
    for key, given in settings.items():
        if not isinstance(given, dict) and len(inputs) > 1:
            raise ValueError(
                f"--{key} needs NAME= before its value, as the inputs are {listed_names(inputs)}"
            )
        for name, value in given.items() if isinstance(given, dict) else [(inputs[0], given)]:
            if name not in changes:
                raise ValueError(f"--{key} names {name!r}, but the inputs are {listed_names(inputs)}")
            changes[name][key] = value
    for layer in layers:  # an Input's channels come first, but a mean image may have them anywhere
        mean = changes.get(layer.name, {}).get("mean", ())
        shape = layer._settings.shape if isinstance(layer, tl.Input) else ()
        if len(shape) == 3 and np.shape(mean) == shape[2:] != shape[:1]:
            changes[layer.name]["mean"] = np.broadcast_to(np.asarray(mean), shape)
    return changes


def _changed(layers: Sequence[Layer], changes: Changes) -> list[Layer]:
    changed = list(layers)
    for index, layer in enumerate(layers):
        if settings := changes.get(layer.name):
            changed[index] = layer._detached_copy(**settings)
            changed[index]._quantize(None)
            if "mean" in settings:  # so it is not missing
                changed[index]._origins = None
    return changed


def with_inputs(net: tl.Network, changes: Changes) -> tl.Network:
    """A copy of the network with other settings in its Inputs."""
    changed = tl.Network(_changed(net.layers, changes), **net._options())
    changed.classes, changed._table = net.classes, net._table
    return changed
