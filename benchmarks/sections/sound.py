"""The front ends: the cycles of one frame in exported C, and their speed on the desktop against PyTorch."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

import timlpy as tl
from benchmarks.sections import (
    Goal,
    Measurements,
    Rows,
    Section,
    Settings,
    lowest,
    markdown,
    milliseconds,
    ratio,
)
from benchmarks.timing import alternate, take_turn
from timlpy._numbers.spectra import cosine_transform

_RATE, _FRAME, _HOP, _CLIPS = 16000, 480, 160, 32
_LAYERS: dict[str, Callable[[], Any]] = {
    "log_mel": lambda: tl.MelSpectrogram(40, _FRAME, _HOP, rate=_RATE),
    "log_mel_magnitudes": lambda: tl.MelSpectrogram(40, _FRAME, _HOP, rate=_RATE, power=1),
    "mfcc": lambda: tl.MFCC(13, _FRAME, _HOP, rate=_RATE),
    "spectrogram": lambda: tl.Spectrogram(_FRAME, _HOP),
}
_BUILDS = {  # each one's core, whether it is quantised, and the most cycles for log-mel
    "M4, float": ("stm32l4", False, 30_000),
    "M4, quantised": ("stm32l4", True, 30_000),
    "M0+, quantised": ("cortex-m0plus", True, 200_000),
}


def _noise(loudness: Sequence[float], samples: int) -> Any:
    noise = np.random.default_rng(0).normal(size=(len(loudness), samples))
    return (noise * np.array(loudness)[:, None]).round().astype(np.float32)


def _measure_cycles(cases: Sequence[str], settings: Settings) -> Measurements:
    from benchmarks.cycles import estimate

    x = _noise([0, 1, 100, 6000], _FRAME)
    for case in cases:
        net = tl.Network([tl.Input(_FRAME), _LAYERS[case]()])
        small = net.quantize(x, tolerance=None)
        costs = {
            build: estimate(small if is_quantised else net, x, core=core, profile=False).cost
            for build, (core, is_quantised, _) in _BUILDS.items()
        }
        yield case, costs


def _render_cycles(rows: Rows) -> str:
    lines = ([case, *(f"{row[build]:,}" for build in _BUILDS)] for case, row in rows.items())
    return markdown(["cycles a frame", *_BUILDS], lines)


def _goals_of_cycles(rows: Rows) -> list[Goal]:
    if not (row := rows.get("log_mel")):
        return []
    text = "cycles from 480 samples to 40 log-mel bands"
    return [Goal(text, row[build], most, False, build) for build, (_, _, most) in _BUILDS.items()]


def _in_pytorch(layer: Any, x: Any) -> Callable[[], Any]:
    """By the faster of PyTorch's ways: it squares the parts, where `abs` would take a root."""
    import torch

    def tensor(values: Any) -> Any:
        return torch.tensor(values, dtype=torch.float32)

    samples, window, settings = torch.from_numpy(x), tensor(layer._window_values()), layer._settings
    filters = tensor(np.stack(list(layer._filter_columns()), axis=1)) if layer._bands else None
    cosines = tensor(cosine_transform(layer._bands, layer._coefficients)) if layer._coefficients else None

    @torch.inference_mode()
    def step() -> Any:
        bins = torch.fft.rfft(samples.unfold(1, settings.frame, settings.hop) * window, settings.fft)
        y = bins.real.square().addcmul_(bins.imag, bins.imag)
        y = y.sqrt_() if settings.power == 1 else y
        y = y if filters is None else (y @ filters).add_(settings.floor).log_()
        return y if cosines is None else y @ cosines

    return step


def _measure_speed(cases: Sequence[str], settings: Settings) -> Measurements:
    import torch

    torch.set_num_threads(settings.threads)
    for case in cases:
        row = {}
        for clips in 1, _CLIPS:
            x = _noise([1000] * clips, _RATE)
            net = tl.Network(
                [tl.Input(_RATE), _LAYERS[case]()], max_batch_size=clips, threads=settings.threads
            )
            steps = {"timlpy": partial(net.predict, x), "pytorch": _in_pytorch(net.layers[1], x)}
            ours, theirs = (np.asarray(step()) for step in steps.values())
            np.testing.assert_allclose(ours, theirs, atol=1e-5 * abs(theirs).max())
            times = alternate(
                {name: partial(take_turn, step) for name, step in steps.items()}, settings.rounds
            )
            row[str(clips)] = {name: each["seconds"] for name, each in times.items()}
        yield case, row


def _timings(rows: Rows) -> Rows:
    return {f"{case}, batch {clips}": each for case, row in rows.items() for clips, each in row.items()}


def _render_speed(rows: Rows) -> str:
    lines = (
        [
            name,
            milliseconds(row["timlpy"]),
            milliseconds(row["pytorch"]),
            ratio(row["pytorch"] / row["timlpy"]),
        ]
        for name, row in _timings(rows).items()
    )
    return markdown(["clips of one second", "timlpy, ms", "PyTorch, ms", "speed"], lines)


def _goals_of_speed(rows: Rows) -> list[Goal]:
    speeds = {name: row["pytorch"] / row["timlpy"] for name, row in _timings(rows).items()}
    return [lowest("the front ends' speed against PyTorch (worst)", speeds, 2)]


CYCLES = Section("front_end_cycles", list(_LAYERS), _measure_cycles, _render_cycles, _goals_of_cycles)
SPEED = Section("front_end_speed", list(_LAYERS), _measure_speed, _render_speed, _goals_of_speed)
