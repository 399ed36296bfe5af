"""The samples that `quantize` and `compare` are given, in pieces that an engine can take."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from timlpy._layers.weights import RecurrentState
from timlpy._session.finite import first_not_finite
from timlpy._session.samples import Arrays, Inputs
from timlpy.layers import Layer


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


def pieces_of(
    caller: str, x: Any, inputs: Inputs, most: int, states: Sequence[RecurrentState]
) -> Iterator[Arrays]:
    """At most `most` finite samples at a time.

    A stream's batch goes on from the states that the last one left wherever `predict` could: where the
    two are of one size, which fits. Before any other piece, the states are reset.
    """
    seen = last = 0
    for arrays in map(inputs.check, _batches(x, inputs)):
        for name, array in zip(inputs.names, arrays, strict=True):
            if found := first_not_finite(array):
                raise ValueError(
                    f"{name}: sample {seen + found[0]} holds {found[1]}; {caller} needs finite samples"
                )
        count = len(arrays[0])
        for start in range(0, count, most):
            if count != last or count > most:
                for state in states:
                    state.reset()
            yield tuple(array[start : start + most] for array in arrays)
        seen, last = seen + count, count
    if not seen:
        raise ValueError(f"{caller}: x gave no batches; expected a few hundred samples")


def _batches(x: Any, inputs: Inputs) -> Iterable[Any]:
    """From arrays, an (x, y) pair, or a stream of either."""

    def is_batch(item: Any) -> bool:
        depth = 0
        while isinstance(item, (tuple, list)) and item:
            item, depth = item[0], depth + 1
        return isinstance(item, Mapping) or depth + np.ndim(item) > len(inputs.each[0].shape)

    def samples_of(item: Any) -> Any:
        return item[0] if isinstance(item, (tuple, list)) and item and is_batch(item[0]) else item

    if isinstance(x, tuple) and len(x) == 2 and not isinstance(x[0], tuple):
        return [samples_of(x)]
    if isinstance(x, (list, tuple)):
        is_stream = bool(x) and is_batch(x[0])
    else:
        is_stream = isinstance(x, Iterable) and not (
            isinstance(x, (Mapping, str, bytes)) or hasattr(x, "__array__")
        )
    return map(samples_of, x) if is_stream else [x]
