"""Front ends with each of their options, and signals for them."""

import numpy as np

import timlpy as tl

from .reference.sound import features

_DRAWS = np.random.default_rng(0)
_FILTERS = _DRAWS.random((17, 5)) * (_DRAWS.random((17, 5)) < 0.5) * [1, 30, 0, 0.1, 1]
_FILTERS[[0, 16], 0] = 1

CASES = {
    "log-mel": ((1700,), tl.MelSpectrogram(40, 480, 160, rate=16000)),
    "three axes": ((700, 3), tl.Spectrogram(64, 24)),
    "emphasised": ((900, 2), tl.MFCC(7, 128, 50, bands=10, rate=8000, window="hamming", preemphasis=0.97)),
    "magnitudes": ((1500, 1), tl.MFCC(13, 201, 80, rate=8000, low=100, power=1, preemphasis=0.5)),
    "long fft": ((3000,), tl.MelSpectrogram(20, 300, 500, rate=8000, high=3000, power=1.5, fft=2048)),
    "own tables": (
        (400,),
        tl.MelSpectrogram(5, 30, 7, rate=None, filters=_FILTERS, window=_DRAWS.normal(0, 3, 30), floor=2),
    ),
    "gaps": ((200,), tl.Spectrogram(8, 10, power=1)),
    "shortest": ((50,), tl.Spectrogram(3, 2, window="hamming", power=0.5)),
    "high floor": ((60,), tl.MelSpectrogram(2, 4, 3, rate=100, floor=1e9)),
}


def front_end(name, *later, **options):
    shape, layer = CASES[name]
    return tl.Network(
        [tl.Input(shape), layer, *later], **{"threads": 1, "seed": 0, "max_batch_size": 6} | options
    )


def counts(net, loudness=(0, 1, 30, 1000, 9000, 1e6)):
    """Noise from digital silence to clipping."""
    noise = np.random.default_rng(1).normal(size=(len(loudness), *net.layers[0]._shape))
    return (noise.T * loudness).T.round().clip(-32768, 32767).astype(np.int16)


def expected(net, x):
    return features(net.layers[1]._arguments(), x)


def assert_near_float(net, found, wanted):
    """A logarithm's error counts as it is, and a bin's against its frame's largest."""
    assert found.shape == wanted.shape
    allowed = 1e-5 * wanted.max(-1, keepdims=True) if isinstance(net.layers[1], tl.Spectrogram) else 1e-3
    assert (abs(found - wanted) <= allowed).all()
