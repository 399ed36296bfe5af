"""The GPU back end: the compiler's ops, adapted (lowering), laid out (plan) and launched (ops, engine).

It reaches a device only through `driver.Driver`, which each subpackage supplies.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass

from timlpy._backends.gpu.driver import Device, Driver
from timlpy._backends.gpu.engine import GpuEngine
from timlpy._backends.gpu.ops import LAUNCHES
from timlpy._backends.gpu.plan import DevicePlan, make_plan
from timlpy._compiler import Plan, Request
from timlpy._model.state import Moments
from timlpy._support.blocks import LazyBlock
from timlpy._targets.gpu import GPU


@dataclass(frozen=True)
class Gpu:
    """Meets `protocol.Backend`, for inference. Its figures count the device's memory alone."""

    device: Device
    start_driver: Callable[[Device], Driver]
    target = GPU
    ops = frozenset((*LAUNCHES, "upload", "download"))

    @property
    def name(self) -> str:
        return self.device.name

    def plan(self, request: Request) -> Plan:
        return make_plan(request, self.device)

    def engine(self, plan: Plan, moments: Mapping[str, Moments]) -> GpuEngine:
        assert isinstance(plan, DevicePlan)
        return GpuEngine(plan, self.start_driver)

    def stored_bytes(self, blocks: Iterable[LazyBlock]) -> int:
        return 0

    def place(self, threads: int) -> str:
        return self.name

    def peak(self, threads: int) -> None:
        return None
