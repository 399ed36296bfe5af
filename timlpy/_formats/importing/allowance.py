"""Limits on what an import may compute, and the error of one node."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from timlpy._support.mapped import Spool, in_pieces
from timlpy.errors import FormatError

MAX_RANK = 8
BASE_ALLOWANCE = 48 * 2**20
ALLOWANCE_PER_STORED_BYTE = 4
MAX_LISTED_INTEGERS = 4096  # in an attribute or a shape
MAX_OPERANDS = 20_000  # converting takes time by these
Array = NDArray[Any]


class Unsupported(Exception):
    """One node can't be imported. The reader collects these, and reports them together."""


def check_rank(shape: Sequence[int]) -> None:
    if len(shape) > MAX_RANK:
        raise Unsupported(f"a tensor of {len(shape)} axes; the limit is {MAX_RANK}")


class Allowance:
    """A small file can ask for huge constants, so whoever makes one calls `spend` first."""

    def __init__(self, stored: int, spool: Spool) -> None:
        self.spool = spool  # for weights that must be converted
        self.spent = self._operands = 0
        self.names_batch_of_one = False  # a Reshape has a 1 where the batch would be
        self._stored, self._per_stored_byte = stored, ALLOWANCE_PER_STORED_BYTE

    def count_bytes_as_floats(self) -> None:
        """A quantised model stores a byte where another has four."""
        self._per_stored_byte = 4 * ALLOWANCE_PER_STORED_BYTE

    def spend(self, shape: Sequence[int], itemsize: int = 4) -> None:
        check_rank(shape)
        self.spent += itemsize * math.prod([int(size) if size > 1 else 1 for size in shape])
        allowance = BASE_ALLOWANCE + self._per_stored_byte * self._stored
        if self.spent > allowance:
            raise FormatError(
                f"its constants come to {self.spent:,} bytes with one of shape {tuple(shape)}; "
                f"the limit for a model stored in {self._stored:,} bytes is {allowance:,}"
            )

    def by_pieces(self, function: Callable[..., Array], dtype: Any, *operands: Array) -> Array:
        """An element-wise function of constants that may be huge. They broadcast to the first's shape."""
        whole = [np.broadcast_to(each, operands[0].shape) for each in operands]
        values = self.spool.keep(lambda: map(function, *map(in_pieces, whole)), whole[0].size, dtype)
        return values.reshape(whole[0].shape)

    def joined(self, parts: Sequence[Array]) -> Array:
        """Such constants, one after another on their first axis."""
        count, dtype = sum(part.size for part in parts), np.result_type(*parts)
        values = self.spool.keep(lambda: (piece for part in parts for piece in in_pieces(part)), count, dtype)
        return values.reshape(-1, *parts[0].shape[1:])

    def count_operands(self, count: int) -> None:
        """Count tensors that depend on the model's input, each time that one is read, scaled or split off."""
        self._operands += count
        if self._operands > MAX_OPERANDS:
            raise FormatError(f"its nodes have more operands than the limit of {MAX_OPERANDS:,}")
