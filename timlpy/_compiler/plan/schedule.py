"""Puts a graph's ops in order, as a strategy says."""

from __future__ import annotations

import itertools

from timlpy._compiler.emit.builder import Builder
from timlpy._compiler.emit.learning import Learning
from timlpy._compiler.lower.graph import Graph
from timlpy._compiler.lower.node import Emitter, Node
from timlpy._compiler.lower.nodes.stretches import Stretches, in_stretches, is_long
from timlpy._compiler.lower.ports import label_weighting
from timlpy._compiler.plan import bands
from timlpy._compiler.plan.checkpoints import nodes_to_drop
from timlpy._compiler.plan.compacting import compact
from timlpy._compiler.plan.strategy import Strategy, crossing
from timlpy._compiler.request import Request
from timlpy._ir import Outside, Program, View
from timlpy._memory.plan import lay_out
from timlpy._model.tally import row_of
from timlpy._numbers.formats import INT32


def inference(request: Request, graph: Graph, strategy: Strategy) -> Program:
    """Predicts and scores. An engine leaves out the ops, and the arrays, of whichever it is not asked."""
    e = _emitter(request, graph, strategy)
    scores = _new_scores(graph)
    # A slice is still in cache for its next op, but no state may change until every sample has passed.
    screens_slices = strategy.split > 0 and all(layer._state is None for layer in request.layers)
    if not screens_slices:
        graph.ports.screen(e)
    with e.slices(strategy.slice, strategy.strands):
        if screens_slices:
            graph.ports.screen(e)
        _forward(e, graph, strategy, range(strategy.split), scores)
    _forward(e, graph, strategy, range(strategy.split, len(graph.nodes)), scores)
    _total(e, scores)
    graph.ports.close(e, [node for node, _ in graph.outputs])
    return e.finished()


def training(request: Request, graph: Graph, strategy: Strategy) -> Program:
    e = _training(request, graph, strategy)
    if request.compact:
        before = lay_out(e.program, strategy.samples).peak
        compact(e.program, e.maps, strategy.samples, strategy.threads)
        if lay_out(e.program, strategy.samples).peak > before:  # a map is held twice while it is converted
            e = _training(request, graph, strategy)
    return e.finished()


def _training(request: Request, graph: Graph, strategy: Strategy) -> Emitter:
    e = _emitter(request, graph, strategy)
    e.fuses = request.target.fuses_passes and not strategy.lean and not request.compact
    e.recomputes = strategy.recomputes
    scores = _new_scores(graph)
    e.learning.dampen(e)
    sliced, whole = graph.nodes[: strategy.split], graph.nodes[strategy.split :]
    if strategy.stretched:
        e.replacements = {node: Stretches(node) for node in graph.nodes if is_long(node)}
    if sliced:
        with e.slices(strategy.slice, strategy.strands, strategy.in_parts):
            _forward(e, graph, strategy, range(strategy.split), scores)
            if not whole:
                e.forget(nodes_to_drop(sliced, strategy.cuts))
                for node in reversed(sliced):
                    e.backward(node)
    handed_on = crossing(graph.nodes, strategy.split)
    e.forget(node for node in sliced if node not in handed_on and (strategy.redo_sliced or not node.inputs))
    _forward(e, graph, strategy, range(strategy.split, len(graph.nodes)), scores)
    _total(e, scores)
    e.learning.settle(e)
    e.forget(nodes_to_drop(whole, strategy.cuts) | {node for node in whole if not node.inputs})
    for node in reversed(whole):
        e.backward(node)
        e.learning.settle(e)
    if e.gradients:
        with e.slices(strategy.slice, strategy.strands):
            for node in reversed(sliced):
                e.backward(node)
    e.learning.settle(e, is_last=True)
    return e


def update(request: Request) -> Program:
    """Applies the gradients and statistics of an exchange."""
    e = Builder(request, 1, request.threads)
    Learning(request).apply_exchange(e)
    return e.finished()


def _emitter(request: Request, graph: Graph, strategy: Strategy) -> Emitter:
    # A Concat's map lives from its first input on if they are made inside it, and cannot be dropped in parts.
    concat_slots = (
        {} if strategy.lean or strategy.bands or strategy.cuts or strategy.redo_sliced else graph.concat_slots
    )
    e = Emitter(
        request, strategy.samples, strategy.threads, concat_slots, training=graph.training, lean=strategy.lean
    )
    e.spare = dict(strategy.spare)
    graph.ports.open(e)
    return e


def _forward(e: Emitter, graph: Graph, strategy: Strategy, places: range, scores: list[View]) -> None:
    starting, index = {band.start: band for band in strategy.bands}, places.start
    while index < places.stop:
        band = starting.get(index)
        nodes = graph.nodes[index : band.stop if band else index + 1]
        inside = [node for node in nodes if band and node.base in band.rows]
        for node in nodes:
            if node not in inside:
                _run(e, node, graph, scores)
        if band:
            with bands.running(e, band, inside):
                for node in inside:
                    e.rows = band.rows[node.base]
                    _run(e, node, graph, scores)
            # Backward must not compute a map again from one that a band has overwritten or let go.
            e.not_recomputable.update(itertools.takewhile(lambda node: not node.needs_gradient, graph.nodes))
        index += len(nodes)


def _run(e: Emitter, node: Node, graph: Graph, scores: list[View]) -> None:
    if not graph.training:
        e.replacements[node] = in_stretches(e, node)
    e.forward(node)
    if node in graph.observed:
        e.observe(graph.observed[node], "output", e.values(node))
    for probe in graph.probes.get(node, ()):
        e.probe(probe, e.values(node))
    for index, logits in enumerate(graph.logits):
        if node is logits:
            _loss(e, graph, index, scores[index])
    for index, (output, shape) in enumerate(graph.outputs):
        if node is output:
            graph.ports.write(e, index, node, shape)


def _new_scores(graph: Graph) -> list[View]:
    """For each loss, a sample's loss and hits as two doubles."""
    return [View.per_sample("scores", (1, 1, 4), kind="scratch") for _ in graph.logits]


def _loss(e: Emitter, graph: Graph, index: int, scores: View) -> None:
    node, movement = graph.logits[index], graph.movements[index] if graph.training else None
    loss, logits = e.request.losses[index], e.dense(node)
    gradient = e.new_gradient(node) if node.needs_gradient else None
    answers = graph.ports.targets_of(e, index, logits) if loss.takes_targets else {}
    e.emit(
        "moved_loss" if movement else "loss",
        min(e.shards_for(8 * node.size + 500), e.samples),
        (gradient, logits) if gradient else (),
        input=logits,
        **answers,
        function=loss.function,
        gradient=gradient,
        scores=scores,
        index=index,
        smoothing=loss.smoothing,
        sample_weight=graph.ports.sample_weight_of(index),
        **label_weighting(loss, index),
        **(movement._asdict() if movement else {}),
    )
    if gradient:
        e.add_gradient(node, gradient)
    if not e.training and (row := row_of(loss)):
        e.emit(
            "tally",
            min(e.shards_for(8 * node.size), e.samples),
            input=logits,
            **answers,
            output=View.per_sample("tally", (1, 1, row.width), INT32, owner=Outside("tally", index)),
            binary=loss.function == "binary_cross_entropy",
            in_pairs=row.in_pairs,
            ignored=-1 if loss.ignored is None else loss.ignored,
        )


def _total(e: Emitter, scores: list[View]) -> None:
    for index, each in enumerate(scores):
        e.layer_name = e.request.losses[index].output.name
        e.emit("total", scores=each, index=index, must_be_finite=e.training)
