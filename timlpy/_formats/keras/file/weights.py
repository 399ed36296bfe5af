"""Which of a file's arrays are which layer's weights."""

from __future__ import annotations

import itertools
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from timlpy._formats.importing.allowance import Array
from timlpy._formats.keras.file.hdf5 import Hdf5File
from timlpy._formats.keras.file.layers import MODELS, KerasLayer, Version
from timlpy._support.mapped import in_pieces

RECURRENT = ("LSTM", "GRU", "SimpleRNN")

_AFFINE = ("gamma", "beta")
_STATISTICS = ("moving_mean", "moving_variance")
_ADAPTED = ("mean", "variance", "count")
_ROLES = {  # each kind's weights, in the order in which Keras makes them
    **dict.fromkeys(
        ["Dense", "Conv1D", "Conv2D", "Conv1DTranspose", "Conv2DTranspose"],
        ("kernel", "bias"),
    ),
    **dict.fromkeys(["DepthwiseConv1D", "DepthwiseConv2D"], ("depthwise_kernel", "bias")),
    **dict.fromkeys(["SeparableConv1D", "SeparableConv2D"], ("depthwise_kernel", "pointwise_kernel", "bias")),
    **dict.fromkeys(RECURRENT, ("kernel", "recurrent_kernel", "bias")),
    "BatchNormalization": (*_AFFINE, *_STATISTICS),
    "LayerNormalization": _AFFINE,
    "GroupNormalization": _AFFINE,
    "Normalization": _ADAPTED,
    "PReLU": ("alpha",),
}
_SWITCHES = {"bias": "use_bias", "gamma": "scale", "beta": "center"}
_CONTAINERS = ("layers", "_layer_checkpoint_dependencies")  # the second is from Keras 2.12 and 2.13
_WRAPPED = {"TimeDistributed": ["layer"], "Bidirectional": ["forward_layer", "backward_layer"]}


class _Slot(NamedTuple):
    layer: KerasLayer
    role: str


def roles_of(layer: KerasLayer) -> list[str]:
    if layer.kind == "Normalization" and layer.config.get("mean") is not None:
        return []
    roles = _ROLES.get(layer.kind, ())
    return [role for role in roles if role not in _SWITCHES or layer.config.get(_SWITCHES[role], True)]


def _slots(layer: KerasLayer) -> list[_Slot]:
    return [_Slot(each, role) for each in layer.family() for role in roles_of(each)]


def _fail(layer: KerasLayer, fault: str) -> None:
    for each in layer.family():
        each.fault = fault


def _give(layer: KerasLayer, arrays: Sequence[Array]) -> None:
    roles = roles_of(layer)
    if len(arrays) == len(roles):
        layer.weights = dict(zip(roles, arrays, strict=True))
    else:
        layer.fault = f"the file has {len(arrays)} arrays of numbers for it; expected {len(roles)}"


def bind_by_name(model: KerasLayer, file: Hdf5File, version: Version) -> None:
    """An .h5 file has a group for each of the outer model's layers, with one list of all its weights."""
    for layer in model.parts:
        group = f"model_weights/{layer.name}"
        paths = [f"{group}/{name}" for name in _weight_names(file.groups.get(group, {}))]
        arrays = [(path, file.arrays[path]) for path in paths if path in file.arrays]
        if layer.parts:
            _deal(layer, arrays, version)
        else:
            _give(layer, [values for _, values in arrays])
    for layer in model.family():
        if layer.twin and _are_equal(layer.weights, layer.twin.weights):
            _share(layer, layer.twin)


def _weight_names(attributes: dict[str, list[str]]) -> list[str]:
    """A long list is stored in numbered pieces."""
    keys = itertools.takewhile(attributes.__contains__, (f"weight_names{n}" for n in itertools.count()))
    return attributes.get("weight_names") or [name for key in keys for name in attributes[key]]


def _deal(outer: KerasLayer, arrays: list[tuple[str, Array]], version: Version) -> None:
    """The list of a nested model or a wrapper has the weights that learn first, and a shared one once."""
    learning, fixed = _by_learning(outer, version)
    slots = learning + fixed
    if len(slots) != len(arrays):
        slots = _without_twins(outer, slots)
    if len(slots) != len(arrays):  # a layer that we don't know has weights too
        for layer in outer.family():
            _give(layer, [values for path, values in arrays if layer.name in path.split("/")[2:-1]])
        return
    # Some versions list them layer by layer, which shows in where the running statistics are.
    named = ["moving_" in path.rpartition("/")[2] for path, _ in arrays]
    if any(named) and named != [slot.role in _STATISTICS for slot in slots]:
        slots = sorted(slots, key={slot: place for place, slot in enumerate(_slots(outer))}.__getitem__)
        if named != [slot.role in _STATISTICS for slot in slots]:
            _fail(outer, "the file lists its weights in an order that does not fit the layers")
            return
    for slot, (_, values) in zip(slots, arrays, strict=True):
        slot.layer.weights[slot.role] = values
    firsts = {(slot.layer.kind, slot.layer.name): slot.layer for slot in slots}
    for layer in outer.family():
        if roles_of(layer) and not layer.weights:
            _share(layer, firsts[layer.kind, layer.name])


