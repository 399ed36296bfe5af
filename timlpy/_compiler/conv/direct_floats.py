"""The float convolutions of microcontrollers, in csrc/targets/microcontroller/."""

from __future__ import annotations

from typing import Any

from timlpy._compiler.emit.builder import Builder
from timlpy._compiler.target import Choice, Convolution, Convolutions
from timlpy._ir import View
from timlpy._layers.weights import Parameter


class DirectFloats(Convolutions):
    """They read their maps and weights where they lie, and need no scratch."""

    panel = 1
    is_tiled = False

    def for_floats(self, e: Builder, job: Convolution, weights: View) -> Choice:
        arguments = {"input": job.source, "output": job.sink, **_geometry(job)}
        if job.backward:
            return "direct_conv_backward", 1, arguments
        return "direct_depthwise" if is_one_to_one(job) else "direct_conv", 1, arguments

    def for_gradient(self, e: Builder, job: Convolution, weights: Parameter) -> Choice:
        return "direct_conv_gradient", 1, {"input": job.source, "gradient": job.sink.map, **_geometry(job)}


def is_one_to_one(job: Convolution) -> bool:
    return job.depthwise and job.source.map.channels == job.sink.map.channels


def _geometry(job: Convolution) -> dict[str, Any]:
    x, y = (job.sink.map, job.source.map) if job.backward else (job.source.map, job.sink.map)
    inputs = x.channels // job.groups
    output_step, tap_step = (1, y.channels) if job.depthwise else (job.window.taps * inputs, inputs)
    return {"window": job.window, "groups": job.groups, "output_step": output_step, "tap_step": tap_step}
