"""Limits on what an import may compute, and the error of one node."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from numpy.typing import NDArray

from timlpy._support.mapped import Spool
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
        self.spent += itemsize * math.prod(max(int(size), 1) for size in shape)
        allowance = BASE_ALLOWANCE + self._per_stored_byte * self._stored
        if self.spent > allowance:
            raise FormatError(
                f"its constants come to {self.spent:,} bytes with one of shape {tuple(shape)}; "
                f"the limit for a model stored in {self._stored:,} bytes is {allowance:,}"
            )

    def count_operands(self, count: int) -> None:
        """Count tensors that depend on the model's input, each time that one is read, scaled or split off."""
        self._operands += count
        if self._operands > MAX_OPERANDS:
            raise FormatError(f"its nodes have more operands than the limit of {MAX_OPERANDS:,}")
