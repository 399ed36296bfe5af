"""The size of each channel of the training data: for `--normalize`, and for the warning that names it."""

from __future__ import annotations

import math
import warnings
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

import timlpy as tl
from timlpy.datasets import ImageFolder

from ._data import Data
from ._model import input_shape, with_input

_PIECE_VALUES = 1 << 18
_VALUES_TO_JUDGE = 1 << 21
_UNEVEN_RATIO = 20


class _Statistics(NamedTuple):
    """One value a channel."""

    mean: NDArray[np.float64]
    deviation: NDArray[np.float64]
    span: NDArray[np.float64]


def normalized(net: tl.Network, data: Data, name: str) -> tl.Network:
    """The network with an Input that gives each channel of this data a mean of 0 and a deviation of 1."""
    shape, axis = input_shape(net), _channel_axis(net)
    pieces = (x for x, _ in data) if isinstance(data, ImageFolder) else _pieces(data.x)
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
    wanted = {"mean": mean.astype(np.float32), "scale": scale.item() if scale.size == 1 else scale}
    # A model that goes on with the same data keeps its optimiser's state.
    held = net.layers[0]._arguments()
    if all(_same(held[key], value) for key, value in wanted.items()):
        return net
    return with_input(net, net.layers[1:], wanted)


def warn_if_uneven(net: tl.Network, data: Data, name: str) -> None:
    """Where some channels reach the first weights far smaller than others, or than their own offset."""
    if (
        isinstance(data, ImageFolder)
        or data.x.dtype == np.uint8
        or _channel_axis(net) != _inputs_axis(data.x.shape[1:])
    ):
        return
    if any(isinstance(layer, tl.BatchNorm | tl.Scale) for layer in net.layers[1:2]):
        return
    settings, axis = net.layers[0]._arguments(), _channel_axis(net)
    mean, deviation, span = _measure(_pieces(data.x[:: data.x.size // _VALUES_TO_JUDGE + 1]), axis)
    offset = np.asarray(0 if settings["mean"] is None else settings["mean"], np.float64)
    if offset.ndim > 1:
        offset = _measure([offset[None]], axis).mean
    if not np.isfinite(span).all() or not span.any():
        return
    scale = np.abs(np.ravel(settings["scale"]))
    size = np.hypot(mean - offset, deviation) * scale
    # A pixel at the edge is seldom lit: its deviation is small, though its values are not.
    spread = np.where(span > 0, np.maximum(deviation, span / 8) * scale, np.inf)
    if np.count_nonzero(spread * _UNEVEN_RATIO < size.max()) > np.count_nonzero(span) // 8:
        small, large = int(spread.argmin()), int(size.argmax())
        names = data.columns if data.columns and len(data.columns) == len(span) else range(len(span))
        warnings.warn(
            f"{name}: channel {names[small]!r} varies by about {deviation[small]:.3g}, while channel "
            f"{names[large]!r} has values of about {np.hypot(mean, deviation)[large]:.3g}; training will "
            "hardly see the smaller, so pass --normalize",
            stacklevel=1,
        )


def _inputs_axis(shape: tuple[int, ...]) -> int:
    """The axis of a sample along which an Input's mean and scale vary."""
    return 0 if len(shape) == 3 else len(shape) - 1


def _channel_axis(net: tl.Network) -> int:
    """Another than the Input's where an imported model first turns its samples over."""
    shape = input_shape(net)
    if len(shape) == 3 and shape[0] not in (1, 3) and shape[2] in (1, 3):
        return 2
    if len(shape) == 2 and any(isinstance(layer, tl.Transpose) for layer in net.layers[1:2]):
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
