"""The front ends, by way of STFT."""

from __future__ import annotations

import numpy as np

from timlpy._formats.onnx.export import SWAP_STEPS_AND_FEATURES, Builder, LayerContext, writes
from timlpy._numbers.spectra import cosine_transform


@writes("spectrogram", "mel_spectrogram", "mfcc")
def _write_front_end(onx: Builder, ctx: LayerContext) -> str:
    layer, settings = ctx.layer, ctx.settings
    channels = ctx.shape[1] if len(ctx.shape) == 2 else 1
    y = onx.node("ReduceSumSquare", _transformed(onx, ctx, channels), axes=[3], keepdims=0)
    if settings.power == 1:
        y = onx.node("Sqrt", y)
    elif settings.power != 2:
        y = onx.node("Pow", y, onx.constant("exponent", settings.power / 2))
    if layer._bands:
        y = onx.node("MatMul", y, onx.constant("filters", np.stack(list(layer._filter_columns()), axis=1)))
        y = onx.node("Log", onx.node("Add", y, onx.constant("floor", settings.floor)))
    if layer._coefficients:
        y = onx.node(
            "MatMul", y, onx.constant("cosines", cosine_transform(layer._bands, layer._coefficients))
        )
    if channels == 1:
        return y
    y = onx.reshape(y, (channels, layer.row, layer.channel // channels))
    return onx.reshape(onx.transpose(y, (0, 2, 1, 3)), layer._shape)


def _transformed(onx: Builder, ctx: LayerContext, channels: int) -> str:
    """(batch x channels, frames, bins, 2). STFT's frames are as long as its FFT, so both get zeros."""
    settings, first = ctx.settings, ctx.layer._skipped
    x = onx.transpose(ctx.x, SWAP_STEPS_AND_FEATURES) if channels > 1 else ctx.x
    x = onx.reshape(x, (ctx.shape[0], 1))
    if settings.preemphasis:
        earlier = _padded(onx, x, 1, -1)
        x = onx.node("Sub", x, onx.node("Mul", earlier, onx.constant("preemphasis", settings.preemphasis)))
    zeros = settings.fft - settings.frame + first
    window = onx.constant("window", np.pad(ctx.layer._window_values()[first:], (0, zeros)))
    hop, fft = (onx.constant(key, getattr(settings, key), np.int64) for key in ("hop", "fft"))
    return onx.node("STFT", _padded(onx, x, -first, zeros), hop, window, fft)


def _padded(onx: Builder, x: str, before: int, after: int) -> str:
    """A negative count cuts samples off."""
    if not before and not after:
        return x
    return onx.node("Pad", x, onx.integers("pads", [0, before, 0, 0, after, 0]))
