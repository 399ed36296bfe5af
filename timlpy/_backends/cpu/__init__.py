"""The back end that replays programs in the C runtime."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from timlpy._backends.cpu.engine import CpuEngine
from timlpy._compiler import Plan, Request, make_plan
from timlpy._compiler.target import Target
from timlpy._model.state import Moments
from timlpy._runtime import OPS, fma_peak
from timlpy._support.blocks import LazyBlock


@dataclass(frozen=True)
class Cpu:
    """One instruction set. Any can be planned for, whether or not it runs here."""

    target: Target
    ops = OPS

    @property
    def name(self) -> str:
        return self.target.name

    def plan(self, request: Request) -> Plan:
        return make_plan(request)

    def engine(self, plan: Plan, moments: Mapping[str, Moments]) -> CpuEngine:
        return CpuEngine(self.name, plan, moments)

    def stored_bytes(self, blocks: Iterable[LazyBlock]) -> int:
        return sum(block.allocated for block in blocks)

    def place(self, threads: int) -> str:
        return f"{self.name}, {threads} thread{'s' * (threads > 1)}"

    def peak(self, threads: int) -> float:
        return fma_peak(self.name, threads)
