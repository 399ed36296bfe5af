"""Puts a graph's ops in order, as a strategy says."""

from __future__ import annotations

from timlpy._compiler.checkpoints import nodes_to_drop
from timlpy._compiler.emitter import Emitter
from timlpy._compiler.graph import Graph
from timlpy._compiler.nodes.base import Node
from timlpy._compiler.nodes.moves import to_c_order
from timlpy._compiler.request import Request
from timlpy._compiler.strategy import Strategy, crossing
from timlpy._ir import Buffer, Outside, Program, View

LOSSES = ("cross_entropy", "binary_cross_entropy", "mse")  # as csrc/ops.h numbers them


def inference(request: Request, graph: Graph, strategy: Strategy, tuned: bool = True) -> Program:
    """Predicts and scores. An executor leaves out the ops, and the arrays, of whichever it is not asked."""
    e = Emitter(request, strategy.samples, strategy.threads, False, strategy.lean, tuned)
    scores = _new_scores()
    with e.slices(strategy.slice, strategy.strands):
        _forward(e, graph.nodes[: strategy.split], graph, scores)
    _forward(e, graph.nodes[strategy.split :], graph, scores)
    if graph.logits:
        e.emit("total", scores=scores)
    return e.finished()


def training(request: Request, graph: Graph, strategy: Strategy) -> Program:
    e = Emitter(request, strategy.samples, strategy.threads, True, strategy.lean)
    scores = _new_scores()
    sliced, whole = graph.nodes[: strategy.split], graph.nodes[strategy.split :]
    if sliced:
        with e.slices(strategy.slice, strategy.strands):
            _forward(e, sliced, graph, scores)
            if not whole:
                e.forget(nodes_to_drop(sliced, strategy.cuts))
                for node in reversed(sliced):
                    e.backward(node)
    handed_on = crossing(graph.nodes, strategy.split)
    e.forget(node for node in sliced if node not in handed_on and (strategy.redo_sliced or not node.inputs))
    _forward(e, whole, graph, scores)
    e.emit("total", scores=scores, must_be_finite=True)
    e.learning.settle(e)
    e.forget(nodes_to_drop(whole, strategy.cuts) | {node for node in whole if not node.inputs})
    for node in reversed(whole):
        e.backward(node)
        e.learning.settle(e)
    if e.gradients:
        with e.slices(strategy.slice, strategy.strands):
            for node in reversed(sliced):
                e.backward(node)
        e.learning.settle(e)
    return e.finished()


def update(request: Request) -> Program:
    """Applies the gradients and statistics of an exchange."""
    e = Emitter(request, 1, request.threads, True, False)
    e.learning.apply_exchange(e)
    return e.finished()


def _forward(e: Emitter, nodes: list[Node], graph: Graph, scores: View) -> None:
    for node in nodes:
        e.forward(node)
        if node is graph.logits:
            _loss(e, node, scores)
        for index, (output, shape) in enumerate(graph.outputs):
            if node is output:
                to_c_order(shape).copy(e, e.dense(node), _callers("output", node, 4 * node.size, index))


def _new_scores() -> View:
    return View.dense(Buffer("scores", 16, "scratch", per_sample=True), (1, 1, 4))


def _callers(role: str, node: Node, nbytes: int, index: int = 0) -> View:
    return View.dense(Buffer(role, nbytes, per_sample=True, owner=Outside(role, index)), node.shape)


def _loss(e: Emitter, node: Node, scores: View) -> None:
    request, logits = e.request, e.dense(node)
    assert request.loss
    gradient = e.new_gradient(node) if node.needs_gradient else None
    weights = Buffer("class weights", 4 * logits.channels, owner=Outside("class_weight"))
    e.emit(
        "loss",
        min(e.shards_for(8 * node.size + 500), e.samples),
        (gradient, logits) if gradient else (),
        input=logits.as_row(),
        labels=_callers("labels", node, 8 * logits.rows * logits.cols),
        targets=_callers("targets", node, 4 * node.size).as_row(),
        class_weight=View.dense(weights, (1, 1, logits.channels)) if request.class_weight else None,
        function=LOSSES.index(request.loss),
        gradient=gradient.as_row() if gradient else None,
        scores=scores,
    )
    if gradient:
        e.gradients[node] = gradient
