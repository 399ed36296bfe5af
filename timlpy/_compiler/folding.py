"""Emits the op that turns a BatchNorm or a Scale into one scale and shift for each channel."""

from __future__ import annotations

from typing import NamedTuple

from timlpy._compiler.builder import Builder
from timlpy._ir import View
from timlpy.layers import Layer


class Folded(NamedTuple):
    center: View | None
    scale: View
    shift: View


def fold(e: Builder, layer: Layer, *, centered: bool = False, **given: View | None) -> Folded:
    """One scale and shift for a layer, from its own statistics unless others are given."""
    folded = Folded(
        e.new_vector(layer, "center") if centered else None,
        e.new_vector(layer, "scale"),
        e.new_vector(layer, "shift"),
    )
    stored = {"weight": "weight", "bias": "bias", "mean": "running_mean", "variance": "running_var"}
    arguments = {field: e.optional_parameter(layer, key) for field, key in stored.items()} | given
    e.emit("fold", eps=layer._arguments().get("eps", 0.0), **arguments, **folded._asdict())
    return folded
