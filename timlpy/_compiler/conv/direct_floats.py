"""The float convolutions of microcontrollers, in csrc/targets/microcontroller/float/."""

from __future__ import annotations

from typing import Any

from timlpy._compiler.emit.builder import Builder
from timlpy._compiler.target import Choice, Convolution, Convolutions
from timlpy._ir import POINT, Source, View
from timlpy._layers.weights import Parameter


class DirectFloats(Convolutions):
    """They read their maps and weights where they lie, and need no scratch."""

    panel = 1
    is_tiled = False

    def for_floats(self, e: Builder, job: Convolution, weights: View) -> Choice:
        if _is_matvec(e, job):
            sink = job.sink
            maps = {"input": job.source.map, "output": sink.map, "addend": sink.shift or sink.addend}
            return "direct_matvec", 1, {**maps, "low": sink.low, "high": sink.high}
        kind = f"{_family(job)}_backward" if job.backward else _family(job)
        return kind, 1, {"input": job.source, "output": job.sink, **_geometry(job)}

    def for_gradient(self, e: Builder, job: Convolution, weights: Parameter) -> Choice:
        return (
            f"{_family(job)}_gradient",
            1,
            {"input": job.source, "gradient": job.sink.map, **_geometry(job)},
        )


def is_one_to_one(job: Convolution) -> bool:
    return job.depthwise and job.source.map.channels == job.sink.map.channels


def _family(job: Convolution) -> str:
    return "direct_depthwise" if is_one_to_one(job) else "direct_conv"


def _is_matvec(e: Builder, job: Convolution) -> bool:
    """Whether it takes one plain vector, and has at most one other to add."""
    x, sink = job.source.map, job.sink
    is_one_vector = e.samples == x.rows == x.cols == job.groups == 1 and job.window == POINT
    is_plain = job.source == Source(x) and not sink.scale and not (sink.shift and sink.addend)
    return is_one_vector and is_plain and not job.backward


def _geometry(job: Convolution) -> dict[str, Any]:
    x, y = (job.sink.map, job.source.map) if job.backward else (job.source.map, job.sink.map)
    inputs = x.channels // job.groups
    output_step, tap_step = (1, y.channels) if job.depthwise else (job.window.taps * inputs, inputs)
    return {"window": job.window, "groups": job.groups, "output_step": output_step, "tap_step": tap_step}
