"""Lets an imported Spectrogram take over the power, the mel filters and the cosine transform after it."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from timlpy._formats.importing.allowance import Array
from timlpy._formats.importing.graph import Step
from timlpy._numbers.spectra import LEAST_FLOOR, MOST_BANDS, POWERS, cosine_transform


def with_front_ends(steps: list[Step]) -> list[Step]:
    readers: dict[Step, set[Step]] = defaultdict(set)
    for step in steps:
        for source in step.inputs:
            readers[source].add(step)
    absorbed: set[Step] = set()
    for front in [step for step in steps if step.kind == "Spectrogram"]:
        chain = _chain_after(front, readers)
        work = [step for step in chain if step.kind != "Reshape"]
        if count := _take_over(front, work):
            last = work[count - 1]
            absorbed.update(chain[: chain.index(last)])
            last.kind, last.inputs, last.settings = "Reshape", (front,), {"shape": last.shape}
            last.weights, last.reads, last.frozen = {}, {}, False
    return [step for step in steps if step not in absorbed]


def _chain_after(step: Step, readers: dict[Step, set[Step]]) -> list[Step]:
    """The float steps of which each reads only the one before, and is its only reader."""
    chain = []
    while len(readers[step]) == 1:
        (reader,) = readers[step]
        if reader.quantized or set(reader.inputs) != {step}:
            break
        chain.append(step := reader)
    return chain


def _take_over(front: Step, work: Sequence[Step]) -> int:
    """Changes the front end to do the first few of these, and says how many."""
    count, settings = 0, front.settings
    while (
        count < len(work) and POWERS[0] <= (power := settings["power"] * _exponent(work[count])) <= POWERS[1]
    ):
        settings["power"] = power
        count += 1
    bins = settings["fft"] // 2 + 1
    filters = _matrix(work[count : count + 1], bins)
    if filters is None or not (np.isfinite(filters) & (filters >= 0)).all():
        return count
    later, floor = count + 1, work[count].weights.get("bias", np.zeros(1))
    if later < len(work) and work[later].kind == "Scale" and np.all(work[later].weights["weight"] == 1):
        shift = work[later].weights.get("bias", np.zeros(1))
        floor = np.array([floor.min() + shift.min(), floor.max() + shift.max()])
        later += 1
    is_floor = LEAST_FLOOR <= floor.min() == floor.max() < math.inf
    if not (is_floor and later < len(work) and work[later].is_function("log")):
        return count
    channels, bands = front.channel // bins, filters.shape[1]
    settings |= {"bands": bands, "rate": None, "filters": filters, "floor": float(floor.min())}
    front.kind, front.shape = "MelSpectrogram", (front.shape[0], channels * bands)

    cosines = _matrix(work[later + 1 : later + 2], bands)
    if cosines is None or cosines.shape[1] > bands or np.any(work[later + 1].weights.get("bias", 0)):
        return later + 1
    if not np.allclose(cosines, cosine_transform(*cosines.shape), rtol=0, atol=1e-6):
        return later + 1
    settings["coefficients"] = cosines.shape[1]
    front.kind, front.shape = "MFCC", (front.shape[0], channels * cosines.shape[1])
    return later + 2


def _exponent(step: Step) -> float:
    """0 for a step that raises to none."""
    if step.kind == "Multiply":
        return len(step.inputs)
    if step.is_function("power"):
        return float(step.settings["alpha"])
    return 0.5 if step.is_function("sqrt") else 0


def _matrix(steps: Sequence[Step], features: int) -> Array | None:
    """(features, outputs), if the steps are one Linear layer over runs of so many."""
    if not steps or steps[0].kind != "Linear" or steps[0].channel > MOST_BANDS:
        return None
    shape = steps[0].inputs[0].shape
    if len(shape) > 2 or shape[-1] != features:
        return None
    return np.array(steps[0].weights["weight"], np.float32).reshape(-1, features).T
