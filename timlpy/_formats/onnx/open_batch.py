"""Keeps the size of an open batch out of the results.

Shape arithmetic runs on a stand-in for that size. Whatever comes of it is worked out for a second size too,
and a constant that differs between the two may only say where the batch goes.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable

import numpy as np

from timlpy._formats.importing.allowance import Array, Unsupported
from timlpy._formats.importing.nodes import Converter
from timlpy._formats.importing.tensors.views import Pending, TensorView, Value, axis_of
from timlpy._formats.onnx.nodes import OnnxNode
from timlpy._formats.onnx.ops.selection import block_of
from timlpy._support.mapped import is_uniform

SOME_BATCH = 13  # a prime, so that no Reshape can split it
_OTHER_BATCH = 2


class ReadsBatchSize(Unsupported):
    def __init__(self) -> None:
        super().__init__(
            "its result depends on the size of the batch; expected each sample's result to be its own"
        )


class OpenBatch:
    def __init__(self) -> None:
        self._others: dict[str, Array] = {}  # the constants that differ for the second size, by name

    def reaches(self, node: OnnxNode) -> bool:
        return self.changes(node.proto.input)

    def changes(self, names: Iterable[str]) -> bool:
        """Whether any of these constants depends on the batch's size."""
        return any(name in self._others for name in names)

    def follow(self, op: Converter, node: OnnxNode, results: list[Value]) -> None:
        """Note which of a converted node's results depend on the batch's size, or refuse the node."""
        proto = node.proto
        others = {index: self._others[name] for index, name in enumerate(proto.input) if name in self._others}
        if proto.op_type == "If":
            if others:
                raise ReadsBatchSize
            branch = node.attributes["then_branch" if node.constant().item() else "else_branch"]
            for name, inner in zip(proto.output, branch.output, strict=True):
                if inner.name in self._others:
                    self._others[name] = self._others[inner.name]
            return
        if proto.op_type in ("Shape", "Size") and not node.is_constant(0):
            others = {0: np.broadcast_to(np.float32(0), _other_shape(node.value(0)))}
        if not others:
            return
        if not all(isinstance(result, np.ndarray) for result in results):
            if not all(_is_harmless(node, index, other, results[0]) for index, other in others.items()):
                raise ReadsBatchSize
            return
        inputs = [others.get(index, value) for index, value in enumerate(node.inputs)]
        try:
            again = op.results(dataclasses.replace(node, inputs=inputs))
        except (ArithmeticError, LookupError, Unsupported, ValueError) as error:
            raise ReadsBatchSize from error
        for name, ours, other in zip(proto.output, results, again, strict=False):
            assert isinstance(ours, np.ndarray) and isinstance(other, np.ndarray)
            if ours.shape != other.shape or (_distinct(ours) != _distinct(other)).any():
                self._others[name] = other


def _distinct(array: Array) -> Array:
    return array.flat[:1] if is_uniform(array) else array.reshape(-1)


def _batch_axis(x: Value) -> int | None:
    """Broadcasting aligns a pending tensor with its source from the last axis."""
    source = x.source if isinstance(x, Pending) else x
    if not isinstance(source, TensorView) or not source.batch:
        return None
    return source.batch.axis + len(x.shape) - source.ndim


def _other_shape(x: Value) -> list[int]:
    axis = _batch_axis(x)
    return [size // SOME_BATCH * _OTHER_BATCH if at == axis else size for at, size in enumerate(x.shape)]


def _is_harmless(node: OnnxNode, index: int, other: Array, result: Value) -> bool:
    ours, kind = node.constant(index), node.proto.op_type
    if kind == "ScatterND" and index == 1:  # the same slice of every sample
        block, axis = block_of(node.file, ours) or [], _batch_axis(result)
        wanted = [range(_OTHER_BATCH) if at == axis else part for at, part in enumerate(block)]
        return block_of(node.file, other) == wanted
    if ours.shape != other.shape:  # as an LSTM's zero state: the same values for every sample
        if ours.ndim != other.ndim or not other.size or not ours.size:
            return False
        node.file.spend(ours.shape, 1)
        one = tuple(slice(None if a == b else 1) for a, b in zip(ours.shape, other.shape, strict=True))
        return bool((ours == ours[one]).all() and (other == ours[one]).all())
    if kind not in ("Reshape", "Expand", "Slice", "Resize"):
        return kind == "CastLike"
    changed = {int(place) for place in np.flatnonzero(ours != other)}
    rank = len(result.shape)
    if kind in ("Reshape", "Expand") and index == 1:
        return {place + rank - ours.size for place in changed} <= {_batch_axis(result)}
    if kind == "Resize" and index == 3:
        axes = node.attributes.get("axes", range(rank))
        return {axis_of(axes[place], rank) for place in changed} <= {_batch_axis(result)}
    if kind == "Slice" and index == 2:
        axes = node.integers("axes", 3, range(ours.size))
        whole = all(other.flat[place] >= _other_shape(result)[axes[place]] for place in changed)
        return whole and {axis_of(axes[place], rank) for place in changed} <= {_batch_axis(result)}
    return False
