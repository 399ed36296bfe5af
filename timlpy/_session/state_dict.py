"""Giving and taking weights by name, in our style or in PyTorch's."""

from __future__ import annotations

from collections.abc import Collection, Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from timlpy._layers.integers import public_keys, real_values
from timlpy._layers.weights import Parameter
from timlpy._session import torch_style
from timlpy._session.session import Session
from timlpy._support.checks import Checker, listed_names
from timlpy._support.interrupts import Uninterrupted
from timlpy.layers import Layer

_check = Checker("load_state_dict")
_STYLES = ("timl", "torch")


def state_dict(session: Session, style: object) -> dict[str, NDArray[Any]]:
    if Checker("state_dict").choice("style", style, _STYLES) == "torch":
        return torch_style.tensors(session.layers)
    return _real_weights(session.layers)


def _real_weights(layers: Iterable[Layer]) -> dict[str, NDArray[Any]]:
    return {f"{layer.name}.{key}": real_values(layer, key) for layer in layers for key in public_keys(layer)}


def load_state_dict(session: Session, state: Any, skip: Iterable[str], style: object) -> None:
    """Replaces the weights of all layers but those in `skip`, or raises and replaces none."""
    arrays = arrays_in(state, session, skip, style)
    arrays = {each: each.check(values.reshape(each.shape)) for each, values in arrays.items()}
    for parameter in arrays:
        _ = parameter.block  # a lack of memory must show before the first change
    with session.lock, Uninterrupted(), session.weights.writing():
        for parameter, values in arrays.items():
            parameter.write(values)


def arrays_in(
    state: Any, session: Session, skip: Iterable[str], style: object = None
) -> dict[Parameter, NDArray[Any]]:
    """Views of each parameter's values in a state dict. All axes but the first may be split."""
    if not hasattr(state, "keys"):
        raise TypeError(_check.message("its argument", "a dict of arrays", state))
    is_collection = isinstance(skip, Iterable) and not isinstance(skip, str)
    names = set(_check.names("skip", list(skip) if is_collection else skip))
    skipped = _skipped(session.layers, names)
    integers = [layer for layer in session.layers if layer._quantized and layer not in skipped]
    _require_unchanged(state, integers)
    skipped += integers
    layers = [layer for layer in session.layers if layer not in skipped]
    ignored = {name for entry in torch_style.entries(skipped) for name in entry.origin.names}
    names |= {layer.name for layer in skipped}

    def counts(key: object) -> bool:
        layer, _, suffix = str(key).rpartition(".")
        return layer not in names and suffix != torch_style.COUNTER and key not in ignored

    given = dict.fromkeys(filter(counts, state.keys()))
    ours = {f"{layer.name}.{key}": each for layer in layers for key, each in layer._parameters.items()}
    entries, constants = list(torch_style.entries(layers)), torch_style.constants(session.layers)
    theirs = dict.fromkeys(name for entry in entries for name in entry.origin.names)
    if style is None:
        ahead = len(given.keys() ^ ours) - len((given.keys() - constants) ^ theirs.keys())
        is_torch = ahead > 0 or (ahead == 0 and _looks_like_torch(state, entries, constants))
        if not is_torch and given.keys() != ours.keys():
            torch_style.require_names(layers, "load_state_dict")  # the likelier cause
        style = "torch" if is_torch else "timl"
    if _check.choice("style", style, _STYLES) == "timl":
        _require_keys(given, ours)
        return {parameter: parameter.check_shape(state[key]) for key, parameter in ours.items()}
    with session.weights.reading():
        torch_style.require_a_module(layers, "load_state_dict")
    _require_keys([key for key in given if key not in constants], theirs)
    _require_constants(state, {name: constants[name] for name in constants if name in given})
    return {each.parameter: torch_style.values_for(each, state) for each in entries}


def _skipped(layers: Iterable[Layer], names: set[str]) -> list[Layer]:
    """The layers that have these names, or whose weights came from modules that have them."""
    known = {layer: {layer.name} for layer in layers}
    for entry in torch_style.entries(list(known)):
        known[entry.layer].update(name.rpartition(".")[0] for name in entry.origin.names)
    if unknown := names.difference(*known.values()):
        raise ValueError(
            f"load_state_dict: skip names {listed_names(sorted(unknown))}, but there is no such layer"
        )
    return [layer for layer, own in known.items() if own & names]


def _looks_like_torch(state: Any, entries: list[torch_style.Entry], constants: Collection[str]) -> bool:
    """For keys that fit both styles, which may still differ in shapes, or in the order of some columns."""
    keys = set(state.keys())
    moved = [
        entry
        for entry in entries
        if entry.origin.axes or entry.origin.shape not in (None, entry.parameter.shape)
    ]
    if not keys.isdisjoint(constants):
        return True
    for _, parameter, origin in moved:
        if origin.names[0] not in keys:
            return False
        if origin.shape != parameter.shape:
            return bool(np.shape(state[origin.names[0]]) == origin.shape)
    return bool(moved) and (
        isinstance(state, torch_style.TorchStyle)
        or any(str(key).endswith(torch_style.COUNTER) for key in keys)
        or type(state[moved[0].origin.names[0]]).__module__.partition(".")[0] == "torch"
    )


def _require_unchanged(state: Any, integers: Iterable[Layer]) -> None:
    """An int8 layer's keys may be left out, or hold what it has already."""
    for layer in integers:
        for key, values in _real_weights([layer]).items():
            if key in state.keys() and not np.array_equal(np.asarray(state[key]), values):  # noqa: SIM118
                raise ValueError(
                    f"load_state_dict: {key} differs, but an int8 layer's weights cannot change; "
                    "change the float network's, and quantize that"
                )


def _require_keys(given: Collection[str], wanted: Collection[str]) -> None:
    faults = []
    if absent := set(wanted).difference(given):
        faults.append(f"found nothing for {listed_names([key for key in wanted if key in absent])}")
    if stray := [key for key in given if key not in wanted]:
        faults.append(f"found {listed_names(stray)}, which the network does not have")
    if faults:
        raise ValueError(f"load_state_dict: {'; '.join(faults)}")


def _require_constants(state: Any, constants: dict[str, NDArray[Any]]) -> None:
    for name, values in constants.items():
        if not np.array_equal(np.asarray(state[name]), values, equal_nan=True):
            raise ValueError(
                f"load_state_dict: {name!r} differs from the ONNX file's, which became part of the "
                "network's arithmetic; export the module again"
            )
