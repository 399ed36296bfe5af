"""The front ends in float64. tests/sound/ holds these to tf.signal's own results."""

import numpy as np
from scipy import fft


def mel_matrix(bands, size, rate, low, high):
    def mel(hertz):
        return 1127 * np.log(1 + hertz / 700)

    edges, bins = np.linspace(mel(low), mel(high), bands + 2), mel(fft.rfftfreq(size, 1 / rate))
    return np.stack([np.interp(bins, edges[band : band + 3], (0, 1, 0)) for band in range(bands)], axis=1)


def features(arguments, x):
    """For a layer's resolved arguments, and a batch of vectors or sequences."""
    frame, hop, size, window = (arguments[key] for key in ("frame", "hop", "fft", "window"))
    if isinstance(window, str):
        window = {"hann": np.hanning, "hamming": np.hamming}[window](frame | 1)[:frame]
    x = np.atleast_3d(x).astype(np.float64)
    x[:, 1:] -= arguments["preemphasis"] * x[:, :-1]
    frames = np.lib.stride_tricks.sliding_window_view(x, frame, axis=1)[:, ::hop]
    y = abs(fft.rfft(frames * window, size)) ** arguments["power"]
    if "bands" in arguments:
        filters = arguments["filters"]
        if filters is None:
            filters = mel_matrix(
                arguments["bands"], size, *(arguments[key] for key in ("rate", "low", "high"))
            )
        y = np.log(y @ filters + arguments["floor"])
    if "coefficients" in arguments:
        y = fft.dct(y)[..., : arguments["coefficients"]] / np.sqrt(2 * arguments["bands"])
    return y.reshape(*y.shape[:2], -1)


def front_end(call, x):
    return features(call.arguments, x), lambda dy: ([np.zeros(x.shape)], {})


KINDS = dict.fromkeys(("spectrogram", "mel_spectrogram", "mfcc"), front_end)
