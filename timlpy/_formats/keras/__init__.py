"""Keras models, from 2.0 to 3, read through `h5py` and without Keras."""

from timlpy._support.extras import require

require("h5py", "keras")  # first, so that a missing package is named together with its extra

from timlpy._formats.keras.reader import KerasImporter  # noqa: E402

read = KerasImporter.read

__all__ = ["read"]
