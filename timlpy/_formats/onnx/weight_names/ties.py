"""Finds the weights that several nodes read, also through casts, transposes and dequantisation."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from timlpy._formats.importing.allowance import Array
from timlpy._formats.importing.graph import Step, is_filler, tie
from timlpy._formats.onnx.weight_names.sources import Source, Sources
from timlpy._support.mapped import in_pieces, is_uniform

_Use = tuple[Step, Array]


def find_ties(steps: Sequence[Step], sources: Sources) -> dict[str, list[Step]]:
    """The steps that hold each weight, before any are merged.

    Parts of one tensor, such as a recurrent op's two directions, are one weight only where they are equal.
    """
    uses: dict[str, list[_Use]] = defaultdict(list)
    used_whole = set()
    for step in steps:
        for key, tensors in step.reads.items():
            roots = {root.name: root for tensor in tensors for root in sources.roots_of(tensor)}
            if (weights := step.weights.get(key)) is None:
                continue
            for name, root in roots.items():
                if _is_a_weight(root, sources):
                    uses[name].append((step, weights))
                    if len(roots) == 1 and weights.size >= root.values.size:
                        used_whole.add(name)
    ties = {}
    for name, found in uses.items():
        if len(found) > 1:
            groups = [[step for step, _ in found]] if name in used_whole else _by_values(found)
            for index, same in enumerate(group for group in groups if len(group) > 1):
                ties[f"{name} (part {index + 1})" if index else name] = same
    return ties


def settle_ties(ties: dict[str, list[Step]], readers: dict[Step, Step], steps: Sequence[Step]) -> None:
    """After the merging into `steps`. One that is gone has become part of the one that read it."""
    kept = set(steps)

    def heir(step: Step) -> Step:
        while step not in kept:
            step = readers[step]
        return step

    for name, sharing in ties.items():
        tie(name, list(map(heir, sharing)))


def _is_a_weight(root: Source, sources: Sources) -> bool:
    """PyTorch keeps the names of equal parameters apart, unless its optimiser has run."""
    if sources.from_pytorch and not sources.lost and sources.learns(root.name):
        return True
    return not is_filler(np.atleast_1d(root.values.squeeze()))


def _by_values(uses: list[_Use]) -> list[list[Step]]:
    """The steps whose weights have the same values, in any order."""
    groups = defaultdict(list)
    for step, weights in uses:
        if not (is_uniform(weights) or is_filler(weights)):
            stored = weights.transpose(np.argsort(weights.strides)[::-1])
            bits = (piece.astype(np.float32).view(np.uint32) for piece in in_pieces(stored))
            groups[weights.size, sum(int(piece.sum(dtype=np.uint64)) for piece in bits)].append(step)
    return list(groups.values())
