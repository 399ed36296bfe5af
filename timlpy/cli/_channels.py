"""The size of each channel of the training data: for `--normalize`, and to tell where it is needed."""

from __future__ import annotations

import math
import warnings
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

import timlpy as tl
from timlpy._support.checks import listed_names
from timlpy.datasets._folder import ClassFolder
from timlpy.datasets._samples import Samples

from ._data import Data
from ._model import input_shapes, with_inputs
from ._named import Named

_PIECE_VALUES = 1 << 18
_VALUES_TO_JUDGE = 1 << 21
_UNEVEN_RATIO = 20


class _Statistics(NamedTuple):
    """One value a channel."""

    mean: NDArray[np.float64]
    deviation: NDArray[np.float64]
    span: NDArray[np.float64]


def normalized(net: tl.Network, data: Data, name: str) -> tl.Network:
    """The network with Inputs that give each channel of this data a mean of 0 and a deviation of 1."""
    if _loss_inputs(net).issuperset(net.inputs):
        raise ValueError(
            f"--normalize would change the loss 'minimize', which reads {listed_names(net.inputs)} as it is"
        )
    if isinstance(data, ClassFolder):
        changes = {net.inputs[0]: _normalizing(net, net.inputs[0], (x for x, _ in data), name)}
    else:
        changes = {
            key: _normalizing(net, key, _pieces(x), label) for key, x, label in _arrays(net, data, name)
        }
    # A model that goes on with the same data keeps its optimiser's state.
    if all(_same(net[key]._arguments()[what], new[what]) for key, new in changes.items() for what in new):
        return net
    return with_inputs(net, changes)


def _arrays(net: tl.Network, data: Samples | Named, name: str) -> list[tuple[str, NDArray[Any], str]]:
    """Each input's name, its samples, and what messages call them; but not those that a loss reads."""
    if isinstance(data, Named):
        arrays = [(key, x, f"{name}, {key!r}") for key, x in data.x.items()]
    else:
        arrays = [(net.inputs[0], data.x, name)]
    kept = _loss_inputs(net)
    return [each for each in arrays if each[0] not in kept]


def _loss_inputs(net: tl.Network) -> set[str]:
    """The Inputs that reach a minimized output with no learned matrix between: its targets and weights."""
    names = {loss.output.name for loss in net._session.losses if not loss.takes_targets}
    for layer in reversed(net.layers):
        if layer.name in names and not (layer.trainable and layer._traits.mixes_channels):
            names.update(layer.inputs)
    return names.intersection(net.inputs)


def _normalizing(net: tl.Network, key: str, pieces: Iterable[NDArray[Any]], name: str) -> dict[str, Any]:
    """The mean and the scale for the input `key`."""
    shape, axis = input_shapes(net)[key], channel_axis(net, key)
    mean, deviation, span = _measure(pieces, axis)
    if not np.isfinite(span).all():
        raise ValueError(f"{name}: channel {np.isfinite(span).argmin()} is not finite everywhere")
    if axis != _inputs_axis(shape):
        # An Input's scale can't vary along this axis, but its mean may be a whole sample.
        if len(shape) == 2:
            raise ValueError(
                f"--normalize: the model takes its channels first, as {shape}, and an Input scales a "
                "sequence only along its last axis; normalise the data itself"
            )
        mean, deviation = np.broadcast_to(mean, shape), np.sqrt(np.mean(deviation**2, keepdims=True))
        span = span.max(keepdims=True)
    scale = (1 / np.where((span > 0) & (deviation > 1e-30), deviation, 1)).astype(np.float32)
    return {"mean": mean.astype(np.float32), "scale": scale.item() if scale.size == 1 else scale}


def evened(net: tl.Network, data: Data, name: str, *, is_scaled: bool) -> tl.Network:
    """The network, `normalized` if it could not learn otherwise. `is_scaled` says that the user chose how."""
    if isinstance(data, ClassFolder):
        return net
    columns = data.columns if isinstance(data, Samples) else None
    complaints = (_unevenness(net, key, x, label, columns) for key, x, label in _arrays(net, data, name))
    complaint = next(filter(None, complaints), None)
    if complaint is None:
        return net
    if is_scaled or net._progress.step:
        warnings.warn(f"{complaint}; --normalize would even them out", stacklevel=1)
        return net
    if not _starts_from_random(net):  # another scale would spoil weights that were trained elsewhere
        raise ValueError(
            f"{complaint}; pass --normalize, or --no-normalize if the weights expect such values"
        )
    print("the data's channels differ widely, so the model normalises them")
    return normalized(net, data, name)


