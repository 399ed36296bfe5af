"""Kernels with their arguments set, so that running one is a single call to the driver."""

from __future__ import annotations

from typing import Any, NamedTuple

from timlpy._backends.gpu.arguments import Arguments, Map, extent_of, ints, map_of
from timlpy._backends.gpu.devices import Device
from timlpy._backends.gpu.driver import KernelText, driver_of
from timlpy._compiler.blocking import ceil_div

_USUAL_GROUP = 256


class Launch(NamedTuple):
    kernel: Any
    global_size: tuple[int, ...]
    local_size: tuple[int, ...]


class Launcher:
    """Prepares launches on one device, for `samples` samples. `halves` says whether any map is float16."""

    def __init__(self, device: Device, samples: int, *, halves: bool) -> None:
        self.device = device
        self.samples = samples
        self._halves = halves
        self._driver = driver_of(device)

    def kernel(self, source: KernelText, name: str) -> Any:
        return self._driver.kernel(source, name, halves=self._halves)

    def largest_group(self, kernel: Any, floats_each: int = 0) -> int:
        """A power of two that the kernel and the device allow, where each item takes some local memory."""
        most = min(self._driver.largest_group(kernel), self.device.largest_group, _USUAL_GROUP)
        if floats_each:  # a quarter: the rest is for an LSTM's state, and for the driver
            most = min(most, self.device.local_memory // (16 * floats_each))
        return 1 << (max(most, 1).bit_length() - 1)

    def allows(self, kernel: Any, items: int) -> bool:
        """The compiler may add local memory of its own to a kernel's."""
        return (
            items <= self.largest_group(kernel)
            and self._driver.local_bytes(kernel) <= self.device.local_memory
        )

    def local_floats(self, count: int) -> Any:
        return self._driver.cl.LocalMemory(4 * count)

    def launch(self, kernel: Any, arguments: Arguments, groups: tuple[int, ...], items: int) -> Launch:
        for index, argument in enumerate(arguments):
            kernel.set_arg(index, argument)
        return Launch(kernel, (groups[0] * items, *groups[1:]), (items, *(1 for _ in groups[1:])))

    def each_item(self, file: str, name: str, count: int, *arguments: Any) -> Launch:
        kernel = self.kernel(KernelText((file,)), name)
        items = self.largest_group(kernel)
        return self.launch(kernel, arguments, (ceil_div(count, items),), items)

    def each_four(self, file: str, name: str, walked: Map, *arguments: Any) -> Launch:
        """A work-item for every four channels of `walked`, whose extent is the first argument."""
        count = self.samples * walked.rows * walked.cols * ceil_div(walked.channels, 4)
        return self.each_item(file, name, count, extent_of(walked, self.samples), *arguments)

    def each_pixel(self, name: str, source: Map, *arguments: Any) -> Launch:
        """A team of work-items for each pixel of `source`, with about four channels for each member."""
        kernel = self.kernel(KernelText(("reductions",)), name)
        items = self.largest_group(kernel, floats_each=1)
        team = min(1 << (ceil_div(source.channels, 4) - 1).bit_length(), items)
        groups = ceil_div(self.samples * source.rows * source.cols * team, items)
        common = extent_of(source, self.samples), ints(team), self.local_floats(items), *map_of(source)
        return self.launch(kernel, (*common, *arguments), (groups,), items)
