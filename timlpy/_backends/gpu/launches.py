"""Turns an op into launches: kernels with their arguments set, each a single call to the driver."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

from timlpy._backends.gpu.arguments import extent_of
from timlpy._backends.gpu.driver import Driver, Kernel, Launch
from timlpy._ir import Op, Sink, View
from timlpy._numbers.formats import FLOAT16, Format
from timlpy._runtime import ENUMS, OPS
from timlpy._support.sizes import ceil_div

_USUAL_GROUP = 256


class Launcher:
    """One op, whose views are located, for `samples` samples. `element` is the type of the network's maps.

    `launcher[name]` is the op's argument, or None where it is left out. A kernel's parameters take those
    arguments by name, so a launch gives as keywords only what it adds or changes. `turn` counts
    the steps of a time loop.
    """

    def __init__(self, driver: Driver, op: Op, samples: int, element: Format, turn: int = 0) -> None:
        self.kind, self.device, self.samples, self.turn = op.kind, driver.device, samples, turn
        self._driver, self._element = driver, element
        self._types = dict(OPS.get(op.kind, ()))
        self._arguments = dict.fromkeys(self._types) | op.arguments
        self._op, self._unused = op, {name for name, value in op.arguments.items() if value}

    def __getitem__(self, name: str) -> Any:
        self._unused.discard(name)
        return self._arguments[name]

    def all_launches(self) -> list[Launch]:
        """An argument that neither the launch function nor a kernel took would make the results wrong."""
        made = LAUNCHES[self.kind].function(self)
        if self._unused:
            raise NotImplementedError(
                f"{self._op.layer}: the GPU's {self.kind} makes no use of "
                f"{', '.join(sorted(self._unused))}; use device='cpu'"
            )
        return made

    def each_item(self, name: str, count: int, /, **changes: Any) -> list[Launch]:
        """At least `count` work-items."""
        kernel = self.kernel(name)
        items = self.largest_group(kernel)
        return self.launch(kernel, (ceil_div(count, items),), items, **changes)

    def each_four(self, name: str, /, **changes: Any) -> list[Launch]:
        """A work-item for every four channels of `output`, whose extent is `out`."""
        walked = self._output(changes)
        return self.each_item(name, self._fours(walked), out=extent_of(walked, self.samples), **changes)

    def each_window(self, name: str, rows: int, cols: int, /, **changes: Any) -> list[Launch]:
        """As `each_four`; or where a work-item may not loop over so many taps, a work-group for each four."""
        if rows * (cols + 2) <= self.device._most_turns:
            return self.each_four(name, **changes)
        kernel, walked = self.kernel(f"{name}_together"), self._output(changes)
        items = self.largest_group(kernel, floats_each=4, usual=self.device.largest_group)
        self.check_turns(rows * cols // items)
        out = extent_of(walked, self.samples)
        return self.launch(kernel, (self._fours(walked),), items, out=out, board=4 * items, **changes)

    def each_pixel(self, name: str, walked: View, passes: int = 3, /, **changes: Any) -> list[Launch]:
        """A crew of `crew_size` work-items for each pixel of `walked`, whose extent is `out`.

        Each has about four channels, which it loops over `passes` times, and a float of `board`.
        """
        kernel, values = self.kernel(name), passes * walked.channels
        items = self.largest_group(kernel, floats_each=1)
        if values // items > self.device._most_turns:
            items = self.largest_group(kernel, floats_each=1, usual=self.device.largest_group)
        crew = min(1 << (ceil_div(walked.channels, 4) - 1).bit_length(), items)
        self.check_turns(values // crew)
        groups = ceil_div(self.samples * walked.rows * walked.cols * crew, items)
        out = extent_of(walked, self.samples)
        return self.launch(kernel, (groups,), items, out=out, crew_size=crew, board=items, **changes)

    def check_turns(self, turns: int) -> None:
        """llvmpipe ends a work-item's loops in silence, once they have made so many turns in all."""
        if turns > self.device._most_turns:
            raise RuntimeError(
                f"{self._op.layer}: its sums need about {turns:,} turns of a loop, but {self.device.name} "
                f"allows {self.device._most_turns:,}; use another device, or device='cpu'"
            )

    def kernel(self, name: str, **constants: int) -> Kernel:
        return self._driver.compile(name, {**constants, "HALVES": self._element == FLOAT16})

    def largest_group(self, kernel: Kernel, floats_each: int = 0, usual: int = _USUAL_GROUP) -> int:
        """A power of two that the kernel and the device allow, where each item takes some local memory."""
        most = min(kernel.largest_group, self.device.largest_group, usual)
        if floats_each:  # a quarter: the rest is for an LSTM's state, and for the driver
            most = min(most, self.device.local_memory // (16 * floats_each))
        return 1 << (max(most, 1).bit_length() - 1)

    def allows(self, kernel: Kernel, items: int) -> bool:
        most = self.largest_group(kernel, usual=items)
        return items <= most and kernel.local_bytes <= self.device.local_memory

    def launch(self, kernel: Kernel, groups: tuple[int, ...], items: int, /, **changes: Any) -> list[Launch]:
        arguments = self._arguments | changes
        self._unused -= set(kernel.parameters) - set(changes)
        for name, kind in self._types.items():
            if isinstance(word := arguments[name], str) and kind in ENUMS:
                arguments[name] = ENUMS[kind][word]
        return [kernel.bind(arguments, groups, items)]

    def _output(self, changes: dict[str, Any]) -> View:
        output: Any = (self._arguments | changes)["output"]
        walked: View = output.map if isinstance(output, Sink) else output
        return walked

    def _fours(self, walked: View) -> int:
        return self.samples * walked.rows * walked.cols * ceil_div(walked.channels, 4)


LaunchFunction = Callable[[Launcher], list[Launch]]


class Registered(NamedTuple):
    function: LaunchFunction
    unneeded: tuple[str, ...]
    in_place: bool


LAUNCHES: dict[str, Registered] = {}


def launches(
    kind: str, *, unneeded: tuple[str, ...] = (), in_place: bool = True
) -> Callable[[LaunchFunction], LaunchFunction]:
    """Registers the function that launches one kind of op.

    Its `unneeded` arguments, such as the CPU's scratch, are dropped before the plan is made. Without
    `in_place`, its output never takes the bytes of an input.
    """

    def register(function: LaunchFunction) -> LaunchFunction:
        LAUNCHES[kind] = Registered(function, unneeded, in_place)
        return function

    return register
