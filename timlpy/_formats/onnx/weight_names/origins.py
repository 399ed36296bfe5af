"""Finds the file's tensor behind each weight, by its values, so that it can go back under that name."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from timlpy._formats.importing.allowance import Array
from timlpy._formats.importing.graph import Step
from timlpy._formats.onnx.weight_names.sources import Source, Sources
from timlpy._layers.origins import Constant, Origin, checksum
from timlpy._support.mapped import PIECE_VALUES, gathered, in_pieces, is_uniform

_MOST_CONSTANT_VALUES = 1 << 14  # they are part of a .timl file's description
_NORMS = ("LayerNorm", "GroupNorm")


def find_origins(steps: Sequence[Step], sources: Sources) -> None:
    """Before steps are merged. Our own files keep the parameters' shapes, whatever ONNX's ops ask for."""
    for step in steps:
        for key, tensors in step.reads.items():
            candidates = [source for tensor in tensors for source in sources.of(tensor)]
            if step.kind in ("LSTM", "GRU", "RNN"):
                candidates = _recurrent_candidates(step, key, candidates)
            if key in step.weights and (origin := _origin(step, step.weights[key], candidates)):
                step.origins.folded += tuple(filter(sources.is_folded, origin.names))
                if all(map(sources.is_named, origin.names)):
                    step.origins.named[key] = Origin(origin.names) if sources.are_ours else origin
            elif not step.frozen:
                step.origins.folded += tuple(each.name for each in candidates if sources.is_folded(each.name))
        if step.kind in (*_NORMS, "GRU", "RNN") and (first := next(iter(step.origins.named.values()), None)):
            step.name = first.names[0].rpartition(".")[0] or step.name


def settle_origins(steps: Sequence[Step], sources: Sources) -> None:
    """After they are merged: note what the module does not have, and what it has that no layer does."""
    whole = steps[0].origins
    whole.folded += tuple(sources.lost)
    if sources.from_pytorch:
        _keep_constants(steps, sources)
    is_whole = not any(step.origins.folded for step in steps)
    for step in steps:
        origins = step.origins
        if sources.from_pytorch and is_whole and step.kind in _NORMS and not origins.named:
            step.frozen = True
        if step.kind == "Scale" and any(sources.learns(each.names[0]) for each in origins.named.values()):
            step.frozen = False
        if step.frozen and not (sources.from_pytorch or sources.are_ours):
            origins.named.clear()
        if step.frozen or (sources.from_pytorch and is_whole):
            origins.unnamed = {
                key: checksum(in_pieces(values))
                for key, values in step.weights.items()
                if key not in origins.named and not (is_uniform(values) and values.size > PIECE_VALUES)
            }
        # A matrix may be updated where its gradient is made, so only vectors can be held still.
        are_vectors = {step.weights[key].ndim for key in origins.unnamed} == {1}
        origins.fixed = are_vectors and bool(origins.named) and not step.frozen


def _keep_constants(steps: Sequence[Step], sources: Sources) -> None:
    whole, room = steps[0].origins, _MOST_CONSTANT_VALUES
    taken = {name for step in steps for origin in step.origins.named.values() for name in origin.names}
    for name, values in sources.read.values():
        if name in taken:
            continue
        if sources.is_named(name) and values.size <= room:
            whole.constants[name] = Constant(values.dtype.name, values.shape, tuple(values.ravel().tolist()))
            room -= values.size
        elif sources.is_named(name) or (sources.is_folded(name) and values.dtype.kind == "f"):
            whole.folded += (name,)


def _recurrent_candidates(step: Step, key: str, sources: list[Source]) -> list[Source]:
    """Untrained biases may all be equal, so their place says which they are: a direction after the other."""
    each = 2 if key.startswith("bias") else 1
    if len(sources) == 2 * each:
        sources = sources[each:] if step.settings["reverse"] else sources[:each]
    return {"bias_ih": sources[:1], "bias_hh": sources[1:]}.get(key, sources)


def _origin(step: Step, weights: Array, candidates: list[Source]) -> Origin | None:
    if step.kind == "LSTM" and weights.ndim == 1 and len(candidates) == 2:
        (first, one), (second, other) = candidates
        fits = one.shape == other.shape and one.size == weights.size
        if fits and np.array_equal((one.astype(np.float32) + other.astype(np.float32)).ravel(), weights):
            return Origin((first, second), one.shape)
    axes = sorted(range(weights.ndim), key=lambda axis: -weights.strides[axis])
    wide = [axis for axis in axes if weights.shape[axis] > 1]
    if wide == sorted(wide):
        axes = []
    stored = weights.transpose(axes) if axes else weights
    for name, values in candidates:
        is_spread = values.size == weights.ndim == 1 and (weights == values.item()).all()
        if is_spread or _are_equal(stored, values):
            return Origin((name,), values.shape, weights.shape if axes else (), tuple(axes))
    return None


def _are_equal(weights: Array, values: Array) -> bool:
    """Whether both hold the same values in the same order. Most often they are the same bytes."""
    if weights.size != values.size or is_uniform(values):
        return False
    if weights.size <= PIECE_VALUES:
        return np.array_equal(gathered(weights).ravel(), gathered(values).astype(np.float32).ravel(), True)
    if not (weights.flags.c_contiguous and values.flags.c_contiguous):
        return False
    if weights.ctypes.data == values.ctypes.data:
        return True
    pairs = zip(in_pieces(weights.reshape(-1)), in_pieces(values.reshape(-1)), strict=True)
    return all(np.array_equal(ours, theirs.astype(np.float32), True) for ours, theirs in pairs)
