"""A folder of class folders of sounds, as a stream of batches."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from timlpy._support.checks import Checker
from timlpy._support.limits import MAX_DIMENSION
from timlpy.errors import FormatError

from ._folder import ClassFolder
from ._limits import MAX_SOUND_RATE
from ._sounds import as_counts, centred, find_sounds, read_sound

_KEPT_BYTES, _KEPT_NOISE_BYTES = 256 << 20, 32 << 20
_NOISE_SECONDS = 60  # of each file
_NOISE_OF_ITS_OWN, _NOISE_OF_THE_CLIPS = 0.1, 0.3  # the most, as shares of those amplitudes
_MOST_DECIBELS = 96  # the range of 16 bits


class _Decoded:
    """The sounds that were decoded first, as far as they fit."""

    def __init__(self) -> None:
        self._sounds: dict[tuple[str, int], NDArray[np.int16]] = {}
        self._room = _KEPT_BYTES

    def read(self, file: str, rate: int, most: int, *, must_keep: bool = False) -> NDArray[np.int16]:
        sound = self._sounds.get((file, most))
        if sound is None:
            sound = read_sound(file, rate, most)
            if must_keep or sound.nbytes <= self._room:
                self._sounds[file, most] = sound
                self._room -= sound.nbytes
        return sound


class AudioFolder(ClassFolder):
    """Batches `(x, y)` of the sounds in `path`, which holds one folder a class.

    Each sound is mixed to mono, resampled to `rate`, and cut or padded around its centre to `seconds`.
    `x` is int16, (clips, samples), and `y` indexes `classes`, the sorted folder names.
    Iterating mixes the classes in one fixed order. `len()` is the number of batches.

    Only in `fit`, and by the network's seed, a clip moves by up to `shift` seconds, changes by up to `gain`
    decibels, and gets a quiet piece of a file in the folder `noise`.
    """

    _noun, _example = "sounds", "yes/1.wav"

    def __init__(
        self,
        path: str | os.PathLike[str],
        *,
        rate: int,
        seconds: float,
        batch_size: int = 32,
        shift: float = 0,
        gain: float = 0,
        noise: str | os.PathLike[str] | None = None,
    ) -> None:
        check = Checker("AudioFolder")
        self._rate = rate = check.integer("rate", rate, 1, MAX_SOUND_RATE)
        seconds = check.real("seconds", seconds, 1 / rate, MAX_DIMENSION / rate)
        self._samples = round(seconds * rate)
        self._shift = round(check.real("shift", shift, 0, seconds) * rate)
        self._gain = check.real("gain", gain, 0, _MOST_DECIBELS)
        self._noise = None if noise is None else Path(noise).expanduser().absolute()
        self._noises = [] if self._noise is None else find_sounds(self._noise)
        if self._noise and not self._noises:
            raise FormatError(f"{self._noise}: found no sounds to take the noise from")
        self._decoded = _Decoded()
        super().__init__(path, batch_size)

    def __repr__(self) -> str:
        return (
            f"<AudioFolder {str(self._root)!r}: {len(self._files)} sounds of {self._samples} samples "
            f"at {self._rate} Hz in {len(self.classes)} classes, {self._batch_size} a batch>"
        )

    def __getstate__(self) -> dict[str, Any]:
        return {key: value for key, value in vars(self).items() if key != "_decoded"}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _decoded=_Decoded())

    def _find(self, folder: Path) -> list[str] | None:
        return None if self._noise and folder.samefile(self._noise) else find_sounds(folder)

    def _read(self, file: str, rng: np.random.Generator | None) -> NDArray[Any]:
        sound = self._decoded.read(file, self._rate, self._samples + 2 * self._shift)
        if rng is None:
            return centred(sound, self._samples)
        clip = centred(sound, self._samples, int(rng.integers(-self._shift, self._shift + 1)))
        if not self._gain and not self._noises:
            return clip
        values = clip * np.float32(10 ** (rng.uniform(-self._gain, self._gain) / 20))
        if self._noises:
            values += self._quiet_noise(_amplitude(values), rng)
        return as_counts(values)

    def _quiet_noise(self, amplitude: float, rng: np.random.Generator) -> NDArray[np.float32]:
        """For a clip of this amplitude. A silent one sets no limit."""
        piece = self._piece_of_noise(rng).astype(np.float32)
        most = _NOISE_OF_ITS_OWN
        if amplitude and (own := _amplitude(piece)):
            most = min(most, _NOISE_OF_THE_CLIPS * amplitude / own)
        return piece * np.float32(rng.uniform(0, most))

    def _piece_of_noise(self, rng: np.random.Generator) -> NDArray[np.int16]:
        """The first files are kept whole. Of the others, only the piece is decoded."""
        index, most = rng.integers(len(self._noises)), max(_NOISE_SECONDS * self._rate, self._samples)
        turn = 0  # of a file that is too short, and so goes round

        def part_of(length: int) -> slice:
            nonlocal turn
            if length > self._samples:
                start = int(rng.integers(length - self._samples + 1))
                return slice(start, start + self._samples)
            turn = int(rng.integers(max(length, 1)))
            return slice(0, length)

        file, must_keep = self._noises[index], bool(index < _KEPT_NOISE_BYTES // (2 * most))
        # An MP3 file may claim too great a length, and its decoder prints errors after a seek.
        if must_keep or file.lower().endswith(".mp3"):
            whole = self._decoded.read(file, self._rate, most, must_keep=must_keep)
            sound = whole[part_of(len(whole))]
        else:
            sound = read_sound(file, self._rate, most, part_of)
        if turn or len(sound) < self._samples:
            return np.resize(np.roll(sound, -turn), self._samples)
        return sound


def _amplitude(values: NDArray[Any]) -> float:
    return float(np.sqrt(np.mean(np.square(values))))
