"""MicroFrontend, which cannot be written."""

from __future__ import annotations

from typing import NoReturn

from timlpy._formats.importing.allowance import Unsupported
from timlpy._formats.onnx.export import Builder, LayerContext, writes


@writes("micro_frontend")
def _write_micro_frontend(onx: Builder, ctx: LayerContext) -> NoReturn:
    raise Unsupported("ONNX has no operator for a MicroFrontend; save only the layers after it")
