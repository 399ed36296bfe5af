"""A layer's integers in flash, as the tiles of csrc/targets/dsp/ and portable/ take them."""

from __future__ import annotations

import functools
import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from timlpy._compiler.emit.builder import Builder
from timlpy._compiler.target import IntegerWeights
from timlpy._numbers.fixed_point import long_multipliers
from timlpy._numbers.formats import INT8, INT16, INT32, INT64, Format
from timlpy._numbers.tables import Table
from timlpy._support.sizes import round_up

BLOCK_OUTPUTS, VECTOR_OUTPUTS = 4, 8
_DIGIT_OFFSET, _BYTE_OFFSET = 8, 128
_WIDENED_ORDER = [0, 2, 1, 3]  # of the bytes of a word
_LARGEST_REGULAR_SUM = {INT8: 2**30 - 2**16, INT16: 2**31 - 1}
_LARGEST_BORROWING_SUM = 2**23 - 1


class Tiles(NamedTuple):
    """A family of tiles. `pairs` ones multiply two terms at once, and the others two pixels."""

    pairs: bool
    waits_for_flash: bool

    @property
    def pixels(self) -> int:
        """That a tile takes at its fastest. Any can take two."""
        return 2 if self.pairs else 4


class Stored(NamedTuple):
    """Weights for the op of a `kind`: "conv", "matvec", "sparse" or "depthwise".

    `kernel` is the window's rows and cols, which the op takes the other way round if it is `turned`.
    """

    kind: str
    tiles: Tiles
    weights: IntegerWeights
    kernel: tuple[int, int]
    inputs: int  # of a tap
    groups: int = 1
    turned: bool = False
    block: int = BLOCK_OUTPUTS
    rest: int = 0  # the last outputs of each group, whose weights are plain rows

    @property
    def element(self) -> Format:
        """That of the terms."""
        return self.weights.layer._quantized.element  # type: ignore[no-any-return]

    @property
    def is_packed(self) -> bool:
        return self.weights.part.packing.element.is_packed

    @property
    def runs(self) -> int:
        """An output's terms are in so many runs, each with its own padding."""
        return self.kernel[self.turned] if self.kind == "conv" else 1

    @property
    def run_terms(self) -> int:
        return math.prod(self.kernel) * self.inputs // self.runs

    @property
    def padded_run(self) -> int:
        if self.kind == "conv":
            return round_up(self.run_terms, 2 if self.tiles.pairs else 1)
        if self.kind == "depthwise":  # 4-bit weights are unpacked eight at a time
            return round_up(self.run_terms, 8 // self.block if self.is_packed else 2)
        return round_up(self.run_terms, 4 if self.kind == "matvec" else 1)

    @property
    def terms(self) -> int:
        """Of an output, with all padding."""
        return round_up(self.runs * self.padded_run, 1 if self.kind == "sparse" else 2)

    @property
    def outputs(self) -> NDArray[np.intp]:
        """The output that each place in the tables is for. A convolution's last block may overlap."""
        count = len(self.weights.part.rows) // self.groups
        places = np.arange(round_up(count, self.block))
        if self.kind == "conv" and count > self.block:
            places[-self.block :] = np.arange(count - self.block, count)
        firsts = np.arange(self.groups)[:, None] * count
        return np.ravel(firsts + places.clip(max=count - 1))

    def rows(self) -> NDArray[np.int8]:
        """Each output's weights, in the order of its terms."""
        values = self.weights.part.read(self.weights.layer._parameters[self.weights.key].storage)
        values = values.reshape(len(values), self.inputs, *self.kernel)
        taps = values.transpose((0, 3, 2, 1) if self.turned else (0, 2, 3, 1))
        runs = taps.reshape(len(values), self.runs, -1)
        runs = np.pad(runs, ((0, 0), (0, 0), (0, self.padded_run - self.run_terms)))
        if self.tiles.pairs and self.element == INT8 and self.kind in ("conv", "matvec"):
            widened = self.run_terms // 4 * 4 if self.kind == "conv" else self.padded_run
            order = np.arange(self.padded_run)
            order[:widened] = order[:widened].reshape(-1, 4)[:, _WIDENED_ORDER].ravel()
            runs = runs[:, :, order]
        rows = runs.reshape(len(values), -1)
        return np.pad(rows, ((0, 0), (0, self.terms - rows.shape[1])))


class _Numbers(NamedTuple):
    biases: NDArray[np.int64]
    multipliers: NDArray[np.int64]
    shifts: NDArray[np.int64]
    is_regular: bool
    is_general: bool


def is_regular(e: Builder, stored: Stored) -> bool:
    """Whether the fast tiles take the layer."""
    return _numbers(e, stored).is_regular


def in_flash(e: Builder, stored: Stored) -> dict[str, Any]:
    """An op's constants, and what it must know of them."""
    numbers = _numbers(e, stored)
    same_factors = bool(np.ptp(numbers.multipliers) == np.ptp(numbers.shifts) == 0)
    factors = slice(BLOCK_OUTPUTS if same_factors else None)
    bias_element = INT64 if stored.element == INT16 and not numbers.is_regular else INT32
    rows = len(stored.weights.part.rows) if stored.rest else len(numbers.biases)
    nbytes = stored.weights.part.packing.element.nbytes(rows * stored.terms)
    borrows = numbers.is_regular and not numbers.is_general and stored.element == INT8
    tile = {"general": numbers.is_general} if stored.kind == "conv" else {}
    return tile | {
        "nibbles": stored.is_packed,
        "regular": numbers.is_regular,
        "same_factors": same_factors,
        "long_sums": stored.weights.has_long_sums,
        "biases": e.table(Table.of(numbers.biases, bias_element, stored.weights), "biases"),
        "multipliers": e.table(
            Table.of(numbers.multipliers[factors], INT32, stored.weights.factors), "multipliers"
        ),
        "shifts": e.table(Table.of(numbers.shifts[factors], INT8, stored.weights.factors), "shifts"),
        "weights": e.table(Table(nbytes, _weight_bytes, (stored, borrows), INT8), "weights"),
    }


def _numbers(e: Builder, stored: Stored) -> _Numbers:
    return e.request.remembered(stored, functools.partial(_numbers_of, stored))


def _numbers_of(stored: Stored) -> _Numbers:
    weights, rows, is_int16 = stored.weights, stored.rows(), stored.element == INT16
    table = (
        np.frombuffer(weights.scalers.contents(), np.int32).reshape(4, -1)[:, : len(rows)].astype(np.int64)
    )
    biases, high, multipliers, shifts = table
    sums, sizes = rows.sum(axis=1, dtype=np.int64), np.abs(rows, dtype=np.int16).sum(axis=1, dtype=np.int64)
    if is_int16:
        biases = high << 32 | biases % 2**32
    elif stored.kind == "depthwise":
        biases -= weights.input_zero * sums
    shifts = np.where(multipliers, shifts, -31)  # a factor of 0 gets one that the tiles take
    reach = -stored.element.low * sizes
    has_small_factors = shifts.max() < -is_int16 or stored.block == 2  # planes of two take any
    is_regular = has_small_factors and (abs(biases) + reach).max() <= _LARGEST_REGULAR_SUM[stored.element]
    is_general = stored.kind == "conv" and len(rows) // stored.groups < BLOCK_OUTPUTS
    if is_int16:
        is_regular &= weights.has_long_sums
    elif stored.kind == "conv" and stored.tiles.pairs:
        odd = rows[stored.outputs].reshape(-1, 2, stored.terms)
        is_general |= ((odd[:, 1] == INT8.low) & (odd[:, 0] < 0)).any()
        is_general |= reach.max() > _LARGEST_BORROWING_SUM
    elif stored.kind == "conv":
        is_regular &= not (rows.reshape(len(rows), -1, 2) == INT8.low).all(axis=2).any()
    elif stored.kind == "sparse" or not stored.tiles.pairs:  # these tiles take unsigned terms
        biases -= _BYTE_OFFSET * sums
    if stored.kind == "sparse":
        is_regular &= 2 * reach.max() <= _LARGEST_BORROWING_SUM
    if weights.has_long_sums:
        multipliers = long_multipliers(multipliers)
    elif is_regular:  # the tiles need at least this, and with a factor of 0 their small sums still give 0
        multipliers = np.maximum(multipliers, 2**30)
    order, is_general = stored.outputs, is_regular and is_general
    return _Numbers(biases[order], multipliers[order], shifts[order], bool(is_regular), bool(is_general))


def _weight_bytes(stored: Stored, borrows: bool) -> bytes:
    """The tiles' headers describe each order."""
    kind, pairs, nibbles = stored.kind, stored.tiles.pairs, stored.is_packed
    rows = stored.rows()[stored.outputs].astype(np.int16)
    if kind == "sparse":
        rows[::2] += _BYTE_OFFSET
        return rows.reshape(-1, stored.block, stored.terms).transpose(0, 2, 1).astype(np.uint8).tobytes()
    # As (block, pair of outputs, output, step, term).
    blocks = rows.reshape(-1, stored.block // 2, 2, stored.terms // 2, 2)
    if nibbles:
        blocks = blocks + _DIGIT_OFFSET
    elif kind == "matvec":
        blocks[:, :, : 1 if pairs else 2] += _BYTE_OFFSET
    elif kind == "conv" and pairs and borrows:
        blocks[:, :, 1] -= blocks[:, :, 0] < 0
    if pairs or kind == "depthwise":
        ordered = blocks.transpose(0, 3, 1, 4, 2)
    else:
        ordered = blocks.transpose(0, 3, 1, 2, 4) if kind == "conv" else blocks.transpose(0, 3, 4, 1, 2)
    if nibbles:
        words = ordered.reshape(-1, 2, 4)
        ordered = words[:, 0] + 16 * words[:, 1]
    return (_with_plain_rest(stored, ordered) if stored.rest else ordered).astype(np.uint8).tobytes()


def _with_plain_rest(stored: Stored, blocks: NDArray[Any]) -> NDArray[Any]:
    """Rows take the place of each group's last block."""
    rows = stored.rows().reshape(stored.groups, -1, stored.terms // 4, 4)[:, -stored.rest :]
    if stored.tiles.pairs and stored.element == INT8:
        rows = rows[..., _WIDENED_ORDER]  # which undoes itself
    element = stored.weights.part.packing.element
    whole = blocks.reshape(stored.groups, -1)[:, : -element.nbytes(stored.block * stored.terms)]
    return np.hstack([whole, element.pack(rows.ravel()).reshape(stored.groups, -1)])
