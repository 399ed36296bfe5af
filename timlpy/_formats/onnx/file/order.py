"""The order in which to convert a graph's nodes."""

from __future__ import annotations

import graphlib
from collections import Counter
from collections.abc import Iterable

import onnx

from timlpy.errors import FormatError


def schedule(graph: onnx.GraphProto, outputs: Iterable[str]) -> tuple[list[onnx.NodeProto], Counter[str]]:
    """The nodes that lead to the outputs, each after its inputs, and how often each tensor is read."""
    nodes = list(graph.node)
    producers = dict.fromkeys((value.name for value in (*graph.input, *graph.initializer)), -1)
    for index, node in enumerate(nodes):
        for name in filter(None, node.output):
            if name in producers:
                raise FormatError(f"tensor {name!r} is defined twice")
            producers[name] = index
    read = [reads(node) for node in nodes]
    sources = {index: {producers.get(name, -1) for name in names} - {-1} for index, names in enumerate(read)}
    order = list(sources)
    if any(source >= index for index in order for source in sources[index]):
        try:
            order = list(graphlib.TopologicalSorter(sources).static_order())
        except graphlib.CycleError as error:
            cycle = " -> ".join(repr(label(nodes[index])) for index in error.args[1][:10])
            raise FormatError(f"the graph has a cycle: {cycle}") from None
    readers, needed = Counter(outputs), []
    for index in reversed(order):
        if any(name in readers for name in nodes[index].output if name):
            readers.update(read[index])
            needed.append(nodes[index])
    return needed[::-1], readers


def label(node: onnx.NodeProto) -> str:
    return node.name or next(filter(None, node.output), "")


def reads(node: onnx.NodeProto) -> list[str]:
    """A node's inputs, and whatever the graphs inside it read."""
    names = [name for name in node.input if name]
    for attribute in node.attribute:
        if attribute.HasField("g"):
            names += [name for inner in attribute.g.node for name in reads(inner)]
            names += [output.name for output in attribute.g.output]
    return names
