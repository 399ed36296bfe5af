"""A layer's integers in flash, in the orders that the tiles of csrc/targets/helium/ describe."""

from __future__ import annotations

import functools
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from timlpy._compiler.emit.builder import Builder
from timlpy._compiler.target import Convolution, IntegerWeights
from timlpy._numbers.fixed_point import long_multipliers
from timlpy._numbers.formats import INT8, INT16, INT32
from timlpy._numbers.tables import Table
from timlpy._support.sizes import round_up

BLOCK_OUTPUTS, _BLOCK_CHANNELS, _VECTOR_BYTES = 4, 8, 16
_EVEN_THEN_ODD = [0, 2, 4, 6, 1, 3, 5, 7]

_Bytes = NDArray[np.uint8]


class _Numbers(NamedTuple):
    """Of each output. A regular layer's shifts all go right, and its long sums fit 32 bits."""

    biases: NDArray[np.int64]
    multipliers: NDArray[np.int64]
    shifts: NDArray[np.int64]
    is_regular: bool
    has_long_sums: bool

    @property
    def bias_words(self) -> int:
        return 2 if self.has_long_sums and not self.is_regular else 1

    def flags(self) -> dict[str, bool]:
        return {"regular": self.is_regular, "long_sums": self.has_long_sums}

    def bias_bytes(self, blocks: NDArray[np.intp]) -> _Bytes:
        """A row for each row of `blocks`, which has four outputs."""
        words = self.biases[blocks], self.biases[blocks] >> 32
        return _as_bytes(np.hstack(words[: self.bias_words]), np.int32)

    def factor_bytes(self, blocks: NDArray[np.intp]) -> _Bytes:
        return np.hstack(
            [_as_bytes(self.multipliers[blocks], np.int32), _as_bytes(self.shifts[blocks], np.int8)]
        )


def conv_in_flash(e: Builder, weights: IntegerWeights, job: Convolution, at_once: int) -> dict[str, Any]:
    """Where all outputs have one factor, it is stored for the blocks that are taken `at_once`."""
    # A depthwise layer's biases lack the zero point's share.
    numbers = _numbers(e, weights, weights.input_zero if job.depthwise else 0)
    blocks = _blocks(len(numbers.biases), job.groups, BLOCK_OUTPUTS)
    same_factors = bool(np.ptp(numbers.multipliers) == np.ptp(numbers.shifts) == 0)
    factors = numbers.factor_bytes(blocks[:at_once] if same_factors else blocks)
    x = job.source.map
    step = _VECTOR_BYTES // x.element.nbytes(1)
    terms = round_up(job.window.taps * x.channels // job.groups, step)
    nbytes = 4 * numbers.bias_words * blocks.size + weights.part.packing.element.nbytes(blocks.size * terms)
    settings = weights, numbers.bias_bytes(blocks).tobytes(), job.groups, step
    return numbers.flags() | {
        "same_factors": same_factors,
        "factors": e.table(Table.of(factors.view(np.int32).ravel(), INT32, weights), "factors"),
        "weights": e.table(Table(nbytes, _conv_weights, settings, INT8), "weights"),
    }


def depthwise_in_flash(e: Builder, weights: IntegerWeights) -> dict[str, Any]:
    numbers = _numbers(e, weights, 0)
    blocks = _blocks(len(numbers.biases), 1, _BLOCK_CHANNELS)
    halves = blocks[:, _EVEN_THEN_ODD].reshape(-1, BLOCK_OUTPUTS)
    parts = numbers.bias_bytes(halves), numbers.factor_bytes(halves)
    factors = np.hstack([part.reshape(len(blocks), -1) for part in parts])
    packing = weights.part.packing
    nbytes = packing.element.nbytes(blocks.size * packing.taps)
    return numbers.flags() | {
        "factors": e.table(Table.of(factors.view(np.int32).ravel(), INT32, weights), "factors"),
        "weights": e.table(Table(nbytes, _depthwise_weights, (weights,), INT8), "weights"),
    }


def _as_bytes(values: NDArray[Any], dtype: type) -> _Bytes:
    return np.ascontiguousarray(values.astype(dtype)).view(np.uint8)


def _blocks(outputs: int, groups: int, size: int) -> NDArray[np.intp]:
    """The outputs of each block. A group's last output fills its last block."""
    count = outputs // groups
    places = np.arange(round_up(count, size)).clip(max=count - 1)
    return np.reshape(np.arange(groups)[:, None] * count + places, (-1, size))


def _rows(weights: IntegerWeights) -> NDArray[np.int8]:
    """Each output's weights, in the order (tap, input)."""
    values = weights.part.read(weights.layer._parameters[weights.key].storage)
    return values.reshape(*values.shape[:2], -1).transpose(0, 2, 1).reshape(len(values), -1)


def _numbers(e: Builder, weights: IntegerWeights, zero: int) -> _Numbers:
    return e.request.remembered((weights, zero), functools.partial(_numbers_of, weights, zero))


def _numbers_of(weights: IntegerWeights, zero: int) -> _Numbers:
    table = np.frombuffer(weights.scalers.contents(), np.int32).reshape(4, -1)
    biases, high, multipliers, shifts = table[:, : len(weights.part.rows)].astype(np.int64)
    shifts = np.where(multipliers, shifts, -31)
    if zero:
        biases -= zero * _rows(weights).sum(axis=1, dtype=np.int64)
    if not weights.has_long_sums:
        return _Numbers(biases, multipliers, shifts, bool(shifts.max() < 0), False)
    biases = high << 32 | biases % 2**32
    reach = -INT16.low * np.abs(_rows(weights), dtype=np.int16).sum(axis=1, dtype=np.int64)
    fits = (biases >= INT32.low + reach) & (biases <= INT32.high - reach)
    is_regular = bool(fits.all() and shifts.max() < -1)
    return _Numbers(biases, long_multipliers(multipliers), shifts + is_regular, is_regular, True)


def _packed(weights: IntegerWeights, pairs: NDArray[np.int8]) -> _Bytes:
    """`pairs` is (block, pair, 2, term). As nibbles, the two of a pair share their bytes."""
    if weights.part.packing.element.is_packed:
        pairs = pairs[:, :, 0] & 15 | pairs[:, :, 1] << 4
    return _as_bytes(pairs.reshape(len(pairs), -1), np.int8)


def _conv_weights(weights: IntegerWeights, biases: bytes, groups: int, step: int) -> bytes:
    rows = _rows(weights)
    blocks = _blocks(len(rows), groups, BLOCK_OUTPUTS)
    rows = np.pad(rows, ((0, 0), (0, -rows.shape[1] % step)))[blocks]
    steps = rows.reshape(len(blocks), BLOCK_OUTPUTS, -1, step).swapaxes(1, 2)
    packed = _packed(weights, steps.reshape(len(blocks), -1, 2, step))
    return np.hstack([np.frombuffer(biases, np.uint8).reshape(len(blocks), -1), packed]).tobytes()


def _depthwise_weights(weights: IntegerWeights) -> bytes:
    rows = _rows(weights)
    taps = rows[_blocks(len(rows), 1, _BLOCK_CHANNELS)].swapaxes(1, 2)
    return _packed(weights, taps.reshape(len(taps), -1, 2, 1)).tobytes()
