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
from timlpy._support.checks import Checker
from timlpy._support.labels import named_labels, names_of
from timlpy._support.mapped import RESIDENT_BYTES, Spool, gathered
from timlpy.layers import Layer

_PIECE_VALUES = 1 << 16  # of the inputs and outputs; their errors are summed as float64


class Piece(NamedTuple):
    """Some of the samples.

    For a stateful network, `calls` has the size of each batch, and whether it goes on from the one before.
    """

    rows: slice
    stored: Arrays
    calls: tuple[tuple[int, bool], ...]

    @property
    def size(self) -> int:
        return len(self.stored[0])

    @property
    def goes_on(self) -> bool:
        return bool(self.calls) and self.calls[0][1]

    def read(self) -> Arrays:
        return tuple(map(gathered, self.stored))

    def batches(self, most: int, states: Sequence[RecurrentState]) -> Iterator[slice]:
        """The rows of each call. Before one that starts new sequences, it resets the states."""
        if not self.calls:
            yield from (slice(start, start + most) for start in range(0, self.size, most))
        start = 0
        for size, goes_on in self.calls:
            for state in () if goes_on else states:
                state.reset()
            yield slice(start, start + size)
            start += size


class Samples:
    """Finite samples, in `pieces` that are neither large nor, for want of speed, tiny.

    Those of a stream are copied to a temporary file, as it may not repeat. Its batch goes on from the states
    that the last one left wherever `predict` could: where the two are of one size, which fits.
    """

    def __init__(self, caller: str, x: Any, session: Session, *, keeps_targets: bool = False) -> None:
        inputs, batch_size = Inputs(session.inputs), session.options.max_batch_size
        shapes = [layer._raw_shape for layer in session.inputs] + [each._shape for each in session.outputs]
        enough = max(_PIECE_VALUES // sum(map(math.prod, shapes)), min(session.threads, batch_size))
        self._is_stateful = bool(states_of(session.layers))
        self._spool = Spool(RESIDENT_BYTES)
        self._labels: list[dict[str | None, NDArray[Any]]] = []
        self._waiting: list[tuple[Arrays, bool]] = []
        self.pieces: list[Piece] = []
        self.targets: list[tuple[Any, int]] = []  # each batch's y, or None, and its size
        self.count = last = 0
        batches = _batches(x, inputs)
        is_lasting = isinstance(batches, list) or isinstance(x, (list, tuple))
        for batch, labels in batches:
            arrays = inputs.check(batch)
            size, most = len(arrays[0]), batch_size if self._is_stateful else enough
            require_finite(caller, inputs.names, arrays, range(self.count, self.count + size))
            self._labels.append(_labels_of(labels, size))
            if keeps_targets:
                self.targets.append((labels if is_lasting else self._kept(labels), size))
            for start in range(0, size, most):
                part = tuple(array[start : start + most] for array in arrays)
                self._waiting.append(
                    (part if is_lasting else tuple(map(np.copy, part)), size == last <= most)
                )
                self.count += len(part[0])
                if 2 * (self.count - self._placed()) > enough:
                    self._add_piece(is_lasting)
            last = size
        if not self.count:
            raise ValueError(f"{caller}: x gave no batches; expected a few hundred samples")
        if self._waiting:
            self._add_piece(is_lasting)

    def _placed(self) -> int:
        return int(self.pieces[-1].rows.stop) if self.pieces else 0

    def _add_piece(self, is_lasting: bool) -> None:
        parts = [part for part, _ in self._waiting]
        stored = parts[0]
        if len(parts) > 1 or not is_lasting:
            stored = tuple(self.keep(np.concatenate(arrays)) for arrays in zip(*parts, strict=True))
        calls = tuple((len(part[0]), goes_on) for part, goes_on in self._waiting if self._is_stateful)
        self.pieces.append(Piece(slice(self._placed(), self.count), stored, calls))
        self._waiting = []

    def keep(self, array: NDArray[Any]) -> NDArray[Any]:
        """A copy that takes next to no memory. Read it with `gathered`."""
        return self._spool.copy(array, array.dtype)

    def _kept(self, y: Any) -> Any:
        if isinstance(y, Mapping):
            return {name: self._kept(each) for name, each in y.items()}
        return None if y is None else named_labels(self.keep(Checker("quantize").array("y", y)), names_of(y))

    def close(self) -> None:
        self._spool.close()

    def labels(self, output: str) -> NDArray[Any] | None:
        """An output's label for each sample, if `x` came with such labels."""
        parts = [each[key] for each in self._labels for key in (output, None) if key in each]
        return np.concatenate(parts) if len(parts) == len(self._labels) else None


def require_finite(caller: str, names: Sequence[str], arrays: Arrays, numbers: Any) -> None:
    """`numbers` has what the user calls each sample."""
    for name, array in zip(names, arrays, strict=True):
        if found := first_not_finite(array):
            raise ValueError(
                f"{name}: sample {numbers[found[0]]} holds {found[1]}; {caller} needs finite samples"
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
            arrays = piece.read()
            outputs = [np.zeros((piece.size, *shape), np.float32) for shape in shapes]
            for rows in piece.batches(batch, states):
                engine.predict([x[rows] for x in arrays], [y[rows] for y in outputs], session.threads_now())
            yield piece, outputs


def _labels_of(y: Any, size: int) -> dict[str | None, NDArray[Any]]:
    """By the output's name, or None for any. A label is a whole number, a name or a one-hot row."""
    labels = {}
    for name, given in y.items() if isinstance(y, Mapping) else [(None, y)]:
        values = np.asarray(given if isinstance(given, (list, tuple)) or hasattr(given, "__array__") else ())
        if values.shape[:1] != (size,) or values.ndim > 2 or values.dtype.kind not in "biufU":
            continue
        if values.size == size and is_whole(values).all():
            labels[name] = values.flatten()
        elif values.ndim == 2 and ((values == 1).sum(axis=1) == 1).all() and np.count_nonzero(values) == size:
            labels[name] = values.argmax(axis=1)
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
