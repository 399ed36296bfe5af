"""A plan's steps, spelled out as the transfers and launches of one kind of call."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

from timlpy._backends.gpu.driver import Driver, Launch
from timlpy._backends.gpu.launches import Launcher
from timlpy._backends.gpu.memory import Memory
from timlpy._ir import Loop, Op, Outside, Step, View, with_views
from timlpy._numbers.formats import Format


class Transfer(NamedTuple):
    is_upload: bool
    host: object  # which of the call's arrays
    offset: int  # in the arena


class Script:
    """`commands` are transfers and runs of launches. `work` has each transfer's or launch's op and flops."""

    def __init__(self, driver: Driver, memory: Memory, samples: int, element: Format) -> None:
        self.commands: list[Transfer | list[Launch]] = []
        self.work: list[tuple[Op, int]] = []
        self._driver, self._memory, self._samples, self._element = driver, memory, samples, element

    def add_steps(self, steps: Iterable[Step], uploaded: Mapping[object, Format], top: int | None) -> None:
        """`uploaded` has the types of the samples and targets. With no `top`, the losses are left out.

        Each transfer keeps its place, as the arena has other uses for its bytes before and after.
        """
        for step in steps:
            if isinstance(step, Loop):
                for time in range(step.count):
                    for op in step.body:
                        assert isinstance(op, Op)
                        self.add_launches(op, time)
                continue
            given = step.arguments
            if step.kind in ("upload", "download"):
                self._add_transfer(step, step.kind, given["host"], given["view"])
            elif step.kind == "input":
                self.add_launches(step, raw=given["raw"]._replace(element=uploaded[given["host"]]), host=None)
            elif step.kind != "loss":
                self.add_launches(step)
            elif top is not None:
                host, targets = Outside("targets", given["index"]), given["targets"]
                if targets is not None:
                    self._add_transfer(step, "upload", host, targets)
                    targets = targets._replace(element=uploaded[host])
                self.add_launches(step, targets=targets, top=top, index=None)
                self._add_transfer(step, "download", Outside("scores", given["index"]), given["scores"])

    def add_launches(self, op: Op, time: int = 0, **changes: Any) -> None:
        located = with_views(op.arguments | changes, lambda view: self._memory.located(view, time))
        launcher = Launcher(self._driver, replace(op, arguments=located), self._samples, self._element, time)
        launches = launcher.all_launches()
        self.work += [(op, 0 if index else op.flops * self._samples) for index in range(len(launches))]
        if self.commands and isinstance(last := self.commands[-1], list):
            last.extend(launches)
        else:
            self.commands.append(launches)

    def _add_transfer(self, op: Op, direction: str, host: object, view: View) -> None:
        self.commands.append(Transfer(direction == "upload", host, self._memory.located(view).offset))
        self.work.append((op, 0))
