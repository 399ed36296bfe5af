"""Turns layers into nodes, fusing each into the one before it where that has room."""

from __future__ import annotations

import math
from collections import Counter

from timlpy._compiler.nodes import moves
from timlpy._compiler.nodes.base import UNCLAMPED, Node
from timlpy._compiler.nodes.lstm import Recurrent
from timlpy._compiler.nodes.per_channel import Affine, BatchStatistics
from timlpy._compiler.nodes.pointwise import Activation, Combine, Dropout, Softmax
from timlpy._compiler.nodes.product import Product
from timlpy._compiler.nodes.windows import Norm, Pool, Read
from timlpy._compiler.request import Request
from timlpy.layers import Input, Layer, Pooling

_CLAMPS = {"relu": (0.0, math.inf), "relu6": (0.0, 6.0)}


class Graph:
    """The `nodes` in running order, with the `outputs` to return and the `logits` that the loss reads."""

    def __init__(self, request: Request, training: bool) -> None:
        self.training = training
        self._layers = {layer.name: layer for layer in request.layers}
        self._order: dict[Node, None] = {}
        self._node_of: dict[str, Node] = {}
        logits = [self._logits_layer(request)] if request.loss else []
        wanted = logits if training else [*request.outputs, *logits]
        self._readers = Counter(wanted)
        for layer in reversed(request.layers):
            if self._readers[layer.name]:
                self._readers.update(layer.inputs)
        for index, layer in enumerate(request.layers):
            if self._readers[layer.name]:
                self._node_of[layer.name] = node = self._lower(layer, index)
                self._order[node] = None
        self.nodes = list(self._order)
        self.outputs = (
            [] if training else [(self._node_of[name], self._layers[name]._shape) for name in request.outputs]
        )
        self.logits = self._node_of[logits[0]] if logits else None

    def _logits_layer(self, request: Request) -> str:
        last = self._layers[request.outputs[0]]
        squash = last._arguments()["function"] if last._kind == "nonlinear" else last._kind
        fused = (request.loss, squash) in (("cross_entropy", "softmax"), ("binary_cross_entropy", "sigmoid"))
        return last.inputs[0] if fused else last.name

    def _lower(self, layer: Layer, index: int) -> Node:
        if isinstance(layer, Input):
            return Read(layer, self.training)
        inputs = [self._node_of[name] for name in layer.inputs]
        shapes = [self._layers[name]._shape for name in layer.inputs]
        learns = self.training and layer.trainable and bool(layer._parameters)
        source = inputs[0]
        match layer._kind:
            case "conv" | "linear":
                if layer._kind == "linear" and len(shapes[0]) == 3:
                    source = self._chain(moves.reshape(layer, source, shapes[0], (source.size,)))
                return Product(layer, source, learns)
            case "batch_norm" | "scale":
                return self._affine(layer, source, learns)
            case "nonlinear":
                return self._activation(layer, source, learns)
            case "add" | "multiply":
                return self._join(layer, inputs)
            case "pooling":
                assert isinstance(layer, Pooling)
                return self._pool(layer, source)
            case "norm":
                return Norm(layer, source)
            case "dropout" if self.training and layer._arguments()["probability"]:
                return Dropout(layer, source, index)
            case "dropout":
                return moves.Alias(layer, source, source.shape)
            case "softmax":
                return Softmax(layer, inputs)
            case "lstm":
                return Recurrent(layer, source, learns)
            case "concat":
                return moves.concat(layer, inputs, shapes)
            case "reshape":
                return self._chain(moves.reshape(layer, source, shapes[0], layer._shape))
        assert layer._kind == "transpose"
        return moves.transpose(layer, source, shapes[0])

    def _chain(self, nodes: list[Node]) -> Node:
        self._order.update(dict.fromkeys(nodes))
        return nodes[-1]

    def _sole_reader(self, layer: Layer, position: int = 0) -> bool:
        return self._readers[layer.inputs[position]] == 1

    def _affine(self, layer: Layer, source: Node, learns: bool) -> Node:
        if learns and layer._kind == "batch_norm":
            return BatchStatistics(layer, source, learns)
        is_constant = not learns and not source.needs_gradient
        if is_constant and isinstance(source, Product) and source.is_open and self._sole_reader(layer):
            source.affines.append(layer)
            return source
        return Affine(layer, source, learns)

    def _activation(self, layer: Layer, source: Node, learns: bool) -> Node:
        clamp = _CLAMPS.get(layer._arguments()["function"])
        if clamp and source.takes_clamp and not source.clamped and self._sole_reader(layer):
            source.clamp = clamp
            return source
        return Activation(layer, source, learns)

    def _pool(self, layer: Pooling, source: Node) -> Node:
        pool = Pool(layer, source)
        # A clamp and a maximum commute, and backward then needs only the smaller map.
        if pool.notes_bytes and isinstance(source, Product) and self._sole_reader(layer):
            pool.clamp, source.clamp = source.clamp, UNCLAMPED
        return pool

    def _join(self, layer: Layer, inputs: list[Node]) -> Node:
        if layer._kind == "add" and len(inputs) == 2 and inputs[0].shape == inputs[1].shape:
            for position in (1, 0):
                host = inputs[position]
                if isinstance(host, Product) and host.is_open and self._sole_reader(layer, position):
                    host.add(inputs[1 - position])
                    del self._order[host]  # it now runs after its addend
                    return host
        joined = inputs[0]
        for node in inputs[1:]:
            joined = self._chain([Combine(layer, joined, node)])
        return joined
