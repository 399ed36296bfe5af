"""Emits the op that turns a BatchNorm or a Scale into one scale and shift for each channel."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from timlpy._compiler.emit.builder import Builder
from timlpy._ir import View
from timlpy._numbers.folding import fold_affine
from timlpy._numbers.formats import FLOAT32
from timlpy._numbers.tables import Table
from timlpy.layers import BatchNorm, Layer


class Folded(NamedTuple):
    center: View | None
    scale: View
    shift: View


def fold(e: Builder, layer: Layer, *, centered: bool = False, **given: View | None) -> Folded:
    """One scale and shift for a layer, from its own statistics unless others are given."""
    stored = {"weight": "weight", "bias": "bias", "mean": "running_mean", "variance": "running_var"}
    arguments = {field: e.optional_parameter(layer, key) for field, key in stored.items()} | given
    owners = {field: view.buffer.owner for field, view in arguments.items() if view}
    eps = layer._settings.eps if isinstance(layer, BatchNorm) else 0.0
    parts = ("center", "scale", "shift") if centered else ("scale", "shift")
    changes = (owner is None or owner in e.request.changed for owner in owners.values())
    if e.request.target.folds_constants and not any(changes):
        settings = layer.channel, eps, centered, tuple(owners.items())
        tables = {part: Table(4 * layer.channel, _constant, (part, *settings), FLOAT32) for part in parts}
        views = {part: e.table(table, part) for part, table in tables.items()}
    else:
        views = {part: e.new_vector(layer, part) for part in parts}
        e.emit("fold", eps=eps, **arguments, **views)
    return Folded(views.get("center"), views["scale"], views["shift"])


def _constant(
    part: str, channels: int, eps: float, centered: bool, owners: tuple[tuple[str, Any], ...]
) -> bytes:
    """What the op would give, for exported C to keep in flash."""
    zeros = np.zeros(channels, np.float32)
    values: dict[str, Any] = dict(bias=zeros, mean=zeros, earlier_shift=zeros, earlier_scale=zeros + 1)
    for field, owner in owners:
        values[field] = (
            np.frombuffer(owner.contents(), np.float32) if isinstance(owner, Table) else owner.read()
        )
    # This layer comes after the earlier ones. With `centered`, its reader takes the mean off.
    mean = values["mean"] - values["earlier_shift"]
    with np.errstate(all="ignore"):
        gain, shift = fold_affine(values["weight"], values["bias"], mean, values.get("variance"), eps)
        scale = gain * values["earlier_scale"]
    results = {"center": values["mean"], "scale": scale, "shift": values["bias"] if centered else shift}
    return bytes(results[part].astype(np.float32).tobytes())
