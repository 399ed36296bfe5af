"""The front ends, which cut a signal into frames and give each one's spectrum."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from timlpy._layers.layer import Layer, Names, params_property
from timlpy._layers.traits import Traits
from timlpy._numbers import spectra
from timlpy._support.checks import Checker

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

_FRONT_END = Traits("wider", "computed", "flat", "frames", integer=True, is_front_end=True)


class FrontEnd(Layer):
    """Its params struct has a `frame`, a `hop`, and the `features` of one channel."""

    __slots__ = ()
    _traits = _FRONT_END

    @property
    def _looks_back(self) -> int:
        """How many samples before a frame count. Before the signal's start they are zero."""
        return 0

    def _without_look_back(self) -> dict[str, Any]:
        """The settings that make those samples part of the frame."""
        return {}

    def _explain(self, fault: str) -> str:
        if fault == "window":
            return f"a frame of {self._fields['frame']} samples is longer than {self._describe_inputs()}"
        return (
            "expected a vector of samples or a sequence of (samples, channels), "
            f"found {self._describe_inputs()}; Reshape it first"
        )


class _Framing(NamedTuple):
    frame: int
    hop: int
    fft: int | None
    window: Any  # a word or an array
    power: float
    preemphasis: float

    def checked(self, check: Checker) -> _Framing:
        frame = check.integer("frame", self.frame, high=spectra.MOST_FFT + 1)
        if isinstance(self.window, str):
            window: Any = check.choice("a window given as a word", self.window, spectra.WINDOWS)
        elif (window := check.finite_array("window", self.window)).shape != (frame,):
            raise ValueError(f"{check.owner}: window must have shape ({frame},), not {window.shape}")
        fft = (
            None if self.fft is None else check.integer("fft", self.fft, spectra.LEAST_FFT, spectra.MOST_FFT)
        )
        if fft is None:
            check.integer("frame", frame, high=spectra.MOST_FFT)
        elif fft & (fft - 1):
            raise ValueError(check.message("fft", "a power of two", fft))
        elif fft < frame - int(not isinstance(window, str) and window[0] == 0):  # which a stream puts there
            raise ValueError(check.message("fft", f"at least the frame, {frame}", fft))
        power = check.real("power", self.power, *spectra.POWERS)
        preemphasis = check.real("preemphasis", self.preemphasis, 0, 1)
        return _Framing(frame, check.integer("hop", self.hop), fft, window, power, preemphasis)

    @property
    def size(self) -> int:
        """That of the FFT."""
        return self.fft or max(1 << (self.frame - 1).bit_length(), spectra.LEAST_FFT)


