"""The order of gates: ONNX has i, o, f, c where we have i, f, g, o; and z, r, h where we have r, z, n.

An order lists, for each gate of the result, which gate it takes and with which sign. CIFG's
i = 1 - sigmoid(z) is sigmoid(-z): the forget gate, negated.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator

import numpy as np

from timlpy._formats.importing.allowance import Array
from timlpy._support.mapped import in_pieces, is_uniform

Order = tuple[tuple[int, int], ...]

# By whether the gates are coupled. Of a coupled pair in a file, the input gate alone counts.
GATES_TO_ONNX = {False: ((0, 1), (3, 1), (1, 1), (2, 1)), True: ((0, -1), (2, 1), (0, 1), (1, 1))}
GATES_FROM_ONNX = {False: ((0, 1), (2, 1), (3, 1), (1, 1)), True: ((0, -1), (3, 1), (1, 1))}
GRU_GATES = ((1, 1), (0, 1), (2, 1))  # in either direction
PEEPHOLES_TO_ONNX = {False: ((0, 1), (2, 1), (1, 1)), True: ((0, -1), (1, 1), (0, 1))}
PEEPHOLES_FROM_ONNX = {False: ((0, 1), (2, 1), (1, 1)), True: ((0, -1), (1, 1))}


def reordered(read: Callable[[int, int], Iterable[Array]], rows: int, order: Order) -> Iterator[Array]:
    """The pieces of gates that have so many `rows` each. `read(start, stop)` gives those of the source."""
    for gate, sign in order:
        for piece in read(gate * rows, (gate + 1) * rows):
            yield piece if sign > 0 else -piece


def _pieces(values: Array) -> Iterator[Array]:
    return in_pieces(values.flat[:1] if is_uniform(values) else values)


def are_zeros(values: Array) -> bool:
    return not any(piece.any() for piece in _pieces(values))


def are_coupled(rows: Array, gates: int) -> bool:
    """Whether ONNX rows of so many gates hold a forget gate that is the input gate, negated."""
    entry, _, forget = map(_pieces, np.split(rows, gates)[:3])
    return all(np.array_equal(left, -right) for left, right in zip(entry, forget, strict=False))
