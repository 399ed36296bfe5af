"""What a network's layers keep from call to call."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from timlpy._support.blocks import LazyBlock
from timlpy.layers import Input, Layer


class Stored(NamedTuple):
    """`kind` is its part of the memory report."""

    name: str
    kind: str
    block: LazyBlock


def stored_blocks(layers: Sequence[Layer], *, with_shared: bool) -> Iterator[Stored]:
    """Weights, constants and state. Shared weights count in their owner's figures alone."""
    for layer in layers:
        if with_shared or not layer._shared:
            constants = layer._constants if isinstance(layer, Input) else {}
            for key, parameter in (layer._parameters | constants).items():
                yield Stored(f"{layer.name}.{key}", "parameters", parameter)
        if layer._state is not None:
            yield Stored(f"{layer.name} state", "activations", layer._state)
