"""MicroFrontend, which cannot be written."""

from __future__ import annotations

from typing import NoReturn

from timlpy._formats.importing.allowance import Unsupported
from timlpy._formats.tflite.export.builder import Builder
from timlpy._formats.tflite.export.context import LayerContext, writes


@writes("micro_frontend")
def _write_micro_frontend(tfl: Builder, ctx: LayerContext) -> NoReturn:
    raise Unsupported("no built-in operator does a MicroFrontend's work; save only the layers after it")
