"""ONNX files, read and written through the `onnx` package."""

from timlpy._support.extras import require

require("onnx", "onnx")  # first, so that a missing package is named together with its extra

from timlpy._formats.onnx.reader import OnnxImporter  # noqa: E402
from timlpy._formats.onnx.writer import write  # noqa: E402

read = OnnxImporter.read

__all__ = ["read", "write"]
