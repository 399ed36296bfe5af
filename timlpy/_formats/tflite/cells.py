"""Finds the stateful layers that are unrolled for one step: arithmetic from variables back to themselves."""

from __future__ import annotations

from collections.abc import Mapping

from timlpy._formats.tflite.file.model import Model, Operator

CELL = "unrolled recurrent layer"
_MOST_STATES = 64
_INPUT = -1  # among the tensors that another depends on, stands for the model's inputs


def gather_cells(model: Model, states: Mapping[int, int]) -> None:
    """Makes one operator of each. `states` maps each variable's old tensor to its new one."""
    if len(states) > _MOST_STATES:
        return
    sources = {index: frozenset([_INPUT]) for index in model.inputs}
    for operator in model.operators:
        read = frozenset[int]().union(*(sources.get(index, ()) for index in operator.inputs))
        sources |= {index: read | {index} if index in states else read for index in operator.outputs}
    feeding = {first: sources.get(last, frozenset()) - {_INPUT} for first, last in states.items()}
    groups = [sorted(other for other in feeding[first] if first in feeding[other]) for first in states]
    for firsts in dict.fromkeys(map(tuple, filter(None, groups))):
        lasts = [states[first] for first in firsts]
        if cell := _cell(model, sources, list(firsts), lasts):
            place = max(
                at for at, each in enumerate(model.operators) if set(lasts).intersection(each.outputs)
            )
            earlier = [each for each in model.operators[:place] if set(lasts).isdisjoint(each.outputs)]
            model.operators[: place + 1] = [*earlier, cell]


def _cell(
    model: Model, sources: Mapping[int, frozenset[int]], firsts: list[int], lasts: list[int]
) -> Operator | None:
    """It reaches back to the products that no state enters. Those must all read one tensor."""
    wanted, inputs, body = set(lasts), set(), []
    for operator in reversed(model.operators):
        if wanted.isdisjoint(operator.outputs) or operator.outputs[0] in firsts:
            continue
        body.append(operator)
        read = [index for index in operator.inputs if index >= 0]
        if (
            operator.kind == "FULLY_CONNECTED"
            and read
            and sources.get(read[0], frozenset()).isdisjoint(firsts)
        ):
            inputs.add(read.pop(0))
        wanted.update(read)
    if len(inputs) != 1 or not wanted.isdisjoint(model.inputs) or not body:
        return None
    return Operator(CELL, list(inputs), lasts, None, None, body=body[::-1], states=firsts)
