"""A converter for each class of layer. Importing this fills the table of `nodes.py`."""

from timlpy._formats.keras.ops import activations, dense, merging, moves, norms, recurrent, training, windows

__all__ = ["activations", "dense", "merging", "moves", "norms", "recurrent", "training", "windows"]
