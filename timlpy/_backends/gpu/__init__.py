"""The GPU back end: the compiler's ops, adapted (lowering), laid out (plan) and launched (engine)."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass

from timlpy._backends.gpu.devices import Device, find_device, opencl_devices
from timlpy._backends.gpu.engine import Engine
from timlpy._backends.gpu.ops import LAUNCHES
from timlpy._backends.gpu.plan import DevicePlan, make_plan
from timlpy._compiler import Plan, Request
from timlpy._model.state import Moments
from timlpy._support.blocks import LazyBlock

__all__ = ["Gpu", "find_device", "opencl_devices"]


@dataclass(frozen=True)
class Gpu:
    """Meets `protocol.Backend`, for inference. Its figures count the device's memory alone."""

    device: Device
    isa = None

    @property
    def name(self) -> str:
        return self.device.name

    @property
    def ops(self) -> Collection[str]:
        return {*LAUNCHES, "upload", "download"}

    def plan(self, request: Request) -> Plan:
        return make_plan(request, self.device)

    def engine(self, plan: Plan, moments: Mapping[str, Moments]) -> Engine:
        assert isinstance(plan, DevicePlan)
        return Engine(plan)

    def stored_bytes(self, blocks: Iterable[LazyBlock]) -> int:
        return 0

    def place(self, threads: int) -> str:
        return self.name

    def peak(self, threads: int) -> None:
        return None
