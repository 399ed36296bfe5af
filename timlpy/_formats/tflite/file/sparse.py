"""Pruned weights, which a file stores as a tree with a level for each axis, and for each axis of a block."""

from __future__ import annotations

import math

import numpy as np
import tflite

from timlpy._formats.importing.allowance import Allowance, Array, Unsupported
from timlpy._formats.importing.graph import Shape
from timlpy._formats.tflite.file.tables import Table

_VECTORS = {
    tflite.SparseIndexVector.Int32Vector: ("Int32Vector", "<i4"),
    tflite.SparseIndexVector.Uint16Vector: ("Uint16Vector", "<u2"),
    tflite.SparseIndexVector.Uint8Vector: ("Uint8Vector", "u1"),
}


def _listed(allowance: Allowance, level: Table, field: str) -> Array:
    kind, dtype = _VECTORS[level.number(f"{field}Type")]
    numbers = level.table(field, kind).vector("Values", dtype)
    allowance.spend(numbers.shape, 8)
    return numbers.astype(np.int64)


def densified(allowance: Allowance, sparsity: Table, values: Array, shape: Shape) -> Array:
    """The whole tensor, with zeros where the file has no value."""
    order, blocked = (sparsity.vector(field)[:20].tolist() for field in ("TraversalOrder", "BlockMap"))
    rank, levels = len(shape), sparsity.tables("DimMetadata", "DimensionMetadata")
    if sorted(order) != list(range(rank + len(blocked))) or len(levels) != len(order):
        raise Unsupported(f"a sparse tensor of shape {shape} with the levels {order}")
    allowance.spend(shape, values.itemsize)
    strides = [math.prod(shape[axis + 1 :]) for axis in range(rank)]
    for block, axis in enumerate(blocked, rank):
        strides.append(strides[axis])
        strides[axis] *= levels[order.index(block)].number("DenseSize")
    places = np.zeros(1, np.int64)  # in the flat tensor, of each node at this level
    for depth, axis in enumerate(order):
        level = levels[depth]
        if level.number("Format") == tflite.DimensionType.DENSE:
            allowance.spend([len(places), level.number("DenseSize")], 8)
            places = np.add.outer(places, np.arange(level.number("DenseSize")) * strides[axis]).ravel()
            continue
        counts, indices = (
            np.diff(_listed(allowance, level, "ArraySegments")),
            _listed(allowance, level, "ArrayIndices"),
        )
        if len(counts) != len(places) or (counts < 0).any() or counts.sum() != len(indices):
            raise Unsupported("a sparse tensor whose segments do not fit its indices")
        places = np.repeat(places, counts) + indices * strides[axis]
    dense = np.zeros(shape, values.dtype)
    dense.reshape(-1)[places] = values
    return dense
