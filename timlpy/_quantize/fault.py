"""Finds the layer of an int8 network that does the most harm, by letting a few at a time round."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from timlpy._model.integers import keeps_scale
from timlpy._quantize.accuracy import TOLERANCE, Miss, Reference, watched_by
from timlpy._quantize.groups import Groups
from timlpy._quantize.samples import Samples, run
from timlpy._quantize.trials import Trials, by_error, lend
from timlpy.layers import Layer

# A map rounds in its own layer's trial and in its readers', so errors this near the largest are one fault.
_ALIKE = 0.8


class Fault(NamedTuple):
    layer: str | None = None
    notes: tuple[str, ...] = ()


def at_fault(small: Any, original: Any, samples: Samples) -> Fault:
    """Nothing else may call these two networks meanwhile."""
    if _graph_of(small) != _graph_of(original):  # as with two files of one model
        original = small.copy(dtype="float32")
    session = original._session
    groups = Groups(original.layers, {layer.name: layer.precision[1] for layer in small.layers})
    rounding = [name for name in groups.members if small[name].quantization]
    options = session.options._replace(dtype="float32", seed=0)

    def alone(names: Sequence[str]) -> Miss:
        chosen = {layer.name for name in names for layer in groups.members[name]}
        donors = [small[layer.name] if layer.name in chosen else layer for layer in original.layers]
        mixed = original._sibling([layer._detached_copy() for layer in donors], options, None)
        for layer, donor in zip(mixed.layers, donors, strict=True):
            lend(layer, donor._parameters)
        return trials.judge(mixed, pieces).error

    with session.weights.reading():
        watched = tuple(watched_by(session))
        engine = session.borrow(session.request(outputs=watched, losses=()))[0]
        results = run(session, engine, samples.pieces, [layer._shape for layer in watched])
        outputs = [tuple(map(samples.keep, each)) for _, each in results]
        reference = Reference(session, samples.pieces, outputs, TOLERANCE, np.ones(samples.count, bool))
        if not rounding or not reference.is_finite:
            return Fault()
        trials = Trials(session, samples.pieces, reference)
        pieces = trials.telling(whole := trials.judge(small))
        suspects: dict[str, Miss] = {}
        for names, error in by_error(rounding, alone):
            if not error.excess or error.excess < _ALIKE * max(suspects.values(), default=error).excess:
                break
            suspects[names[0]] = error
    if not suspects:
        return Fault()
    name = next(name for name in rounding if name in suspects)
    # A join that makes its inputs share one scale is to blame for that scale.
    members = {layer.name for layer in groups.members[name]}
    joins = (each for each in suspects if _shares_its_scale(small[each], members, small))
    name = next(joins, name)
    notes = [] if whole.passes else [f"The default tolerance is missed: {whole.worst.words}."]
    rounded = small[name].precision[1]
    notes.append(f"The layer most at fault is {name}: when it alone is {rounded}, {suspects[name].words}.")
    return Fault(name, tuple(notes))


def _graph_of(net: Any) -> list[tuple[object, ...]]:
    return [(layer.name, layer._kind, layer.inputs) for layer in net.layers]


def _shares_its_scale(layer: Layer, sources: set[str], net: Any) -> bool:
    if len(layer.inputs) < 2 or not keeps_scale(layer):
        return False
    return any(name in sources and net[name].quantization == layer.quantization for name in layer.inputs)
