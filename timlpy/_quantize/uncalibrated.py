"""An int8 network with made-up ranges, which serves forecasts alone."""

from __future__ import annotations

from typing import Any

from timlpy._quantize.calibration import Key, Range
from timlpy._quantize.conversion import Converter
from timlpy._quantize.groups import Groups
from timlpy._quantize.options import named
from timlpy._quantize.refinement import Refinement
from timlpy._quantize.scales import wanted
from timlpy._quantize.trials import Build
from timlpy._session.session import Session

_REACH = 8


def uncalibrated(session: Session, build: Build) -> Any:
    groups, choice, _ = named(session.by_name, None, "int8")
    ranges = {(layer.name, "raw"): Range(-_REACH, _REACH) for layer in session.inputs} | _ranges(groups)
    with session.lock, session.weights.reading():
        return Converter(groups, ranges, Refinement({}, {}, {}), build).finished(choice)


def _ranges(groups: Groups) -> dict[Key, Range]:
    """A plan may gain from equal scales and from a ReLU's zero point, so these occur as in real ranges."""
    spans: dict[str, Range] = {}
    for index, (name, layer) in enumerate(groups.layers.items()):
        reach = _REACH * (1 + index / len(groups.layers))
        low, high = -reach, reach
        if layer._traits.keeps_scale:
            low = min(spans[source].low for source in layer.inputs)
            high = max(spans[source].high for source in layer.inputs)
        elif clamp := layer._traits.clamp:
            low, high = min(max(low, clamp[0]), 0), max(min(high, clamp[1]), 0)
        spans[name] = Range(low, high)
    return {(name, part): spans[name] for name, part in wanted(groups)}
