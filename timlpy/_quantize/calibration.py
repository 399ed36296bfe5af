"""The range of a float network's maps on some samples, measured inside its own memory."""

from __future__ import annotations

import warnings
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from timlpy._numbers.formats import INT8
from timlpy._quantize.answers import Members
from timlpy._quantize.samples import Piece, Samples, is_whole, run
from timlpy._session.samples import Arrays
from timlpy._session.session import Session
from timlpy.layers import Layer

Key = tuple[str, str]  # a layer's name, and a part of it such as "output" or "raw"

# A sample's reach is how far it goes from zero. One sample in 100 may be a glitch: if it goes so many
# times as far as all the other 99 in an Input, or in a later map.
_SAMPLES_FOR_A_GLITCH, _GLITCH_IN_AN_INPUT, _GLITCH_IN_A_MAP = 100, 6, 32
_LOUD = 32  # times the median reach, which leaves an ordinary sample three bits
# A tail is heavy if the reach grows at least with this power of its rarity. Its range then has room for
# so many times as many samples as there are, but is at most so many times what was seen.
_HEAVY, _MORE_SAMPLES, _MOST_HEADROOM = 0.25, 20, 4
_TAIL_RANKS = np.array([2, 8, 32])


class Range(NamedTuple):
    """It covers 0. `whole` says that only whole numbers were seen."""

    low: float
    high: float
    whole: bool = False


class Glitches(UserWarning):
    """Its `args` are the numbers of the samples that were set aside, and how many samples there were."""

    def __str__(self) -> str:
        numbers, count = self.args
        shown = ", ".join(map(str, numbers[:10])) + ", ..." * (len(numbers) > 10)
        what = f"as a glitch: sample {shown}" if len(numbers) == 1 else f"as glitches: samples {shown}"
        return (
            f"quantize: set aside {len(numbers)} of {count:,} samples {what}. Values so much larger than the "
            "others' will be clipped; if they are real, calibrate on more like them"
        )


