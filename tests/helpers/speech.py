"""Sounds that are hard on an integer front end, and the two programs that define MicroFrontend."""

import numpy as np
import pytest

from helpers.tflite_runtimes import open_micro


def hard_sounds(samples):
    """From silence to clipping, where 16-bit sums and the magnitude of -32768 wrap."""
    rng, t = np.random.default_rng(0), np.arange(samples)
    hiss, centre = rng.integers(-50, 50, samples), t % 320 == 240
    sounds = [
        np.clip(rng.normal(size=samples) * np.exp(11 * t / samples), -32768, 32767),
        rng.integers(-32768, 32768, samples),
        rng.integers(-2, 3, samples),
        32767 * np.sin(t**2 / samples),
        *(np.where(t // period % 2, 32767, -32768) for period in (2, 7)),
        *(np.full(samples, level) for level in (0, -32768)),
        *(np.where(centre, -32768, rest) for rest in (0, hiss)),
        *(np.where(centre, -32768, np.where(t % 320 == place, -30000, hiss)) for place in (200, 241)),
    ]
    return np.array(sounds).astype(np.int16)


def wake_word_features(sound):
    """microWakeWord's, at a hop of 160."""
    frontend = pytest.importorskip("pymicro_features").MicroFrontend()
    steps = sound[: len(sound) // 160 * 160].reshape(-1, 160)
    frames = [frontend.process_samples(step.tobytes()).features for step in steps]
    return np.array([frame for frame in frames if frame], np.float32)


def micro_speech_bytes(shared_data, sound):
    """What micro_speech's preprocessor gives, at a hop of 320."""
    interpreter, frames = open_micro(shared_data / "speech" / "audio_preprocessor_int8.tflite"), []
    for start in range(0, len(sound) - 479, 320):
        interpreter.set_input(sound[None, start : start + 480], 0)
        interpreter.invoke()
        frames.append(interpreter.get_output(0).copy())
    return np.array(frames)
