"""One converter for each ONNX op. Importing this package fills the tables in `nodes`."""

from timlpy._formats.onnx.ops import (
    activations,
    arithmetic,
    constants,
    dense,
    moves,
    norms,
    recurrent,
    selection,
    windows,
)

__all__ = [
    "activations",
    "arithmetic",
    "constants",
    "dense",
    "moves",
    "norms",
    "recurrent",
    "selection",
    "windows",
]
