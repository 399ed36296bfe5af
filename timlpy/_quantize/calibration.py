"""The range of a float network's maps on some samples, measured inside its own memory."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from timlpy._quantize.feeding import pieces_of, restored, states_of
from timlpy._session.samples import Inputs
from timlpy._session.session import Session

Key = tuple[str, str]  # a layer's name, and a part of it such as "output" or "raw"

# A sample's reach in a map is how far it goes from zero. The usual reach covers nearly all samples.
_NEARLY_ALL, _FEWEST_FOR_OUTLIERS = 0.93, 10
# A reach is never outlying up to so many times the usual, and always is beyond so many.
# In between, the outliers begin at the first such jump from one sample's reach to the next.
_NEVER_OUTLYING, _ALWAYS_OUTLYING, _JUMP = 2, 5, 1.3
# A raw sample has spikes if one value in so many, or fewer, go so many times as far as the rest.
_RARE, _SPIKE = 64, 8


class Range(NamedTuple):
    """It covers 0. `whole` says that only whole numbers were seen."""

    low: float
    high: float
    whole: bool = False


def measure(session: Session, inputs: Inputs, keys: Sequence[Key], x: Any) -> dict[Key, Range]:
    """The ranges of these parts, and of each input's "raw" samples."""
    raw = [(name, "raw") for name in inputs.names]
    parts: list[NDArray[np.float32]] = []
    spiky: list[bool] = []
    whole, states = [True] * len(raw), states_of(session.layers)
    request = session.request(outputs=(), losses=(), observed=tuple(keys))
    with session.lock:
        engine = session.borrow(request)[0]
        with restored(states):
            for given in pieces_of("quantize", x, inputs, session.options.max_batch_size, states):
                ends = np.zeros((len(given[0]), len(keys), 2), np.float32)
                with session.weights.reading():
                    engine.predict(given, [ends] if keys else [], session.threads_now())
                parts.append(np.concatenate([ends, np.stack(list(map(_ends_of, given)), axis=1)], axis=1))
                whole = [so_far and _is_whole(array) for so_far, array in zip(whole, given, strict=True)]
                spiky += (_has_spikes(sample) for samples in zip(*given, strict=True) for sample in samples)
    ends = np.concatenate(parts)
    if len(ends) >= _FEWEST_FOR_OUTLIERS:
        ends = ends[~_glitched(ends[:, len(keys) :], np.reshape(spiky, (len(ends), -1)))]
    columns = zip([*keys, *raw], ends.transpose(1, 0, 2), [False] * len(keys) + whole, strict=True)
    return {key: _robust(key[0], column, flag) for key, column, flag in columns}


def _ends_of(samples: NDArray[Any]) -> NDArray[np.float32]:
    axes = tuple(range(1, samples.ndim))
    return np.stack([samples.min(axes, initial=0), samples.max(axes, initial=0)], axis=1).astype(np.float32)


def _is_whole(samples: NDArray[Any]) -> bool:
    return samples.dtype.kind != "f" or all((sample == np.floor(sample)).all() for sample in samples)


def _has_spikes(sample: NDArray[Any]) -> bool:
    sizes = abs(sample.astype(np.float32)).ravel()
    sizes.partition(rest := sizes.size - 1 - sizes.size // _RARE)
    return bool(sizes[rest:].max() / _SPIKE > sizes[rest])


def _glitched(raw_ends: NDArray[np.float32], spiky: NDArray[np.bool_]) -> NDArray[np.bool_]:
    """The samples whose spikes also dwarf a typical sample. Rare values can spoil more than a few samples."""
    reach = abs(raw_ends).max(axis=2)
    typical = np.sort(reach, axis=0)[len(reach) // 2]
    glitched = (spiky & (reach / _SPIKE > typical) & (typical > 0)).any(axis=1)
    return np.asarray(glitched & ~glitched.all())


def _robust(name: str, ends: NDArray[np.float32], whole: bool) -> Range:
    """The range of the samples that are not outliers. A map that overflows makes its sample one."""
    reach = np.nan_to_num(abs(ends).max(axis=1), nan=np.inf, posinf=np.inf)
    first = int(_NEARLY_ALL * (len(reach) - 1)) if len(reach) >= _FEWEST_FOR_OUTLIERS else -1
    usual, *further = np.sort(reach)[first:].tolist()
    if not np.isfinite(usual):
        raise ValueError(
            f"{name}: its output is not finite on many of these samples, so it has no range to quantize"
        )
    limit = usual
    for each in further:
        if each <= max(_NEVER_OUTLYING * usual, min(_JUMP * limit, _ALWAYS_OUTLYING * usual)):
            limit = each
    kept = ends[reach <= limit if usual else np.isfinite(reach)]
    return Range(float(kept[:, 0].min()), float(kept[:, 1].max()), whole)
