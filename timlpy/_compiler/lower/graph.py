"""Turns layers into nodes, leaving out those that nothing needs."""

from __future__ import annotations

import math
from collections import Counter
from functools import partial

from timlpy._compiler.lower.fusing import fused
from timlpy._compiler.lower.moving_targets import movement_of
from timlpy._compiler.lower.node import ConcatSlot, Node
from timlpy._compiler.lower.nodes.gains import Regain
from timlpy._compiler.lower.nodes.integer_functions import converted
from timlpy._compiler.lower.nodes.moves import Permute, reshaped
from timlpy._compiler.lower.ports import Ports
from timlpy._compiler.lower.registry import INTEGER_LOWERINGS, LOWERINGS, Context
from timlpy._compiler.request import Probe, Request
from timlpy._layers.integers import element_read_by, gains_of, gains_read_by
from timlpy._model.losses import logits_of
from timlpy._numbers.formats import Format, Quantization
from timlpy.layers import Layer


class Graph:
    """The `nodes` in running order, with the `outputs` to return and the `logits` that each loss reads."""

    def __init__(self, request: Request, training: bool) -> None:
        self.training = training
        self.ports: Ports = request.target.ports(request, training)
        layers = {layer.name: layer for layer in request.layers}
        outputs = [] if training else [layer.name for layer in request.outputs]
        logits = [logits_of(loss) for loss in request.losses if self.ports.has_targets]
        self.movements = [
            movement_of(request.layers, loss) if training and request.augments else None
            for loss in request.losses
        ]
        readers = Counter([*outputs, *logits, *(name for name, _ in request.observed)])
        readers.update(probe.layer for probe in request.probes)
        for layer in reversed(request.layers):
            if readers[layer.name]:
                readers.update(layer.inputs)

        self.concat_slots: dict[Node, ConcatSlot] = {}
        self._order: dict[Node, None] = {}
        self._versions: dict[tuple[Node, Quantization | None, Format | None], Node] = {}
        node_of: dict[str, Node] = {}
        new_context = partial(
            Context,
            order=self._order,
            concat_slots=self.concat_slots,
            request=request,
            ports=self.ports,
            readers=readers,
        )
        for index, layer in enumerate(request.layers):
            if readers[layer.name]:
                for name in layer.inputs:
                    if readers[name] == 1 and layers[name]._kind == "input":
                        node_of[name] = self._converted_first(layer, node_of[name])
                sources = [
                    self._with_gains(layers[name], node_of[name], gains_read_by(layer, place))
                    for place, name in enumerate(layer.inputs)
                ]
                inputs = self._inputs_of(layer, sources)
                shapes = [layers[name]._shape for name in layer.inputs]
                unshared = [readers[name] == 1 for name in layer.inputs]
                lowering = (layer._quantized and INTEGER_LOWERINGS.get(layer._kind)) or LOWERINGS[layer._kind]
                node = lowering(new_context(layer, index, training, inputs, shapes, unshared))
                node_of[layer.name], self._order[node] = node, None
        self.node_of = node_of
        plain = {name: self._with_gains(layers[name], node_of[name], b"") for name in logits}
        for name in () if request.keeps_gains else outputs:
            if gains_of(layer := layers[name]):
                node_of[name] = self._as(
                    layer, self._with_gains(layer, node_of[name], b""), layer.quantization
                )
        self.outputs = [(node_of[name], layers[name]._shape) for name in outputs]
        for index, name in enumerate(outputs):
            # The way to C order often undoes the last layer's, as at the end of a channels-last model.
            node, shape, is_unshared = node_of[name], layers[name]._shape, readers[name] == 1
            if len(shape) == 3 and self.ports.wants_c_order(index, isinstance(node, Permute) and is_unshared):
                last = new_context(layers[name], 0, training, [node], [shape], [is_unshared])
                flat = (math.prod(shape),)
                self.outputs[index] = reshaped(last, flat), flat
        self.logits = [self._as(layers[name], plain[name], None) for name in logits]
        self.observed = {node_of[name]: layers[name] for name, part in request.observed if part == "output"}
        self.probes: dict[Node, list[Probe]] = {}
        for probe in request.probes:
            layer = layers[probe.layer]
            real = self._as(layer, self._with_gains(layer, node_of[layer.name], b""), None)
            self.probes.setdefault(real, []).append(probe)
        self.nodes = list(self._order)
        if request.target.isa and request.fuses and not training:
            images = [node for node, shape in self.outputs if len(shape) == 3 and self.ports.lends_arrays]
            results = [node for node, _ in self.outputs]
            self.nodes = fused(
                request.target.isa, self.nodes, images, [*results, *self.logits, *self.observed, *self.probes]
            )

    def _with_gains(self, layer: Layer, node: Node, wanted: bytes) -> Node:
        """A layer's map with the gains that its reader expects. Where those differ, it becomes float."""
        if gains_of(layer) == wanted or node.needs_gradient:  # no integer layer can read the latter
            return node
        self._order[changed := Regain(layer, self._as(layer, node, None), wanted)] = None
        return changed

    def _converted_first(self, reader: Layer, sample: Node) -> Node:
        """Converts a channels-last sample before it is turned, so that a Transpose can undo the turn."""
        if not isinstance(sample, Permute) or len(reader.inputs) > 1:
            return sample
        del self._order[sample]
        (source,) = self._inputs_of(reader, [sample.inputs[0]])
        self._order[turned := Permute(sample.layer, source, sample.shape, sample.route)] = None
        return turned

    def _inputs_of(self, layer: Layer, sources: list[Node]) -> list[Node]:
        if layer._kind == "final_state" or layer._traits.values == "indices":  # no map, or any as it is
            return sources
        wanted = layer._quantized.inputs if layer._quantized else [None] * len(sources)
        return [self._as(layer, source, each) for source, each in zip(sources, wanted, strict=False)]

    def _as(self, reader: Layer, source: Node, quantization: Quantization | None) -> Node:
        """The node that has a map as floats, or as these integers."""
        element = element_read_by(reader) if reader._quantized else None
        if source.quantization == quantization and (not quantization or source.integers == element):
            return source
        key = source, quantization, element if quantization else None
        if key not in self._versions:
            self._versions[key] = node = converted(reader, source, quantization)
            self._order[node] = None
        return self._versions[key]
