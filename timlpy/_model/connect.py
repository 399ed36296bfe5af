"""Turns a list of layers into a network's own: copied, named, wired, shaped and given their weights."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from timlpy._layers.c_layer import fill_uniform, keyed_hash
from timlpy._layers.known import KnownValues
from timlpy._layers.weights import Parameter, Recipe, WeightSpec
from timlpy._model.integers import check_numbers
from timlpy._numbers.formats import FLOAT16, FLOAT32, Format
from timlpy._numbers.packing import Packing
from timlpy._support.checks import Checker, describe, listed_names
from timlpy._support.limits import MAX_LAYERS
from timlpy._support.locks import ReadWriteLock
from timlpy._support.mapped import PIECE_VALUES
from timlpy.layers import Input, Layer

DTYPES = ("float32", "float16", "int8")
_SPLITMIX_STEP = 0x9E3779B97F4A7C15


@dataclass(frozen=True)
class _Uniform:
    """The recipe for random weights. `rounded` ones have been through float16."""

    key: int
    bound: float
    rounded: bool

    def __call__(self, packing: Packing, storage: NDArray[Any]) -> None:
        fill_uniform(storage, packing, self.key, self.bound, self.rounded)

    def pieces(self, packing: Packing, start: int, stop: int) -> Iterator[NDArray[Any]]:
        """These rows, in PyTorch's order. SplitMix skips ahead by adding to its key."""
        row = packing.inner * packing.taps
        for first in range(start * row, stop * row, PIECE_VALUES):
            piece = np.empty(min(PIECE_VALUES, stop * row - first), np.float32)
            skipped = replace(self, key=(self.key + first * _SPLITMIX_STEP) % 2**64)
            skipped(Packing.plain(1, piece.size), piece)
            yield piece


@dataclass(frozen=True)
class _Constant:
    """The recipe for known values: one number, or an array in a plain packing."""

    values: float | NDArray[np.float32]

    def __call__(self, packing: Packing, storage: NDArray[Any]) -> None:
        storage[: packing.size].reshape(packing.shape)[...] = self.values


def connect(
    layers: Iterable[Layer],
    *,
    max_batch_size: int,
    dtype: str,
    seed: int,
    share: bool = False,
    input_shape: object = None,
    donors: Iterable[Layer] = (),
) -> tuple[Layer, ...]:
    """Checks `layers`, and returns live copies of them. With `share`, the copies hold the same weights.

    A layer that has the name of one of the `donors` takes that one's weights.
    """
    check = Checker("Network")
    max_batch_size = check.integer("max_batch_size", max_batch_size)
    element = float_element(check.choice("dtype", dtype, DTYPES))
    given, by_name = _check_list(layers), {layer.name: layer for layer in donors}
    originals = [by_name.get(layer.name, layer) for layer in given]
    locks = {layer._lock for layer in originals if layer._is_live}
    if share and (len(locks) != 1 or not (by_name or all(layer._is_live for layer in originals))):
        raise ValueError("Network: only the layers of one network can be shared")
    lock = originals[0]._lock if share else ReadWriteLock()

    copies = [layer._detached_copy() for layer in given]
    names = _choose_names(copies)
    inputs_at = {name: index for index, name in enumerate(names) if isinstance(copies[index], Input)}
    for name, shape in shapes_by_name(input_shape, list(inputs_at)).items():
        copies[inputs_at[name]].name = name  # for any error
        copies[inputs_at[name]] = copies[inputs_at[name]]._detached_copy(shape=shape)
    earlier: dict[str, Layer] = {}
    for index, (layer, name) in enumerate(zip(copies, names, strict=True)):
        inputs = () if name in inputs_at else layer._given_inputs or names[index - 1 : index]
        sources = [_find_source(name, source, earlier, names) for source in inputs]
        is_shared = share and originals[index]._is_live
        layer._connect(name, sources, max_batch_size, element.nbytes(1), is_shared, lock)
        earlier[name] = layer
        if layer._quantized:
            check_numbers(layer)
        if element == FLOAT16 and not suits_float16(layer):
            raise ValueError(
                f"{name}: float16 would round its 16-bit counts, and that noise would cover a quiet band; "
                "use float32, or quantize the network"
            )
        if dtype != "int8":
            layer._widened = None
    if dtype == "int8" and not any(layer._quantized or layer._widened for layer in copies):
        raise ValueError(
            "Network: dtype 'int8' needs scales that are measured on samples; use net.quantize(x)"
        )

    keys = _unused_keys(seed, originals)
    with ExitStack() as held:
        # All at once, so that no update lands between two layers; in one order, to avoid deadlock.
        for source_lock in sorted(locks, key=id):
            held.enter_context(source_lock.reading())
        for original, layer in zip(originals, copies, strict=True):
            _give_weights(layer, original, keys, element, share=share)
    for index in inputs_at.values():
        _give_constants(copies[index], originals[index], share)
    return tuple(copies)


def suits_float16(layer: Layer) -> bool:
    return not (layer._traits.is_front_end or layer._kind == "micro_frontend")


def float_element(dtype: str) -> Format:
    """That of a network's float layers, of which an int8 network may have some."""
    return FLOAT16 if dtype == "float16" else FLOAT32


def shapes_by_name(input_shape: object, inputs: list[str]) -> dict[str, Any]:
    """The new shapes that `input_shape` gives: one for a lone input, or a dict for any of several."""
    if input_shape is None:
        return {}
    if not isinstance(input_shape, Mapping):
        if len(inputs) > 1:
            raise ValueError(f"input_shape must be a dict by name, as the inputs are {listed_names(inputs)}")
        return {inputs[0]: input_shape}
    if unknown := [name for name in input_shape if name not in inputs]:
        raise ValueError(
            f"input_shape names {listed_names(unknown)}, but the inputs are {listed_names(inputs)}"
        )
    return dict(input_shape)


