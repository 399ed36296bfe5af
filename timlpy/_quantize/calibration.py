"""The range of a float network's maps on some samples, measured inside its own memory."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from timlpy._session.finite import first_not_finite
from timlpy._session.samples import Arrays, Inputs
from timlpy._session.session import Session

Key = tuple[str, str]  # a layer's name, and a part of it such as "output" or "raw"

# A sample is an outlier in a map if it goes this many times as far from zero as nearly all the others.
_OUTLYING, _NEARLY_ALL, _FEWEST_FOR_OUTLIERS = 3, 0.93, 10


class Range(NamedTuple):
    """It covers 0. `whole` says that only whole numbers were seen."""

    low: float
    high: float
    whole: bool = False


def batches_of(x: Any, inputs: Inputs) -> Iterator[Arrays]:
    """Checked samples, from arrays, or from a stream of batches or of (x, y) pairs."""

    def is_batch(item: Any) -> bool:
        return isinstance(item, Mapping) or np.ndim(item) > len(inputs.each[0].shape)

    def samples_of(item: Any) -> Any:
        return (
            item[0] if isinstance(item, (tuple, list)) and len(item) in (1, 2) and is_batch(item[0]) else item
        )

    is_stream = (
        not isinstance(x, Mapping)
        and not hasattr(x, "__array__")
        and isinstance(x, Iterable)
        and not isinstance(x, str)
    )
    if isinstance(x, (list, tuple)):
        is_stream = bool(x) and all(is_batch(samples_of(item)) for item in (x[0], x[-1]))
    return map(inputs.check, map(samples_of, x) if is_stream else [x])


def measure(session: Session, inputs: Inputs, keys: Sequence[Key], x: Any) -> dict[Key, Range]:
    """The ranges of these parts, and of each input's "raw" samples. Stateful layers start from zero."""
    raw = [(name, "raw") for name in inputs.names]
    parts: list[NDArray[np.float32]] = []
    whole = [True] * len(raw)
    request = session.request(outputs=(), losses=(), inspecting=True, observed=tuple(keys))
    with session.lock:
        engine, batch = session.borrow(request)[0], session.options.max_batch_size
        for arrays in batches_of(x, inputs):
            for name, array in zip(inputs.names, arrays, strict=True):
                if found := first_not_finite(array):
                    seen = sum(map(len, parts))
                    raise ValueError(
                        f"{name}: sample {seen + found[0]} holds {found[1]}; quantize needs finite samples"
                    )
            for start in range(0, len(arrays[0]), batch):
                given = [array[start : start + batch] for array in arrays]
                ends = np.zeros((len(given[0]), len(keys), 2), np.float32)
                with session.weights.reading():
                    engine.predict(given, [ends] if keys else [], session.threads_now())
                parts.append(
                    np.concatenate([ends, np.stack([_ends_of(array) for array in given], axis=1)], axis=1)
                )
                whole = [so_far and _is_whole(array) for so_far, array in zip(whole, given, strict=True)]
    if not parts:
        raise ValueError("quantize: x gave no batches; expected a few hundred samples")
    columns = np.concatenate(parts).transpose(1, 0, 2)
    flags = [False] * len(keys) + whole
    return {
        key: _robust(key[0], ends, flag)
        for key, ends, flag in zip([*keys, *raw], columns, flags, strict=True)
    }


def _ends_of(samples: NDArray[Any]) -> NDArray[np.float32]:
    axes = tuple(range(1, samples.ndim))
    return np.stack([samples.min(axes, initial=0), samples.max(axes, initial=0)], axis=1).astype(np.float32)


def _is_whole(samples: NDArray[Any]) -> bool:
    return samples.dtype.kind != "f" or all((sample == np.floor(sample)).all() for sample in samples)


def _robust(name: str, ends: NDArray[np.float32], whole: bool) -> Range:
    """The range of the samples that are not outliers. A map that overflows makes its sample one."""
    reach = np.nan_to_num(abs(ends).max(axis=1), nan=np.inf, posinf=np.inf)
    usual = np.sort(reach)[int(_NEARLY_ALL * (len(reach) - 1)) if len(reach) >= _FEWEST_FOR_OUTLIERS else -1]
    if not np.isfinite(usual):
        raise ValueError(
            f"{name}: its output is not finite on many of these samples, so it has no range to quantize"
        )
    kept = ends[reach <= _OUTLYING * float(usual) if usual else np.isfinite(reach)]
    return Range(float(kept[:, 0].min()), float(kept[:, 1].max()), whole)
