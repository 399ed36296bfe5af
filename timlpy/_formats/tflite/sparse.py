"""Pruned weights, which a file stores as a tree with a level for each axis, and for each axis of a block."""

from __future__ import annotations

from typing import Any

import numpy as np
import tflite

from timlpy._formats.graph import Shape
from timlpy._formats.tensors.allowance import Allowance, Array, Unsupported

_VECTORS = {
    tflite.SparseIndexVector.Int32Vector: tflite.Int32Vector,
    tflite.SparseIndexVector.Uint16Vector: tflite.Uint16Vector,
    tflite.SparseIndexVector.Uint8Vector: tflite.Uint8Vector,
}


def _listed(allowance: Allowance, kind: int, table: Any) -> Array:
    numbers = _VECTORS[kind]()
    numbers.Init(table.Bytes, table.Pos)
    allowance.spend([numbers.ValuesLength()], 8)
    return np.asarray(numbers.ValuesAsNumpy(), np.int64)


def densified(allowance: Allowance, sparsity: Any, values: Array, shape: Shape) -> Array:
    """The whole tensor, with zeros where the file has no value."""
    rank, depth = len(shape), sparsity.DimMetadataLength()
    if not rank <= depth == sparsity.TraversalOrderLength() == rank + sparsity.BlockMapLength() <= 2 * rank:
        raise Unsupported(f"a sparse tensor of shape {shape} with {depth} levels")
    allowance.spend(shape, values.itemsize)
    levels = [sparsity.DimMetadata(level) for level in range(depth)]
    order = [sparsity.TraversalOrder(level) for level in range(depth)]
    strides = [int(np.prod(shape[axis + 1 :])) for axis in range(rank)]
    for block in range(depth - rank):
        strides.append(strides[sparsity.BlockMap(block)])
        strides[sparsity.BlockMap(block)] *= levels[order.index(rank + block)].DenseSize()
    places = np.zeros(1, np.int64)  # in the flat tensor, of each node at this level
    for axis, level in zip(order, levels, strict=True):
        if level.Format() == tflite.DimensionType.DENSE:
            allowance.spend([len(places), level.DenseSize()], 8)
            places = np.add.outer(places, np.arange(level.DenseSize()) * strides[axis]).ravel()
            continue
        counts = np.diff(_listed(allowance, level.ArraySegmentsType(), level.ArraySegments()))
        indices = _listed(allowance, level.ArrayIndicesType(), level.ArrayIndices())
        if len(counts) != len(places) or (counts < 0).any() or counts.sum() != len(indices):
            raise Unsupported("a sparse tensor whose segments do not fit its indices")
        places = np.repeat(places, counts) + indices * strides[axis]
    dense = np.zeros(shape, values.dtype)
    dense.reshape(-1)[places] = values
    return dense
