"""What the loops of the sound front ends do."""

from __future__ import annotations

from typing import Any

from timlpy._compiler.lower.nodes.sound import LOG_ONE
from timlpy._numbers.formats import FLOAT32
from timlpy._targets.costs.calls import Call, Counter, Counts


def _spectrum(op: Any, call: Call) -> Counts:
    frames, bins = call.pixels(op.output) * op.input.channels, op.fft // 2 + 1
    passes, is_odd = divmod(op.fft.bit_length() - 1, 2)
    is_float = op.input.element == FLOAT32
    power = op.power if is_float else op.power / LOG_ONE
    for_each_frame = {
        "frames": 1,
        "samples": op.length,
        "emphasised samples": op.length * bool(op.preemphasis),
        "points of eights" if is_odd else "points of fours": op.fft,
        "points of later passes": op.fft * (passes - 1),
        "written bins": bins * (not op.bands),
        "roots": bins * (power == 1 and is_float),
        "raised bins": bins * (power != 2 and bool(op.bands) and not is_float),
        "powers": bins * (power not in (1, 2) and is_float),
        "bands": op.bands or 0,
        "weights of bands": op.filters.size if op.bands else 0,
        "cosines": (op.bands or 0) * (op.coefficients or 0),
    }
    return {name: frames * count for name, count in for_each_frame.items()}


def _micro_frontend(op: Any, call: Call) -> Counts:
    return {"frames": call.pixels(op.output) * op.input.channels}


COUNTERS: dict[str, Counter] = {
    "spectrum": _spectrum,
    "integer_spectrum": _spectrum,
    "micro_frontend": _micro_frontend,
}
