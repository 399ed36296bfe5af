"""TFLite files, read and written through the `tflite` package, which is their schema."""

from timlpy._support.extras import require

require("tflite", "tflite")  # first, so that a missing package is named together with its extra

from timlpy._formats.tflite.reader import TfliteImporter  # noqa: E402
from timlpy._formats.tflite.writer import write  # noqa: E402

read = TfliteImporter.read

__all__ = ["read", "write"]