class _Bank(NamedTuple):
    bands: int
    rate: Any  # with filters, it may be None
    low: float
    high: float | None
    floor: float
    filters: Any  # None or an array

    def checked(self, check: Checker, fft: int) -> _Bank:
        bands = check.integer("bands", self.bands, high=spectra.MOST_BANDS)
        floor = check.real("floor", self.floor, spectra.LEAST_FLOOR)
        filters = None if self.filters is None else check.finite_array("filters", self.filters)
        if filters is not None and filters.shape != (expected := (fft // 2 + 1, bands)):
            raise ValueError(f"{check.owner}: filters must have shape {expected}, not {filters.shape}")
        if filters is not None and filters.min() < 0:
            raise ValueError(check.message("filters", "at least 0", float(filters.min())))
        rate = None if self.rate is None and filters is not None else check.real("rate", self.rate, 1e-3)
        highest = np.inf if rate is None else rate / 2
        low = check.real("low", self.low, 0)
        high = None if self.high is None else check.real("high", self.high, 0, highest)
        if low >= (top := highest if high is None else high) * (1 - 1e-6):
            raise ValueError(check.message("low", f"below high, {top:g}", self.low))
        return _Bank(bands, rate, low, high, floor, filters)


class Spectral(FrontEnd):
    """A front end that takes an FFT."""

    __slots__ = ()

    def _resolved(self) -> Any:
        settings = self._given._replace(fft=self._framing.size)
        if self._bands and settings.high is None and settings.rate:
            return settings._replace(high=settings.rate / 2)
        return settings

    @property
    def _framing(self) -> _Framing:
        return _Framing(*(getattr(self._given, key) for key in _Framing._fields))

    @property
    def _bands(self) -> int:
        return int(getattr(self._given, "bands", 0))

    @property
    def _coefficients(self) -> int:
        return int(getattr(self._given, "coefficients", 0))

    def _window_values(self) -> spectra.Floats:
        return spectra.window_of(self._settings.window, self._settings.frame)

    def _filter_columns(self) -> Iterator[spectra.Floats]:
        settings = self._settings
        if settings.filters is not None:
            return (column.astype(np.float64) for column in settings.filters.T)
        return spectra.mel_filters(settings.bands, settings.fft, settings.rate, settings.low, settings.high)

    @property
    def _looks_back(self) -> int:
        return int(bool(self._settings.preemphasis and self._window_values()[0]))

    @property
    def _skipped(self) -> int:
        """1 where the window starts at zero, and that sample is only there to be taken off the next."""
        settings = self._settings
        starts_at_zero = settings.frame > 1 and not self._window_values()[0]
        return int(starts_at_zero and (settings.preemphasis > 0 or settings.frame > settings.fft))

    def _without_look_back(self) -> dict[str, Any]:
        if not self._looks_back:
            return {}
        return {"frame": self._settings.frame + 1, "window": np.append(0, self._window_values())}


class Spectrogram(Spectral, kind="spectrogram"):
    """The magnitudes of a short-time Fourier transform, to a `power`, as of `tf.signal.stft`.

    It takes a vector of samples, or a sequence (samples, channels). A frame starts every `hop` samples, and
    gives a step with `fft / 2 + 1` bins for one channel after another. `fft` is a power of two, by default
    the least that holds a frame. `window` is "hann", "hamming" or an array. `preemphasis` first takes that
    share of the previous sample off each sample.
    """

    __slots__ = ()
    _settings: _Framing
    _traits = _FRONT_END._replace(applies_gains=True)
    spectrogram_params = params_property()

    def __init__(
        self,
        frame: int,
        hop: int,
        *,
        fft: int | None = None,
        window: str | ArrayLike = "hann",
        power: float = 2,
        preemphasis: float = 0,
        name: str | None = None,
        inputs: Names = None,
    ) -> None:
        settings = _Framing(frame, hop, fft, window, power, preemphasis).checked(self._begin(name))
        self._finish(name, inputs, settings, features=settings.size // 2 + 1)


class MelSpectrogram(Spectral, kind="mel_spectrogram"):
    """`log(spectrum @ filters + floor)`, where the spectrum is that of a Spectrogram with the same options.

    `filters` has the shape (fft / 2 + 1, bands). By default they are triangles on the mel scale from `low` to
    `high` hertz, for `rate` samples a second, as of `tf.signal.linear_to_mel_weight_matrix`.
    `high=None` is half the rate.
    """

    class _Settings(NamedTuple):
        frame: int
        hop: int
        fft: int | None
        window: Any
        power: float
        preemphasis: float
        bands: int
        rate: Any
        low: float
        high: float | None
        floor: float
        filters: Any

    __slots__ = ()
    mel_spectrogram_params = params_property()

    def __init__(
        self,
        bands: int,
        frame: int,
        hop: int,
        *,
        rate: float | None,
        low: float = 0,
        high: float | None = None,
        floor: float = 1e-6,
        filters: ArrayLike | None = None,
        fft: int | None = None,
        window: str | ArrayLike = "hann",
        power: float = 2,
        preemphasis: float = 0,
        name: str | None = None,
        inputs: Names = None,
    ) -> None:
        check = self._begin(name)
        framing = _Framing(frame, hop, fft, window, power, preemphasis).checked(check)
        bank = _Bank(bands, rate, low, high, floor, filters).checked(check, framing.size)
        self._finish(name, inputs, self._Settings(*framing, *bank), features=bank.bands)


class MFCC(Spectral, kind="mfcc"):
    """The first `coefficients` of the cosine transform of a MelSpectrogram with the same options.

    They are scaled as by `tf.signal.mfccs_from_log_mel_spectrograms`.
    """

    class _Settings(NamedTuple):
        coefficients: int
        frame: int
        hop: int
        fft: int | None
        window: Any
        power: float
        preemphasis: float
        bands: int
        rate: Any
        low: float
        high: float | None
        floor: float
        filters: Any

    __slots__ = ()
    _traits = _FRONT_END._replace(applies_gains=True)
    mfcc_params = params_property()

    def __init__(
        self,
        coefficients: int,
        frame: int,
        hop: int,
        *,
        bands: int = 40,
        rate: float | None,
        low: float = 0,
        high: float | None = None,
        floor: float = 1e-6,
        filters: ArrayLike | None = None,
        fft: int | None = None,
        window: str | ArrayLike = "hann",
        power: float = 2,
        preemphasis: float = 0,
        name: str | None = None,
        inputs: Names = None,
    ) -> None:
        check = self._begin(name)
        framing = _Framing(frame, hop, fft, window, power, preemphasis).checked(check)
        bank = _Bank(bands, rate, low, high, floor, filters).checked(check, framing.size)
        count = check.integer("coefficients", coefficients)
        if count > bank.bands:
            raise ValueError(check.message("coefficients", f"at most bands={bank.bands}", count))
        self._finish(name, inputs, self._Settings(count, *framing, *bank), features=count)