def _check_list(layers: Iterable[Layer]) -> list[Layer]:
    if isinstance(layers, (str, bytes)) or not isinstance(layers, Iterable):
        raise TypeError(f"Network: layers must be a list of layers, not {describe(layers)}")
    found = list(itertools.islice(layers, MAX_LAYERS + 1))
    if len(found) > MAX_LAYERS:
        raise ValueError(f"Network: found more than the limit of {MAX_LAYERS:,} layers")
    if not found:
        raise ValueError("Network: found no layers; expected at least an Input")
    for index, layer in enumerate(found):
        if not isinstance(layer, Layer):
            hint = f"; write {layer.__name__}(...)" if isinstance(layer, type) else ""
            raise TypeError(f"Network: layers[{index}] must be a layer, not {describe(layer)}{hint}")
        if index == 0 and not isinstance(layer, Input):
            raise ValueError(f"Network: the first layer must be an Input, not {layer!r}")
    return found


def _choose_names(layers: list[Layer]) -> tuple[str, ...]:
    """Keeps the given names, and calls each other layer by its kind and the lowest free ordinal."""
    given: dict[str, int] = {}
    for index, layer in enumerate(layers):
        if layer.name is not None and given.setdefault(layer.name, index) != index:
            raise ValueError(
                f"{layer.name}: layers[{given[layer.name]}] and layers[{index}] both have this name; "
                "names must be unique"
            )

    def free_names(kind: str) -> Iterator[str]:
        return (name for ordinal in itertools.count(1) if (name := f"{kind}{ordinal}") not in given)

    free = {kind: free_names(kind) for kind in {layer._kind for layer in layers}}
    return tuple(layer.name or next(free[layer._kind]) for layer in layers)


def _find_source(reader: str, name: str, earlier: dict[str, Layer], names: tuple[str, ...]) -> Layer:
    if name in earlier:
        return earlier[name]
    if name in names:
        raise ValueError(
            f"{reader}: its input {name!r} does not come before it; inputs must be earlier layers"
        )
    latest = ", ".join(list(earlier)[-8:])
    raise ValueError(f"{reader}: its input {name!r} names no layer; the layers just before it are {latest}")


def _unused_keys(seed: int, originals: list[Layer]) -> Iterator[int]:
    """The seed's random streams, less those that weights taken from other networks were drawn from."""
    recipes = (parameter.recipe for layer in originals for parameter in layer._parameters.values())
    taken = {recipe.key for recipe in recipes if isinstance(recipe, _Uniform)}
    root = 0
    for shift in range(0, max(seed.bit_length(), 1), 64):
        root = keyed_hash(root, (seed >> shift) % 2**64)
    return (key for index in itertools.count() if (key := keyed_hash(root, index)) not in taken)


def _give_weights(
    layer: Layer, original: Layer, keys: Iterator[int], element: Format, *, share: bool
) -> None:
    for key, spec in layer._stored_specs().items():
        label = f"{layer.name}.{key}"
        stored = spec.element or (FLOAT32 if spec.packing.kind == "plain" else element)
        source = original._parameters.get(key)
        if source is not None and source.shape != spec.packing.shape:
            raise ValueError(
                f"{layer.name}: its {key} has shape {source.shape}, but its new input, "
                f"{layer._describe_inputs()}, needs {spec.packing.shape}; "
                "put a new layer in its place, or pool globally before it"
            )
        if share and source is not None:
            if source.element != stored:
                raise ValueError(f"{label}: shared weights keep their dtype; make a copy to convert them")
            layer._parameters[key] = source
            continue

        recipe = _new_recipe(spec, keys) if source is None else source.recipe
        if stored == FLOAT16 and isinstance(recipe, _Uniform):
            recipe = replace(recipe, rounded=True)
        is_fixed = layer._origins is not None and layer._origins.fixed and key in layer._origins.unnamed
        parameter = Parameter(
            label, spec.packing, recipe, learned=spec.learned and not is_fixed, element=stored
        )
        parameter.untrained = source is not None and source.untrained
        if key in original._waiting:
            parameter.recipe = None
            parameter.write(original._waiting[key])
        elif source is not None and source.allocated:
            parameter.recipe = None  # the values are known: drawing others first would be wasted
            parameter.copy_from(source)
            parameter.recipe = None if isinstance(recipe, KnownValues) else recipe
        elif isinstance(recipe, KnownValues):
            recipe.defer(parameter)
        layer._parameters[key] = parameter


def _new_recipe(spec: WeightSpec, keys: Iterator[int]) -> Recipe | None:
    if spec.fan_in:
        return _Uniform(next(keys), 1 / math.sqrt(spec.fan_in), rounded=False)
    return _Constant(spec.value) if spec.value else None


def _give_constants(layer: Layer, original: Layer, share: bool) -> None:
    """Stores the Input's mean and scale, where they are arrays, with channels last as the maps have them."""
    assert isinstance(layer, Input) and isinstance(original, Input)
    if layer._quantized:  # its plan has them as a table
        return
    for key, values in layer._arguments().items():
        if isinstance(values, np.ndarray) and share:
            layer._constants[key] = original._constants[key]
        elif isinstance(values, np.ndarray):
            if values.ndim > 1:
                values = values.transpose(1, 2, 0) if values.ndim == 3 else values[:, np.newaxis]
            packing = Packing.plain(*values.shape)
            layer._constants[key] = Parameter(
                f"{layer.name}.{key}", packing, _Constant(values), learned=False
            )
