"""Makes the narrower layers, under the whole ones' names. Their weights are cut out at first use."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from timlpy._compiler.narrow.liveness import Liveness, is_depthwise
from timlpy._compiler.narrow.sums import Mask, Sums, biases_of, is_swapped
from timlpy._compiler.narrow.values import NotFiniteError, values_of
from timlpy._compiler.request import Request
from timlpy._layers.integers import changes_gains, slope_integers
from timlpy._layers.weights import Parameter
from timlpy._numbers.formats import FLOAT32
from timlpy._numbers.packing import Packing, swap_channels
from timlpy.layers import Layer

_Pieces = Callable[[], Iterator[NDArray[Any]]]


def narrowed(request: Request) -> Request:
    """Without its dead channels; or itself, if it has none. The caller holds the weights' lock."""
    return with_layers(request, narrowed_layers(request))


def with_layers(request: Request, layers: Sequence[Layer]) -> Request:
    """The request with these narrower layers in place of those of the same names."""
    if not layers:
        return request
    named = {layer.name: layer for layer in (*request.layers, *layers)}
    return replace(request.over(tuple(named.values())), whole=request)


def narrowed_layers(request: Request) -> list[Layer]:
    """A new layer for each that loses some channels of its inputs or its output."""
    if request.simulation or changes_gains(request.layers, request.outputs):
        return []
    try:
        with np.errstate(all="ignore"):
            liveness = Liveness(request.layers, [each.name for each in request.outputs], _fixed(request))
    except NotFiniteError:
        return []
    named, changed = {layer.name: layer for layer in request.layers}, []
    for layer in request.layers:
        if not all(liveness.kept[name].all() for name in (layer.name, *layer.inputs)):
            named[layer.name] = _narrower(layer, [named[name] for name in layer.inputs], liveness)
            changed.append(named[layer.name])
    return changed


def _fixed(request: Request) -> set[str]:
    """In training: the layers that learn or pass gradients back, and dropout, whose masks go by position."""
    changed, passes_back = set(request.changed), set[str]()
    for layer in request.layers:
        if changed.intersection(layer._parameters.values()) or passes_back.intersection(layer.inputs):
            passes_back.add(layer.name)
    return passes_back | {
        each.name for each in request.layers if request.training and each._kind == "dropout"
    }


def _narrower(layer: Layer, sources: list[Layer], liveness: Liveness) -> Layer:
    inputs, outputs = liveness.kept[layer.inputs[0]], liveness.kept[layer.name]
    sums, changes = liveness.sums.get(layer.name), dict[str, Any]()
    pieces: dict[str, _Pieces] = {
        key: partial(_rows, each, outputs) for key, each in layer._parameters.items()
    }
    if sums:
        changes["channel"] = int(outputs.sum())
        pieces["weight"] = partial(_filters, sums, inputs, outputs)
        if is_depthwise(sums):
            changes["groups"] = int(inputs.sum())
        elif sums.folded[~inputs].any():
            changes["bias"] = True
            pieces["bias"] = partial(_biases, sums, inputs, outputs)
    elif layer._traits.stream == "reshape":
        shape = list(layer._shape)
        shape[liveness.maps[layer.name].axis] = int(outputs.sum())
        changes["shape"] = shape
    twin = layer._detached_copy(**changes)
    if twin._quantized and layer._parameters and layer._kind == "nonlinear":
        # By default, the largest slope decides how all are rounded.
        slope = slope_integers(layer, values_of(layer._parameters["weight"]))[1]
        twin._quantized = twin._quantized._replace(inner={"slope": slope})
    if numbers := twin._quantized:
        read = zip(numbers.input_gains, layer.inputs, strict=False)
        twin._quantized = numbers._replace(
            gains=_kept(numbers.gains, outputs),
            input_gains=tuple(_kept(gains, liveness.kept[name]) for gains, name in read),
        )
    twin._connect(layer.name, sources, layer.max_batch_size, FLOAT32.nbytes(1), layer._shared, layer._lock)
    for key, spec in twin._stored_specs().items():
        label, recipe, element = f"{layer.name}.{key}", partial(_write, pieces[key]), spec.element or FLOAT32
        twin._parameters[key] = Parameter(label, spec.packing, recipe, learned=spec.learned, element=element)
    return twin


def _kept(gains: bytes, kept: Mask) -> bytes:
    return bytes(itertools.compress(gains, kept))


def _write(pieces: _Pieces, packing: Packing, storage: NDArray[Any]) -> None:
    start = 0
    for piece in filter(len, pieces()):
        # A bias that passes its bits wraps, as the sum that it is part of does.
        packing.pack(piece.astype(storage.dtype).reshape(-1, *packing.shape[1:]), storage, start)
        start += len(piece)


def _rows(parameter: Parameter, kept: Mask) -> Iterator[NDArray[Any]]:
    yield values_of(parameter)[kept]


def _filters(sums: Sums, inputs: Mask, outputs: Mask) -> Iterator[NDArray[Any]]:
    groups = int(inputs.sum()) if is_depthwise(sums) else sums.groups
    for rows, weights in sums.filters():
        kept = weights[sums.by_row(inputs, rows) & outputs[rows, None]]
        kept = kept.reshape(-1, int(inputs.sum()) // groups, weights.shape[2])
        yield swap_channels(kept, groups) if is_swapped(sums.layer) else kept


def _biases(sums: Sums, inputs: Mask, outputs: Mask) -> Iterator[NDArray[Any]]:
    """With the shares of the constant channels that are left out."""
    dtype = np.int64 if sums.layer._quantized else np.float64
    biases, constants = biases_of(sums.layer).astype(dtype), np.where(inputs, 0, sums.folded).astype(dtype)
    for rows, weights in sums.filters():
        biases[rows] += (weights.sum(axis=2, dtype=dtype) * sums.by_row(constants, rows)).sum(axis=1)
    yield biases[outputs]
