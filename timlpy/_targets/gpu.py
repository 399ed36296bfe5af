"""Any GPU. Its back end takes the ops as they are, and chooses their kernels and scratch for the device."""

from __future__ import annotations

from dataclasses import replace

from timlpy._compiler.conv.tiled import Tiled
from timlpy._compiler.emit.builder import Builder
from timlpy._compiler.lower.node import Emitter
from timlpy._compiler.target import Choice, Convolution
from timlpy._ir import View
from timlpy._targets.array_ports import ArrayPorts
from timlpy._targets.desktop import DESKTOPS


class _Unblocked(Tiled):
    def parts(self, e: Builder, job: Convolution) -> list[Convolution]:
        return [job]

    def for_floats(self, e: Builder, job: Convolution, weights: View) -> Choice:
        return "depthwise" if job.depthwise else "conv", 1, job.arguments()


class _Uploads(ArrayPorts):
    reads_any_order = False

    def screen(self, e: Emitter) -> None:
        """A GPU refuses every layer that would need it."""


GPU = replace(
    DESKTOPS["generic"],
    name="gpu",
    convolutions=_Unblocked(),
    ports=_Uploads,
    isa=None,
    predicts_in_stretches=False,
)