class Calibration:
    """One pass of the float network: each sample's extremes in these parts, and in each input's "raw" values.

    `outputs` has what the `watched` layers gave, for each piece.
    """

    def __init__(
        self,
        session: Session,
        samples: Samples,
        pieces: Iterable[Piece],
        keys: Sequence[Key],
        watched: Sequence[Layer],
    ) -> None:
        inputs = [layer.name for layer in session.inputs]
        self._keys = [*keys, *((name, "raw") for name in inputs)]
        self._ends = np.zeros((samples.count, len(self._keys), 2), np.float32)
        self._whole = np.ones((samples.count, len(inputs)), bool)
        self._varies = dict.fromkeys(inputs, False)
        self.outputs: list[Arrays] = []
        first = [array[0] for array in samples.pieces[0].read()]
        engine = session.borrow(session.request(outputs=tuple(watched), losses=(), observed=tuple(keys)))[0]
        shapes = [layer._shape for layer in watched] + [(len(keys), 2)] * bool(keys)
        for piece, results in run(session, engine, pieces, shapes):
            if keys:
                self._ends[piece.rows, : len(keys)] = results.pop()
            self.outputs.append(tuple(map(samples.keep, results)))
            for index, (name, array) in enumerate(zip(inputs, piece.read(), strict=True)):
                self._ends[piece.rows, len(keys) + index] = _ends_of(array)
                self._whole[piece.rows, index] = is_whole(array)
                usual = first[index] if samples.count > 1 else 0
                self._varies[name] = self._varies[name] or bool((array != usual).any())
        self._reach = np.nan_to_num(abs(self._ends).max(axis=2), nan=np.inf, posinf=np.inf)
        self._in_an_input = np.array([name in inputs for name, _ in self._keys])

    def constant_inputs(self) -> list[str]:
        """Those that are the same in all samples; or in a lone sample, zero."""
        return [name for name, varies in self._varies.items() if not varies]

    def without_glitches(self, classes: Iterable[Members]) -> NDArray[np.bool_]:
        """Which samples count. It warns of the others, which are never most of one of the `classes`."""
        count = len(self._reach)
        most = count // _SAMPLES_FOR_A_GLITCH
        usual = np.partition(self._reach, count - 1 - most, axis=0)[count - 1 - most].astype(np.float64)
        limits = usual * np.where(self._in_an_input, _GLITCH_IN_AN_INPUT, _GLITCH_IN_A_MAP)
        has_a_limit = np.isfinite(limits) & (limits > 0)
        excess = (self._reach[:, has_a_limit] / limits[has_a_limit]).max(axis=1, initial=0)
        worst = np.argsort(-excess, kind="stable")[:most]
        glitched = np.zeros(count, bool)
        glitched[worst] = excess[worst] > 1
        for members in classes if glitched.any() else ():
            glitched &= ~members.in_classes_mostly_of(glitched) | np.isinf(excess)
        if glitched.any():
            warnings.warn(Glitches(np.flatnonzero(glitched).tolist(), count), stacklevel=4)
        return ~glitched

    def ordinary(self, kept: NDArray[np.bool_]) -> NDArray[np.bool_] | None:
        """The kept samples without those that dwarf them, if there are such."""
        reach = self._reach[:, self._in_an_input]
        usual = np.median(reach[kept], axis=0)
        is_loud = ((reach / _LOUD > usual) & (usual > 0)).any(axis=1)
        return kept & ~is_loud if (kept & is_loud).any() and (kept & ~is_loud).any() else None

    def first_not_finite(self, kept: NDArray[np.bool_]) -> tuple[str, int] | None:
        """The first layer that is not finite on a kept sample, and that sample."""
        spoilt = np.argwhere((np.isinf(self._reach) & kept[:, None]).T)
        return (self._keys[spoilt[0, 0]][0], int(spoilt[0, 1])) if len(spoilt) else None

    def medians(self, kept: NDArray[np.bool_]) -> dict[Key, NDArray[np.float32]]:
        """How far a usual sample goes below zero, and above it."""
        return dict(zip(self._keys, np.median(abs(np.nan_to_num(self._ends[kept])), axis=0), strict=True))

    def ranges(self, kept: NDArray[np.bool_]) -> dict[Key, Range]:
        """Each covers the kept samples on which it is finite."""
        finite = np.isfinite(self._reach[kept])
        if not finite.any(axis=0).all():
            name = self._keys[int(finite.any(axis=0).argmin())][0]
            raise ValueError(
                f"{name}: its output is not finite on these samples, so it has no range to quantize"
            )
        sides = abs(np.where(finite[:, :, None], self._ends[kept], 0))
        seen, limits = sides.max(axis=0).tolist(), _with_headroom(sides).tolist()
        whole = [False] * (len(self._keys) - len(self._varies))
        whole += [bool(column.all()) for column in self._whole[kept].T]
        ranges = {}
        for key, exact, roomy, is_whole_number in zip(self._keys, seen, limits, whole, strict=True):
            below, above = exact if is_whole_number and sum(exact) <= INT8.steps else roomy
            ranges[key] = Range(-below, above, is_whole_number)
        return ranges


def _ends_of(samples: NDArray[Any]) -> NDArray[np.float32]:
    flat = samples.reshape(len(samples), -1)
    return np.stack([flat.min(axis=1, initial=0), flat.max(axis=1, initial=0)], axis=1).astype(np.float32)


def _with_headroom(reach: NDArray[np.float32]) -> NDArray[np.float64]:
    """The largest along the first axis; and more where the tail is heavy, as later samples go further."""
    largest: NDArray[np.float64] = reach.max(axis=0).astype(np.float64)
    if len(reach) < 3 * _TAIL_RANKS[-1]:
        return largest
    tail = np.sort(reach, axis=0)[-_TAIL_RANKS].astype(np.float64)
    with np.errstate(all="ignore"):
        # A rare class of large samples makes one step steep, and a heavy tail all of them.
        power = np.log(tail[:-1] / tail[1:]).min(axis=0) / np.log(_TAIL_RANKS[1] / _TAIL_RANKS[0])
        expected = tail[0] * (_TAIL_RANKS[0] * _MORE_SAMPLES) ** power
    is_heavy = (tail[-1] > 0) & (power >= _HEAVY)
    most = np.minimum(_MOST_HEADROOM * largest, np.finfo(np.float32).max)
    return np.where(is_heavy, np.clip(expected, largest, most), largest)
