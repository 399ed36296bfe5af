"""Weights that have a scale for each block of neighbouring values."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from timlpy._formats.importing.allowance import Allowance, Array, Unsupported
from timlpy._formats.tflite.file import schema
from timlpy._formats.tflite.file.tables import checked, int32_in, int32s_in


class _Blockwise:
    """BlockwiseQuantization, for which the `tflite` package has no class yet. These are its fields' slots."""

    SCALES, ZERO_POINTS, BLOCK_SIZE, BLOCK_SHAPE = range(4)


def other_quantization(details: int) -> str:
    name = schema.DETAILS.get(details, f"kind {details}")
    return f"the quantization details {name}; expected plain scales, or weights with scales by block"


def real_blocks(
    allowance: Allowance, member: Any, values: Array, stored: Callable[[int], Array | None]
) -> Array:
    """The blocks run along the last axis. `stored` gives the tensors that hold their scales."""
    blockwise = checked(member, _Blockwise)
    size = int32_in(blockwise, blockwise.BLOCK_SIZE)
    block_shape = int32s_in(blockwise, blockwise.BLOCK_SHAPE)[:20].tolist()
    if block_shape:
        size = block_shape[-1]
        if block_shape[:-1] != [1] * (values.ndim - 1):
            raise Unsupported(f"blocks of shape {block_shape}; expected them along the last axis")
    if values.dtype != np.int8 or not (values.ndim and values.size) or size < 1 or values.shape[-1] % size:
        raise Unsupported(
            f"blocks of {size} in {values.dtype} weights of shape {values.shape}; "
            "expected whole blocks of int4 or int8"
        )
    blocks, scales = values.reshape(-1, size), stored(int32_in(blockwise, blockwise.SCALES))
    if scales is None or scales.dtype.kind != "f" or scales.size != len(blocks):
        raise Unsupported(f"weights in {len(blocks):,} blocks; expected a constant float scale for each")
    # A file that leaves the field out points at tensor 0, which is no constant, but the model's input.
    index = int32_in(blockwise, blockwise.ZERO_POINTS)
    if index >= 0 and (zero_points := stored(index)) is not None and zero_points.any():
        raise Unsupported("blocks with zero points; expected symmetric ones")
    allowance.count_bytes_as_floats()
    allowance.spend(values.shape, 1)
    scaled = functools.partial(np.multiply, dtype=np.float32)
    return allowance.by_pieces(scaled, np.float32, blocks, scales.reshape(-1, 1)).reshape(values.shape)
