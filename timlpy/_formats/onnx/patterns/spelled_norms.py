"""A layer, group or instance normalisation that a file spells out as means and arithmetic."""

from __future__ import annotations

import functools
import itertools
import math

import numpy as np

from timlpy._formats.importing.allowance import Array
from timlpy._formats.importing.tensors.moves import squeezed
from timlpy._formats.importing.tensors.views import axis_of
from timlpy._formats.onnx.nodes import OnnxNode
from timlpy._formats.onnx.patterns.converted_nodes import ConvertedNodes
from timlpy._formats.onnx.patterns.probes import ARITHMETIC, Cone, computed, cones
from timlpy._formats.onnx.patterns.standardised import NEUTRAL, Standardised, Term, varying_axes

_REDUCING = {"ReduceMean", "ReduceSum", "ReduceSumSquare", "GlobalAveragePool"}
_RESHAPING = {"Reshape", "Squeeze", "Unsqueeze", "Expand"}
_OPS = {*ARITHMETIC, *_REDUCING, *_RESHAPING, "BatchNormalization"}

# Each row stands for values that are normalised together. In the small ones, epsilon shows.
_WAVE = np.sin(np.arange(1.0, 36.0) ** 2).reshape(7, 5)
_PROBE = (_WAVE + 0.7) * np.array([30, 1, 1e-1, 1e-2, 1e-3, 1e-5, 1e-7])[:, np.newaxis]
_TERMS = {"weight": 2 + _WAVE[::-1], "bias": _WAVE[:, ::-1]}


def spelled_norm(earlier: ConvertedNodes, node: OnnxNode) -> Standardised | None:
    for cone in cones(earlier, node, _OPS):
        if cone.ops & _REDUCING and (axes := _axes(cone)) is not None and (found := _match(cone, axes)):
            return found
    return None


def _axes(cone: Cone) -> frozenset[int] | None:
    """The axes of every reduction, provided that each statistic goes back to the values that it is of."""
    shape, reductions = cone.shape, [node for node in cone.nodes if node.proto.op_type in _REDUCING]
    if any(node.value(0).shape != shape for node in reductions):
        return None
    axes, *others = {_reduced(node, len(shape)) for node in reductions}
    kept = tuple(1 if axis in axes else size for axis, size in enumerate(shape))
    for node in cone.nodes:
        op, shapes = node.proto.op_type, [node.value(index).shape for index in computed(node)]
        if op in _RESHAPING and squeezed(shapes[0]) != squeezed(kept):
            return None
        if op == "BatchNormalization":  # TensorFlow's: each channel is one of the groups
            are_plain = all(node.is_constant(at) and np.ptp(node.floats(at)) == 0 for at in (1, 2))
            if not are_plain or shapes != [shape, shape[1:2], shape[1:2]] or math.prod(kept) != shape[1]:
                return None
        elif (
            op in ARITHMETIC
            and sum(math.prod(node.value(at).shape) > 1 for at in range(len(node.inputs))) > 1
            and not all(_lines_up(each, kept, shape) for each in shapes)
        ):
            return None
    return None if others or not axes else axes


def _reduced(node: OnnxNode, rank: int) -> frozenset[int]:
    if node.proto.op_type == "GlobalAveragePool":
        return frozenset(range(2, rank))
    return frozenset(axis_of(axis, rank) for axis in node.integers("axes", 1, ()))


def _lines_up(found: tuple[int, ...], kept: tuple[int, ...], whole: tuple[int, ...]) -> bool:
    found = (1,) * (len(whole) - len(found)) + found
    return len(found) == len(whole) and all(
        size in pair for size, *pair in zip(found, kept, whole, strict=True)
    )


def _match(cone: Cone, axes: frozenset[int]) -> Standardised | None:
    numbers, vectors = {0.0}, {}
    for node, index in cone.constants():
        if node.constant(index).size == 1 and node.constant(index).ndim <= len(cone.shape):
            numbers.add(float(node.constant(index).item()))
        else:
            vectors[node.proto.input[index]] = node, index
    numbers.update(node.attributes["epsilon"] for node in cone.nodes if "epsilon" in node.attributes)
    if len(vectors) > 2:
        return None
    other = functools.partial(_other_op, math.prod(cone.shape[axis] for axis in axes))
    centred = _PROBE - _PROBE.mean(1, keepdims=True)
    for roles in itertools.permutations(_TERMS, len(vectors)):
        probes = {name: _TERMS[role] for name, role in zip(vectors, roles, strict=True)}
        result = cone.run({cone.source: _PROBE, **probes}, other)
        factor, shift = (_TERMS[role] if role in roles else NEUTRAL[role] for role in _TERMS)
        for eps in sorted(number for number in numbers if number >= 0):
            wanted = centred / np.sqrt(_PROBE.var(1, keepdims=True) + eps) * factor + shift
            if np.allclose(result, wanted, rtol=1e-5, atol=1e-6):
                x = cone.view()
                terms = {role: Term.of(*each) for role, each in zip(roles, vectors.values(), strict=True)}
                if all(varying_axes(x, term.values) is not None for term in terms.values()):
                    return Standardised.over(cone.nodes[-1], x, axes, eps, terms)
    return None


def _other_op(count: int, node: OnnxNode, operands: list[Array]) -> Array:
    op, x = node.proto.op_type, operands[0]
    if op == "BatchNormalization":
        factor, shift, mean, variance = operands[1:]
        deviation = np.sqrt(variance + node.attributes.get("epsilon", 1e-5))
        return np.asarray((x - mean) / deviation * factor + shift)
    if op in _REDUCING:
        mean = np.mean(x * x if op == "ReduceSumSquare" else x, 1, keepdims=True)
        return np.asarray(mean * count if op.startswith("ReduceSum") else mean)
    return x
