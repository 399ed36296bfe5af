"""What a second look at the samples adds to their ranges: gains, narrower ranges, and patches to round by."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from timlpy._numbers.formats import Format
from timlpy._quantize.calibration import Calibration, Key, Range
from timlpy._quantize.clipping import clipped
from timlpy._quantize.equalising import equalised, stretched
from timlpy._quantize.groups import Groups
from timlpy._quantize.samples import Samples
from timlpy._quantize.survey import Survey
from timlpy._session.session import Session

_LEAST_ROOM, _MOST_ROOM = 1 << 20, 48 << 20  # bytes
_ALIKE = 1.001  # two plans may round a peak differently
_OVERHEAD = 5 << 20  # the samples that are being read, and the pages of NumPy's algebra


class Refinement(NamedTuple):
    """What a Converter needs beside the ranges.

    Attributes:
        gains: Those of each equalised map.
        stretched: The ranges of those maps.
        clipped: The ranges that are narrower in 8 bits.
        survey: The patches that rounding goes by. Without them, each weight takes its nearest step.
        room: The bytes that rounding may work in.
    """

    gains: Mapping[str, bytes]
    stretched: Mapping[Key, Range]
    clipped: Mapping[Key, Range]
    survey: Survey | None = None
    room: int = _LEAST_ROOM


class Refiner:
    """Surveys the `kept` samples, within what the network's budget leaves."""

    def __init__(
        self,
        session: Session,
        samples: Samples,
        kept: NDArray[np.bool_],
        groups: Groups,
        calibration: Calibration,
        ranges: Mapping[Key, Range],
    ) -> None:
        budget = session.options.memory_budget
        left = _MOST_ROOM if budget is None else budget - session.allocated - _OVERHEAD
        self._groups, self._room = groups, min(max(left, _LEAST_ROOM), _MOST_ROOM)
        self._ranges = {name: each for (name, part), each in ranges.items() if part == "output"}
        self._usual = {
            name: each for (name, part), each in calibration.medians(kept).items() if part == "output"
        }
        layers = [each for each in session.layers if each._traits.mixes_channels and groups.can_choose(each)]
        self._survey = Survey(session, samples, kept, list(self._ranges), layers, self._room)

    def suited_to(self, weights: Mapping[str, Format]) -> Refinement:
        """It serves weights of other formats too, but less well."""
        gains = equalised(self._groups, self._survey, list(self._ranges), weights)
        ranges = {
            name: stretched(each, self._survey.peaks(name), gains[name])
            for name, each in self._ranges.items()
            if name in gains
        }
        # A heavy tail keeps its headroom.
        light = {
            name: ranges.get(name, each)
            for name, each in self._ranges.items()
            if (np.abs(each[:2]) <= _ALIKE * self._survey.peaks(name)[0].max(axis=1)).all()
        }
        narrower = clipped(self._groups, self._survey, light, self._usual, gains)
        return Refinement(gains, _by_key(ranges), _by_key(narrower), self._survey, self._room)


def _by_key(ranges: Mapping[str, Range]) -> dict[Key, Range]:
    return {(name, "output"): each for name, each in ranges.items()}
