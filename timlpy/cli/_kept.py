"""The options for reading data that a model keeps, so that later commands need not repeat them."""

from __future__ import annotations

from argparse import Namespace

import timlpy as tl


def share_options(net: tl.Network, arguments: Namespace) -> None:
    """The model takes those that were given, and the arguments get the others from the model."""
    if "window" not in arguments:  # a command that reads no data
        return
    if arguments.class_names is not None:
        net.classes = arguments.class_names
    given = {key: value for key in ("bgr", "window") if (value := getattr(arguments, key)) is not None}
    kept = (net._table or {}) | given
    net._table = kept or None
    arguments.bgr = kept.get("bgr")
    arguments.window_is_kept = "window" not in given and _takes_steps(net, kept.get("window"))
    if arguments.window_is_kept:
        arguments.window = kept["window"]


def _takes_steps(net: tl.Network, steps: int | None) -> bool:
    """A stream, or a model with another input shape, no longer takes the windows that it was trained on."""
    shape = net[net.inputs[0]]._settings.shape
    return bool(steps) and (len(shape) == 1 or steps in shape)
