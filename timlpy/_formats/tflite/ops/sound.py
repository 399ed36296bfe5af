"""The front ends."""

from __future__ import annotations

from typing import NoReturn

from timlpy._formats.importing.allowance import Unsupported
from timlpy._formats.tflite.export.builder import Builder
from timlpy._formats.tflite.export.context import LayerContext, writes


@writes("spectrogram", "mel_spectrogram", "mfcc")
def _write_front_end(tfl: Builder, ctx: LayerContext) -> NoReturn:
    raise Unsupported(f"TFLite Micro has no builtin operator for a {ctx.layer._builtin.__name__}")
