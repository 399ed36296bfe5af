"""The ports of a network in Python: the caller's own arrays, which an engine lends to each run."""

from __future__ import annotations

from timlpy._compiler.emit.routes import copy, in_c_order
from timlpy._compiler.lower.node import Emitter, Node
from timlpy._compiler.lower.nodes.inputs import Read, samples_of
from timlpy._compiler.lower.ports import Ports
from timlpy._ir import Outside, Shape, View
from timlpy._numbers.formats import Quantization
from timlpy.layers import Input

_VALUES_AT_ONCE = 4  # are looked at in the time that moving one takes


class ArrayPorts(Ports):
    lends_arrays = True
    reads_any_order = True  # the op "input" can leave a channels-last image as it lies

    def float_input(self, layer: Input) -> list[Node]:
        return self.integer_input(layer, None)

    def integer_input(self, layer: Input, quantization: Quantization | None) -> list[Node]:
        read = Read(layer, self.training and self.request.augments, any_order=self.reads_any_order)
        read.quantization = quantization
        return [read]

    def wants_c_order(self, index: int, is_free: bool) -> bool:
        return is_free

    def screen(self, e: Emitter) -> None:
        """An int8 layer would take a NaN for zero, and float layers before it may make one of an infinity."""
        request = self.request
        has_integers = any(layer._quantized or layer._kind == "micro_frontend" for layer in request.layers)
        if request.screens and not request.observed and has_integers:
            for layer in request.inputs:
                e.layer_name, raw = layer.name, samples_of(e, layer)
                e.emit_shared(
                    "screen", raw.size // _VALUES_AT_ONCE, raw=raw, takes_infinity=bool(layer._quantized)
                )

    def targets_of(self, e: Emitter, index: int, logits: View) -> dict[str, View]:
        labels = _callers("labels", index, (logits.rows, logits.cols, 1))
        return {"labels": labels, "targets": _callers("targets", index, logits.shape)}

    def sample_weight_of(self, index: int) -> View | None:
        return _callers("sample_weight", index, (1, 1, 1))

    def write(self, e: Emitter, index: int, node: Node, shape: tuple[int, ...]) -> None:
        values = e.values(node)
        copy(e, values, in_c_order(_callers("output", index, node.shape), shape))
        if node.quantization:  # a run is lent one of the two
            owner = Outside("integers", index)
            integers = View.per_sample(
                "integers", node.shape, node.integers, owner=owner, quantization=node.quantization
            )
            copy(e, values, in_c_order(integers, shape))


def _callers(role: str, index: int, shape: Shape) -> View:
    return View.per_sample(role, shape, owner=Outside(role, index))
