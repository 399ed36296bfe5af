"""A network's weights under the keys, and in the shapes, of the matching PyTorch module."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from timlpy._layers.known import read_rows
from timlpy._layers.origins import Origin, Origins, checksum
from timlpy._layers.weights import Parameter
from timlpy._support.checks import Checker, listed_names
from timlpy.layers import Layer

COUNTER = "num_batches_tracked"

_RECURRENT_KEYS = {
    "weight_ih": ("weight_ih_l0",),
    "weight_hh": ("weight_hh_l0",),
    "bias": ("bias_ih_l0", "bias_hh_l0"),
    "bias_ih": ("bias_ih_l0",),
    "bias_hh": ("bias_hh_l0",),
    "weight_projection": ("weight_hr_l0",),
    "bias_projection": (),
}
_RECURRENT_SETTINGS = {  # the only values that PyTorch has
    "peephole": False,
    "cifg": False,
    "cell_clip": None,
    "projection_clip": None,
    "activation": "tanh",
    "reset_after": True,
}


class TorchStyle(dict[str, NDArray[Any]]):
    """A dict that says which style it is in, since a network's keys may be the same in both."""


class Entry(NamedTuple):
    """A parameter and its tensors. With no names, PyTorch lacks it, so it stands for zeros."""

    layer: Layer
    parameter: Parameter
    origin: Origin


def entries(layers: Sequence[Layer]) -> Iterator[Entry]:
    for layer in layers:
        origins = layer._origins or Origins()
        for key, parameter in layer._parameters.items():
            if key not in origins.unnamed:
                keys = _RECURRENT_KEYS.get(key, (key,)) if layer._traits.is_recurrent else (key,)
                own = Origin(tuple(f"{layer.name}.{each}" for each in keys))
                yield Entry(layer, parameter, origins.named.get(key, own))


def constants(layers: Sequence[Layer]) -> dict[str, NDArray[Any]]:
    found = (layer._origins.constants for layer in layers if layer._origins)
    return {name: constant.array() for each in found for name, constant in each.items()}


def require_names(layers: Sequence[Layer], caller: str) -> None:
    if folded := [name for layer in layers if layer._origins for name in layer._origins.folded]:
        raise ValueError(
            f"{caller}: the ONNX file has lost some of the module's weights or their names "
            f"({listed_names(list(dict.fromkeys(folded)))}); export it again with do_constant_folding=False, "
            "or with dynamo=True and optimize=False, and leave out any simplifier or weight parametrisation"
        )


def require_a_module(layers: Sequence[Layer], caller: str) -> None:
    """Refuses layers whose weights no PyTorch module could take, or give, in full."""
    require_names(layers, caller)
    for layer in layers:
        if layer._quantized:
            raise ValueError(f"{caller}: {layer.name} is int8; take the weights of copy(dtype='float32')")
        settings = layer._arguments() if layer._traits.is_recurrent else {}
        for key, only in _RECURRENT_SETTINGS.items():
            is_relu_rnn = (layer._kind, settings.get(key)) == ("rnn", "relu")
            if settings.get(key, only) != only and not is_relu_rnn:
                raise ValueError(
                    f"{caller}: {layer.name} has {key}={settings[key]!r}, which PyTorch's "
                    f"{layer._kind.upper()} does not; use the default style"
                )
        for key, total in layer._origins.unnamed.items() if layer._origins else ():
            if key in layer._parameters and checksum(read_rows(layer._parameters[key])) != total:
                raise ValueError(
                    f"{caller}: {layer.name}.{key} has changed, but is no weight of the module that the file "
                    f"came from; set net[{layer.name!r}].trainable = False before training"
                )


def tensors(layers: Sequence[Layer]) -> dict[str, NDArray[Any]]:
    """The module's `state_dict`."""
    require_a_module(layers, "state_dict")
    found, owners = TorchStyle(constants(layers)), dict[str, str]()
    for layer, parameter, origin in entries(layers):
        values = parameter.read()
        if not origin.names and values.any():
            raise ValueError(f"state_dict: PyTorch has no {parameter.label}, so it must be all zeros")
        tensor = np.asarray(origin.to_file(values), order="C")
        if tensor.size < values.size and (values != tensor.item()).any():
            raise ValueError(
                f"state_dict: {origin.names[0]!r} is one value, but {layer.name} has learned one a channel; "
                f"give the module one a channel too, or set net[{layer.name!r}].trainable = False first"
            )
        for index, name in enumerate(origin.names):
            part = np.zeros_like(tensor) if index else tensor
            if name in found and not np.array_equal(found[name], part, equal_nan=True):
                raise ValueError(
                    f"state_dict: {owners.get(name, 'the file')} and {layer.name} each have a {name!r}, and "
                    "they differ; assign both the same values, or if one of the layers is new, give it "
                    "another name"
                )
            found[name], owners[name] = part, layer.name
            if layer._kind == "batch_norm" and name.rpartition(".")[2] == "running_var":
                found[name.removesuffix("running_var") + COUNTER] = np.zeros((), np.int64)
    return found


def values_for(entry: Entry, state: Mapping[str, Any]) -> NDArray[Any]:
    """A parameter's values, from a module's `state_dict`. All axes but the first may be split."""
    _, parameter, origin = entry
    shape = parameter.shape if origin.shape is None else origin.shape
    if math.prod(shape) not in (1, parameter.count):
        raise ValueError(f"{parameter.label}: its shape {parameter.shape} does not fit the file's {shape}")
    terms = [Checker(name).array("the value", state[name]) for name in origin.names]
    for name, term in zip(origin.names, terms, strict=True):
        if term.shape != shape:
            raise ValueError(f"{name}: expected shape {shape}, found {term.shape}")
    if len(terms) != 1:
        terms = [sum(terms, np.zeros(shape))]
    values = origin.from_file(terms[0], parameter.shape)
    if (len(values), values.size) != (parameter.shape[0], parameter.count):
        raise ValueError(f"{parameter.label}: its shape {parameter.shape} does not fit {values.shape}")
    return values
