"""The samples that `quantize` and `compare` are given, kept so that they can be run again and again."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from timlpy._backends.protocol import Engine
from timlpy._layers.weights import RecurrentState
from timlpy._session.finite import first_not_finite
from timlpy._session.samples import Arrays, Inputs
from timlpy._session.session import Session
from timlpy._support.mapped import RESIDENT_BYTES, Spool, gathered
from timlpy.layers import Layer

_PIECE_VALUES = 1 << 16  # of the inputs and outputs; their errors are summed as float64


class Piece(NamedTuple):
    """Some of the samples. Unless it `goes_on` from the piece before, stateful layers start from zero."""

    rows: slice
    stored: Arrays
    goes_on: bool

    @property
    def size(self) -> int:
        return len(self.stored[0])

    def read(self) -> Arrays:
        return tuple(map(gathered, self.stored))


class Samples:
    """Finite samples, in `pieces`. Those of a stream are copied to a temporary file, as it may not repeat.

    A stream's batch goes on from the states that the last one left wherever `predict` could: where the
    two are of one size, which fits.
    """

    def __init__(self, caller: str, x: Any, session: Session) -> None:
        inputs = Inputs(session.inputs)
        is_stateful, most = bool(states_of(session.layers)), session.options.max_batch_size
        if not is_stateful:
            shapes = [layer._raw_shape for layer in session.inputs] + [
                each._shape for each in session.outputs
            ]
            most = max(_PIECE_VALUES // sum(map(math.prod, shapes)), min(session.threads, most))
        self._spool = Spool(RESIDENT_BYTES)
        self._labels: list[Any] = []
        self.pieces: list[Piece] = []
        self.count = last = 0
        batches = _batches(x, inputs)
        for batch, labels in batches:
            arrays = inputs.check(batch)
            self._require_finite(caller, inputs.names, arrays)
            if not isinstance(x, (list, tuple)) and not isinstance(batches, list):
                arrays = tuple(map(self.keep, arrays))
            size = len(arrays[0])
            for start in range(0, size, most):
                rows = slice(self.count + start, self.count + min(start + most, size))
                stored = tuple(array[start : start + most] for array in arrays)
                self.pieces.append(Piece(rows, stored, is_stateful and size == last <= most))
            self._labels.append(_labels_of(labels, size))
            self.count, last = self.count + size, size
        if not self.count:
            raise ValueError(f"{caller}: x gave no batches; expected a few hundred samples")

    def keep(self, array: NDArray[Any]) -> NDArray[Any]:
        """A copy that takes next to no memory. Read it with `gathered`."""
        return self._spool.copy(array, array.dtype)

    def close(self) -> None:
        self._spool.close()

    def labels(self, output: str) -> NDArray[Any] | None:
        """An output's label for each sample, if `x` came with such labels."""
        parts = [each.get(output, each.get(None)) for each in self._labels]
        return None if any(part is None for part in parts) else np.concatenate(parts)

    def _require_finite(self, caller: str, names: Sequence[str], arrays: Arrays) -> None:
        for name, array in zip(names, arrays, strict=True):
            if found := first_not_finite(array):
                raise ValueError(
                    f"{name}: sample {self.count + found[0]} holds {found[1]}; {caller} needs finite samples"
                )


def states_of(layers: Iterable[Layer]) -> list[RecurrentState]:
    return [layer._state for layer in layers if layer._state is not None]


@contextmanager
def restored(states: Sequence[RecurrentState]) -> Iterator[None]:
    """Puts the states back as they were."""
    saved = [state.block.array.copy() for state in states]
    rows = [state.rows for state in states]
    try:
        yield
    finally:
        for state, values, count in zip(states, saved, rows, strict=True):
            state.block.array[:], state.rows = values, count


def run(
    session: Session, engine: Engine, pieces: Iterable[Piece], shapes: Sequence[tuple[int, ...]]
) -> Iterator[tuple[Piece, list[NDArray[np.float32]]]]:
    """What an engine of the session gives for each piece, in these shapes. Its states end as they began."""
    batch, states = session.options.max_batch_size, states_of(session.layers)
    with restored(states):
        for piece in pieces:
            if not piece.goes_on:
                for state in states:
                    state.reset()
            arrays = piece.read()
            outputs = [np.zeros((piece.size, *shape), np.float32) for shape in shapes]
            for start in range(0, piece.size, batch):
                rows = slice(start, start + batch)
                engine.predict([x[rows] for x in arrays], [y[rows] for y in outputs], session.threads_now())
            yield piece, outputs


def _labels_of(y: Any, size: int) -> dict[str | None, NDArray[Any]]:
    """By the output's name, or None for any. Only a whole number for each sample is a label."""
    labels = {}
    for name, given in y.items() if isinstance(y, Mapping) else [(None, y)]:
        if isinstance(given, (list, tuple)) or hasattr(given, "__array__"):
            values = np.asarray(given)
            if (
                values.shape in ((size,), (size, 1))
                and values.dtype.kind in "biuf"
                and is_whole(values).all()
            ):
                labels[name] = values.flatten()
    return labels


def is_whole(samples: NDArray[Any]) -> NDArray[np.bool_]:
    """For each sample, whether it holds only whole numbers."""
    if samples.dtype.kind != "f":
        return np.ones(len(samples), bool)
    return np.asarray((samples == np.floor(samples)).reshape(len(samples), -1).all(axis=1))


def _batches(x: Any, inputs: Inputs) -> Iterable[tuple[Any, Any]]:
    """(x, y) pairs, where y may be None: from arrays, such a pair, or a stream of either."""

    def is_batch(item: Any) -> bool:
        depth = 0
        while isinstance(item, (tuple, list)) and item:
            item, depth = item[0], depth + 1
        return isinstance(item, Mapping) or depth + np.ndim(item) > len(inputs.each[0].shape)

    def pair_of(item: Any) -> tuple[Any, Any]:
        if isinstance(item, (tuple, list)) and item and is_batch(item[0]):
            return item[0], item[1] if len(item) > 1 else None
        return item, None

    if isinstance(x, tuple) and len(x) == 2 and not isinstance(x[0], tuple):
        return [pair_of(x)]
    if isinstance(x, (list, tuple)):
        is_stream = bool(x) and is_batch(x[0])
    else:
        is_stream = isinstance(x, Iterable) and not (
            isinstance(x, (Mapping, str, bytes)) or hasattr(x, "__array__")
        )
    return map(pair_of, x) if is_stream else [(x, None)]
