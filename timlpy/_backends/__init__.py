"""Where a plan runs. `protocol` says what each back end provides."""

from __future__ import annotations

from timlpy._backends.cpu import Cpu
from timlpy._backends.cpu.processor import chosen_isa
from timlpy._backends.protocol import Backend
from timlpy._targets.desktop import DESKTOPS


def backend_for(device: str, isa: str | None = None) -> Backend:
    """The back end that a network's `device` names. `isa` picks the CPU's instruction set."""
    if device == "cpu":
        return Cpu(DESKTOPS[isa or chosen_isa()])
    if device == "gles":
        from timlpy._backends.gpu import Gpu, gles

        return Gpu(gles.gles_device(), gles.GlesDriver)
    from timlpy._backends.gpu import Gpu, opencl

    return Gpu(opencl.find_device(device), opencl.OpenclDriver)
