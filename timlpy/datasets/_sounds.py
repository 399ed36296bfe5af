"""Find sound files, and decode one into 16-bit counts."""

from __future__ import annotations

import math
import os
import re
from collections.abc import Callable
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from timlpy._support.extras import require
from timlpy.errors import FormatError

from ._files import find_files
from ._limits import MAX_SOUND_RATE

# libsndfile reads no AAC. Such a recording is named as unreadable, not passed over as stray.
_SUFFIXES = (
    ".wav",
    ".wave",
    ".flac",
    ".ogg",
    ".oga",
    ".opus",
    ".mp3",
    ".aif",
    ".aiff",
    ".au",
    ".m4a",
    ".aac",
)
_FULL_SCALE = 32768
_LOUDEST = 16  # times full scale; clipping would leave nothing of floats that hold counts
_FILTER_REACH = 10  # of the resampling, to each side, in samples at the lower rate
_BLOCK_FRAMES = 1 << 16
_UNKNOWN_BYTES = 0x7FFF0000

Part = Callable[[int], slice]


def is_sound(name: str) -> bool:
    return name.lower().endswith(_SUFFIXES)


def find_sounds(folder: Path) -> list[str]:
    return find_files(folder, is_sound)


def as_counts(values: NDArray[Any]) -> NDArray[np.int16]:
    return np.asarray(np.rint(values).clip(-_FULL_SCALE, _FULL_SCALE - 1), np.int16)


def centred(sound: NDArray[np.int16], length: int, delay: int = 0) -> NDArray[np.int16]:
    """The sound cut, or padded with silence, around its centre; and then `delay` samples later."""
    start = math.trunc((len(sound) - length) / 2) - delay
    part = sound[max(start, 0) : max(start + length, 0)]
    clip = np.zeros(length, np.int16)
    clip[max(-start, 0) :][: len(part)] = part
    return clip


def read_sound(
    path: str, rate: int, most: int | None = None, part_of: Part | None = None
) -> NDArray[np.int16]:
    """A file in mono at this rate. Of a long one, only the `most` samples around the centre are decoded.

    `part_of` is given their number, and picks some of them.
    """
    soundfile = require("soundfile", "audio")
    if os.path.exists(path) and not os.path.isfile(path):
        raise FormatError(f"{path}: is not a regular file, expected a sound")
    with open(path, "rb") as file:
        try:
            with soundfile.SoundFile(file.fileno(), closefd=False) as sound:
                return _decoded(sound, path, rate, most, part_of)
        except soundfile.LibsndfileError as error:
            raise FormatError(
                f"{path}: is damaged, or is none of WAV, FLAC, Ogg, MP3, AIFF and AU ({error.error_string})"
            ) from error


def _decoded(sound: Any, path: str, rate: int, most: int | None, part_of: Part | None) -> NDArray[np.int16]:
    if sound.samplerate > MAX_SOUND_RATE:
        raise FormatError(
            f"{path}: its rate of {sound.samplerate:,} Hz is over the limit of {MAX_SOUND_RATE:,}"
        )
    # libsndfile only logs that a WAV, AIFF or AU file is cut short.
    # A recorder that could not seek claims 2 GiB or more.
    claim = re.search(r"^ *(?:data|SSND|Data Size) *: (\d+) \(should be (\d+)\)", sound.extra_info, re.M)
    if claim and int(claim[2]) < int(claim[1]) < _UNKNOWN_BYTES:
        raise FormatError(f"{path}: is cut short, with {claim[2]} of its {claim[1]} bytes of samples")
    common = math.gcd(rate, sound.samplerate)
    up, down = rate // common, sound.samplerate // common
    total = -(-sound.frames * up // down)
    count = total if most is None else min(total, most)
    start = (total - count) // 2
    if part_of:
        part = part_of(count)
        start, count = start + part.start, part.stop - part.start

    # The part starts at a sample that both rates have, so it is resampled just as in the whole file.
    reach = _FILTER_REACH * -(-down // up) + 1
    periods = max(start * down // up - reach, 0) // down if sound.seekable() else 0
    if periods:
        sound.seek(periods * down)
    values = _mono(sound, (start + count) * down // up + reach - periods * down)
    if not len(values):
        raise FormatError(f"{path}: holds no samples")
    if not np.isfinite(values).all():
        raise FormatError(f"{path}: holds samples that are not finite")
    if (peak := abs(values).max()) > _LOUDEST:
        raise FormatError(f"{path}: holds samples as large as {peak:.5g}, where full scale is 1; scale them")
    if up != down:
        values = require("scipy.signal", "audio").resample_poly(
            values, up, down, window=_low_pass(max(up, down))
        )
    return as_counts(_FULL_SCALE * values[start - periods * up :][:count])


@lru_cache(maxsize=4)
def _low_pass(factor: int) -> Any:
    """SciPy's own filter for resampling, which takes longer to design than to run over a clip."""
    taps = 2 * _FILTER_REACH * factor + 1
    return require("scipy.signal", "audio").firwin(taps, 1 / factor, window=("kaiser", 5.0))


def _mono(sound: Any, frames: int) -> NDArray[np.float64]:
    """In blocks, as a damaged header may claim any length."""
    blocks = [np.empty(0)]
    while frames > 0 and len(block := sound.read(min(frames, _BLOCK_FRAMES), always_2d=True)):
        blocks.append(sum(block.T) / sound.channels)  # `mean` is slow along so short an axis
        frames -= len(block)
    return np.concatenate(blocks)
