"""A graph's nodes, in the order in which to convert them."""

from __future__ import annotations

import graphlib
from typing import Any

import onnx

from timlpy._formats.importing.allowance import MAX_LISTED_INTEGERS
from timlpy.errors import FormatError

STANDARD_DOMAINS = ("", "ai.onnx")


class Operator:
    """An input or an output of "" is left out."""

    def __init__(self, proto: onnx.NodeProto) -> None:
        self.proto = proto
        self.kind = proto.op_type
        if proto.domain not in STANDARD_DOMAINS:
            self.kind = f"{proto.domain!s}.{self.kind!s}"
        self.inputs, self.outputs, self.reads = proto.input[:], proto.output[:], _reads(proto)

    def attributes(self) -> dict[str, Any]:
        """They are not kept, as a file's lists may take many times its size."""
        return {attribute.name: _attribute(attribute) for attribute in self.proto.attribute}

    @property
    def label(self) -> str:
        return self.proto.name or next(filter(None, self.outputs), "")


def operators_of(graph: onnx.GraphProto) -> list[Operator]:
    """Each comes after those that it reads."""
    operators = [Operator(node) for node in graph.node]
    producers = dict.fromkeys((value.name for value in (*graph.input, *graph.initializer)), -1)
    for index, operator in enumerate(operators):
        for name in filter(None, operator.outputs):
            if name in producers:
                raise FormatError(f"tensor {name!r} is defined twice")
            producers[name] = index
    sources = {
        index: {producers.get(name, -1) for name in operator.reads} - {-1}
        for index, operator in enumerate(operators)
    }
    if all(source < index for index in sources for source in sources[index]):
        return operators
    try:
        return [operators[index] for index in graphlib.TopologicalSorter(sources).static_order()]
    except graphlib.CycleError as error:
        cycle = " -> ".join(repr(operators[index].label) for index in error.args[1][:10])
        raise FormatError(f"the graph has a cycle: {cycle}") from None


def _reads(node: onnx.NodeProto) -> list[str]:
    """A node's inputs, and whatever the graphs inside it read."""
    names = [name for name in node.input if name]
    for attribute in node.attribute:
        if attribute.HasField("g"):
            names += [name for inner in attribute.g.node for name in _reads(inner)]
            names += [output.name for output in attribute.g.output]
    return names


def _attribute(attribute: onnx.AttributeProto) -> Any:
    if attribute.type == attribute.STRING:
        return attribute.s.decode(errors="replace")
    if attribute.type == attribute.STRINGS:
        return [text.decode(errors="replace") for text in attribute.strings]
    if attribute.type in (attribute.INTS, attribute.FLOATS):
        values = attribute.ints if attribute.type == attribute.INTS else attribute.floats
        return list(values) if len(values) <= MAX_LISTED_INTEGERS else None
    fields = {attribute.INT: "i", attribute.FLOAT: "f", attribute.TENSOR: "t", attribute.GRAPH: "g"}
    return getattr(attribute, fields[attribute.type]) if attribute.type in fields else None