def _starts_from_random(net: tl.Network) -> bool:
    """Whether the first weights are still those that the seed drew. No others are allocated."""
    if net.dtype != "float32" or any(layer.quantization for layer in net.layers):
        return False
    fresh = tl.Network([layer._detached_copy() for layer in net.layers], seed=net.seed)
    for layer in net.layers:
        for key, held in layer._parameters.items():
            return np.array_equal(held.read(), fresh[layer.name]._parameters[key].read())
    return True


def _unevenness(
    net: tl.Network, key: str, x: NDArray[Any], name: str, columns: list[str] | None
) -> str | None:
    """Names a channel that reaches the first weights far smaller than others, or than its own offset."""
    settings, axis = net[key]._arguments(), channel_axis(net, key)
    if x.dtype == np.uint8 or axis != _inputs_axis(x.shape[1:]):
        return None
    if isinstance(_first_reader(net, key), tl.BatchNorm | tl.Scale):
        return None
    mean, deviation, span = _measure(_pieces(x[:: x.size // _VALUES_TO_JUDGE + 1]), axis)
    offset = np.asarray(0 if settings["mean"] is None else settings["mean"], np.float64)
    if offset.ndim > 1:
        offset = _measure([offset[None]], axis).mean
    if not np.isfinite(span).all() or not span.any():
        return None
    scale = np.abs(np.ravel(settings["scale"]))
    size = np.hypot(mean - offset, deviation) * scale
    # A pixel at the edge is seldom lit: its deviation is small, though its values are not.
    spread = np.where(span > 0, np.maximum(deviation, span / 8) * scale, np.inf)
    if np.count_nonzero(spread * _UNEVEN_RATIO < size.max()) <= np.count_nonzero(span) // 8:
        return None
    small, large = int(spread.argmin()), int(size.argmax())
    names = columns if columns and len(columns) == len(span) else range(len(span))
    return (
        f"{name}: channel {names[small]!r} varies by about {deviation[small]:.3g}, while channel "
        f"{names[large]!r} has values of about {np.hypot(mean, deviation)[large]:.3g}, so training would "
        "hardly see the smaller"
    )


def _inputs_axis(shape: tuple[int, ...]) -> int:
    """The axis of a sample along which an Input's mean and scale vary."""
    return 0 if len(shape) == 3 else len(shape) - 1


def _first_reader(net: tl.Network, key: str) -> object:
    return next((layer for layer in net.layers if key in layer.inputs), None)


def channel_axis(net: tl.Network, key: str) -> int:
    """Another than the Input's where an imported model first turns its samples over."""
    shape = input_shapes(net)[key]
    if len(shape) == 3 and shape[0] not in (1, 3) and shape[2] in (1, 3):
        return 2
    if len(shape) == 2 and isinstance(_first_reader(net, key), tl.Transpose):
        return 0
    return _inputs_axis(shape)


def _same(held: Any, wanted: Any) -> bool:
    return held is not None and np.array_equal(np.ravel(held).astype(np.float32), np.ravel(wanted))


def _pieces(x: NDArray[Any]) -> Iterator[NDArray[Any]]:
    rows = max(1, _PIECE_VALUES // math.prod(x.shape[1:]))
    return (x[start : start + rows] for start in range(0, len(x), rows))


def _measure(pieces: Iterable[NDArray[Any]], axis: int) -> _Statistics:
    """Each piece's squares are taken about its own mean, so that a large offset costs no digits."""
    count = 0
    mean, squares, low, high = np.zeros(1), np.zeros(1), np.full(1, np.inf), np.full(1, -np.inf)
    with np.errstate(all="ignore"):
        for piece in pieces:
            values = np.moveaxis(piece, axis + 1, 0).astype(np.float64, order="C")
            values = values.reshape(len(values), -1)
            added, shift = values.shape[1], values.mean(axis=1) - mean
            squares = squares + added * (values.var(axis=1) + shift**2 * count / (count + added))
            count += added
            mean = mean + shift * added / count
            low, high = np.minimum(low, values.min(axis=1)), np.maximum(high, values.max(axis=1))
        return _Statistics(mean, np.sqrt(squares / count), high - low)
