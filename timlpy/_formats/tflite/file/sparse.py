"""Pruned weights, which a file stores as a tree with a level for each axis, and for each axis of a block."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
import tflite

from timlpy._formats.importing.allowance import Allowance, Array, Unsupported
from timlpy._formats.importing.graph import Shape
from timlpy._formats.tflite.file.tables import Tables, checked, vector

_VECTORS = {
    tflite.SparseIndexVector.Int32Vector: tflite.Int32Vector,
    tflite.SparseIndexVector.Uint16Vector: tflite.Uint16Vector,
    tflite.SparseIndexVector.Uint8Vector: tflite.Uint8Vector,
}


def _listed(allowance: Allowance, member: Any, kind: int) -> Array:
    numbers = vector(checked(member, _VECTORS[kind]).ValuesAsNumpy())
    allowance.spend(numbers.shape, 8)
    return numbers.astype(np.int64)


def densified(allowance: Allowance, sparsity: Any, values: Array, shape: Shape) -> Array:
    """The whole tensor, with zeros where the file has no value."""
    order = vector(sparsity.TraversalOrderAsNumpy())[:20].tolist()
    blocked = vector(sparsity.BlockMapAsNumpy())[:20].tolist()
    rank, levels = len(shape), Tables(sparsity, "DimMetadata", tflite.DimensionMetadata)
    if sorted(order) != list(range(rank + len(blocked))) or len(levels) != len(order):
        raise Unsupported(f"a sparse tensor of shape {shape} with the levels {order}")
    allowance.spend(shape, values.itemsize)
    strides = [math.prod(shape[axis + 1 :]) for axis in range(rank)]
    for block, axis in enumerate(blocked, rank):
        strides.append(strides[axis])
        strides[axis] *= levels[order.index(block)].DenseSize()
    places = np.zeros(1, np.int64)  # in the flat tensor, of each node at this level
    for depth, axis in enumerate(order):
        level = levels[depth]
        if level.Format() == tflite.DimensionType.DENSE:
            allowance.spend([len(places), level.DenseSize()], 8)
            places = np.add.outer(places, np.arange(level.DenseSize()) * strides[axis]).ravel()
            continue
        counts = np.diff(_listed(allowance, level.ArraySegments(), level.ArraySegmentsType()))
        indices = _listed(allowance, level.ArrayIndices(), level.ArrayIndicesType())
        if len(counts) != len(places) or (counts < 0).any() or counts.sum() != len(indices):
            raise Unsupported("a sparse tensor whose segments do not fit its indices")
        places = np.repeat(places, counts) + indices * strides[axis]
    dense = np.zeros(shape, values.dtype)
    dense.reshape(-1)[places] = values
    return dense
