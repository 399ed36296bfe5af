"""Lets a prediction's convolutions take over the passes beside them, which would wait for memory."""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Collection, Iterable, Sequence

from timlpy._compiler.conv import separable
from timlpy._compiler.lower.node import Node
from timlpy._compiler.lower.nodes.inputs import Read
from timlpy._compiler.lower.nodes.pointwise import Combine
from timlpy._compiler.lower.nodes.product import Product
from timlpy._compiler.target import Fusion
from timlpy._ir import POINT
from timlpy._runtime import Isa

_FEWEST_GATED_OUTPUTS = 8  # fewer have kernels of their own
_WIDEST_STRIP, _MOST_GATED_WEIGHTS = 64, 10 << 10  # of a strip, which each thread packs in its scratch


def fused(isa: Isa, nodes: Sequence[Node], images: Collection[Node], also_read: Iterable[Node]) -> list[Node]:
    """The nodes that are left. The `images` are outputs that the caller gets in planes."""
    readers = Counter(source for node in nodes for source in node.inputs)
    kept, taken = set(also_read), set()
    for previous, node in itertools.pairwise(nodes):
        if not isinstance(node, Product):
            continue
        source = node.inputs[0]
        is_own = readers[source] == 1 and source not in kept and _is_pointwise(node)
        if is_own and (operands := _map_and_gate(source, node)):
            node.take_gate(*operands)
            taken.add(source)
        elif is_own and isinstance(source, Product) and _is_first_half(isa, source, node, previous):
            node.take_depthwise(source)
            taken.add(source)
        # One channel lies alike in planes and in pixels.
        reads = source.shape[2] == 1 or (isinstance(source, Read) and readers[source] == 1)
        writes = node.shape[2] == 1 or (node in images and not readers[node])
        node.fusion = Fusion(planar_ends=reads + writes)
    return [node for node in nodes if node not in taken]


def _is_pointwise(product: Product) -> bool:
    """Whether it is a 1x1 convolution that the register tile can run: a thin layer has no panels."""
    is_thin = product.layer._parameters["weight"].packing.is_thin
    return product.window == POINT and product.groups == 1 and not (product.is_transposed or is_thin)


def _is_first_half(isa: Isa, first: Product, second: Product, previous: Node) -> bool:
    """Of a separable convolution that is quicker as one op. `previous` runs just before `second`."""
    before = first.inputs[0].shape
    is_depthwise = first.groups == before[2] == first.shape[2] and not first.is_transposed
    # Its input is held until the second runs, in place of its output.
    can_wait = len(first.inputs) == 1 and (previous is first or first.inputs[0].size <= first.size)
    return is_depthwise and can_wait and separable.pays(isa, before, first.shape, second.shape)


def _map_and_gate(source: Node, product: Product) -> tuple[Node, Node] | None:
    """The operands of a squeeze-and-excite, if its gate is quicker to apply to the product's weights."""
    if not isinstance(source, Combine) or source.operation != "multiply" or source.clamped:
        return None
    rows, cols, outputs = product.shape
    if not _FEWEST_GATED_OUTPUTS <= outputs <= rows * cols // 2:
        return None
    if source.shape[2] * min(outputs, _WIDEST_STRIP) > _MOST_GATED_WEIGHTS:
        return None
    for values, gate in source.inputs, source.inputs[::-1]:
        if values.shape == source.shape and gate.shape == (1, 1, source.shape[2]):
            return values, gate
    return None
