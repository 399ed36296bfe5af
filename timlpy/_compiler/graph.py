"""Turns layers into nodes, leaving out those that nothing needs."""

from __future__ import annotations

from collections import Counter

from timlpy._compiler.nodes.base import Home, Node
from timlpy._compiler.nodes.registry import LOWERINGS, Site
from timlpy._compiler.request import Request
from timlpy._model.losses import Loss

_INSIDE_THE_LOSS = {"cross_entropy": "softmax", "binary_cross_entropy": "sigmoid"}


class Graph:
    """The `nodes` in running order, with the `outputs` to return and the `logits` that each loss reads."""

    def __init__(self, request: Request, training: bool) -> None:
        self.training = training
        layers = {layer.name: layer for layer in request.layers}
        outputs = [] if training else [layer.name for layer in request.outputs]
        logits = [_logits_of(loss) for loss in request.losses]
        readers = Counter([*outputs, *logits])
        for layer in reversed(request.layers):
            if readers[layer.name]:
                readers.update(layer.inputs)

        self.homes: dict[Node, Home] = {}
        order: dict[Node, None] = {}
        node_of: dict[str, Node] = {}
        for index, layer in enumerate(request.layers):
            if readers[layer.name]:
                inputs = [node_of[name] for name in layer.inputs]
                shapes = [layers[name]._shape for name in layer.inputs]
                unshared = [readers[name] == 1 for name in layer.inputs]
                site = Site(layer, index, training, inputs, shapes, unshared, order, self.homes)
                node = LOWERINGS[layer._kind](site)
                node_of[layer.name], order[node] = node, None
        self.nodes = list(order)
        self.outputs = [(node_of[name], layers[name]._shape) for name in outputs]
        self.logits = [node_of[name] for name in logits]


def _logits_of(loss: Loss) -> str:
    """The name of the layer that a loss reads: the output, unless the loss applies that layer itself."""
    last = loss.output
    squash = last._arguments()["function"] if last._kind == "nonlinear" else last._kind
    return last.inputs[0] if _INSIDE_THE_LOSS.get(loss.function) == squash else last.name