def _by_learning(layer: KerasLayer, version: Version) -> tuple[list[_Slot], list[_Slot]]:
    """Keras's `trainable_weights` and `non_trainable_weights`."""
    own = [_Slot(layer, role) for role in roles_of(layer)]
    learning = [slot for slot in own if slot.role not in (*_STATISTICS, *_ADAPTED)]
    fixed = [slot for slot in own if slot not in learning]
    for part in layer.parts:
        more_learning, more_fixed = _by_learning(part, version)
        learning += more_learning
        fixed += more_fixed
    if layer.trainable:
        return learning, fixed
    return [], learning + fixed if version.major == 2 else _slots(layer)


def _without_twins(outer: KerasLayer, slots: Iterable[_Slot]) -> list[_Slot]:
    firsts: dict[KerasLayer, KerasLayer] = {}
    for layer in outer.family():
        firsts.setdefault(layer.twin or layer, layer)
    return [slot for slot in slots if firsts[slot.layer.twin or slot.layer] is slot.layer]


def _are_equal(ours: dict[str, Array], theirs: dict[str, Array]) -> bool:
    return ours.keys() == theirs.keys() and all(
        ours[role].shape == theirs[role].shape
        and all(map(np.array_equal, in_pieces(ours[role]), in_pieces(theirs[role])))
        for role in ours
    )


def _share(layer: KerasLayer, first: KerasLayer) -> None:
    layer.weights, layer.derived, layer.fault = first.weights, first.derived, first.fault


def bind_by_class(model: KerasLayer, file: Hdf5File) -> None:
    """A .keras file's groups nest as the layers do, and are named by class: dense, dense_1 and so on."""
    _Groups(file).bind(model, "")


class _Groups:
    def __init__(self, file: Hdf5File) -> None:
        # Some versions write Windows's separator.
        self._arrays = {path.replace("\\", "/"): values for path, values in file.arrays.items()}
        self._members: dict[str, set[str]] = defaultdict(set)
        for path in file.groups:
            parent = ""
            for name in re.split(r"[\\/]", path, maxsplit=100):
                self._members[parent].add(name)
                parent += f"{name}/"

    def bind(self, layer: KerasLayer, group: str) -> None:
        if layer.kind in MODELS:
            container = next((name for name in _CONTAINERS if name in self._members[group]), "layers")
            self._bind_layers(layer.parts, f"{group}{container}/")
        elif layer.parts:
            for part, name in zip(layer.parts, _WRAPPED[layer.kind], strict=True):
                self._bind_wrapped(part, group, name)
        else:
            group += "cell/vars/" if layer.kind in RECURRENT else "vars/"
            paths = itertools.takewhile(self._arrays.__contains__, (f"{group}{n}" for n in itertools.count()))
            _give(layer, [self._arrays[path] for path in paths])

    def _bind_wrapped(self, part: KerasLayer, group: str, name: str) -> None:
        if part.twin and name not in self._members[group]:
            _share_all(part, part.twin)
        else:
            self.bind(part, f"{group}{name}/")

    def _bind_layers(self, layers: Sequence[KerasLayer], container: str) -> None:
        groups, by_class = defaultdict(list), defaultdict(list)
        for name in sorted(self._members[container], key=lambda name: (len(name), name)):
            groups[re.sub(r"_\d+$|_", "", name)].append(name)
        for layer in layers:
            by_class[str(layer.entry["class_name"]).replace("_", "").lower()].append(layer)
        places: dict[KerasLayer, str] = {}
        for kind, alike in by_class.items():
            if len(alike) != len(groups[kind]):  # a layer that two models share is stored in the first
                alike = [layer for layer in alike if not layer.twin]
            if len(alike) == len(groups[kind]):
                places |= zip(alike, groups[kind], strict=True)
        for layer in layers:
            if layer in places:
                self.bind(layer, f"{container}{places[layer]}/")
            elif layer.twin:
                _share_all(layer, layer.twin)
            else:
                _fail(layer, "the file's groups of weights do not match its layers")


def _share_all(layer: KerasLayer, first: KerasLayer) -> None:
    for ours, theirs in zip(layer.family(), first.family(), strict=True):
        _share(ours, theirs)
