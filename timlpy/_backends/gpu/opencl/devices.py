"""The OpenCL devices of this machine, and their limits."""

from __future__ import annotations

import os
from dataclasses import dataclass, field
from typing import Any

from timlpy._backends.gpu import driver
from timlpy._support.extras import require

_NO_DRIVER = (
    "no OpenCL device was found; install the driver from your GPU's maker, "
    "or PoCL (Debian's pocl-opencl-icd) to run on the CPU"
)
_driver_process: int | None = None


@dataclass(frozen=True)
class Device(driver.Device):
    """One OpenCL device. `device="opencl:N"` picks the one whose `index` is N. Sizes are bytes."""

    _argument_bytes: int = field(repr=False)  # of one kernel; the embedded profile promises 256
    _handle: Any = field(repr=False, compare=False)


def pyopencl() -> Any:
    global _driver_process
    module = require("pyopencl", "opencl")
    _driver_process = _driver_process or os.getpid()
    check_process()
    return module


def check_process() -> None:
    driver.refuse_a_fork("OpenCL", _driver_process)


def opencl_devices() -> list[Device]:
    """Every OpenCL device, in the order that `device="opencl:N"` counts. Empty where there is no driver."""
    cl = pyopencl()
    handles = [handle for platform in _ask(cl, cl.get_platforms) for handle in _ask(cl, platform.get_devices)]
    return [_describe(cl, index, handle) for index, handle in enumerate(handles)]


def find_device(text: str) -> Device:
    """The device that "opencl" or "opencl:N" names. The first prefers a GPU."""
    prefix, colon, number = text.partition(":")
    if prefix != "opencl" or (colon and not (number.isascii() and number.isdecimal())):
        raise ValueError(f"device: expected 'cpu', 'opencl' or 'opencl:N', found {text!r}")
    devices = opencl_devices()
    if not devices:
        raise RuntimeError(f"device={text!r}: {_NO_DRIVER}")
    if not colon:
        return min(devices, key=lambda device: ("gpu", "accelerator", "cpu").index(device.kind))
    if int(number) >= len(devices):
        known = ", ".join(f"opencl:{device.index} ({device.name})" for device in devices)
        raise ValueError(f"device: there is no {text!r}; this machine has {known}")
    return devices[int(number)]


def _ask(cl: Any, query: Any) -> list[Any]:
    """A missing driver, and one without its hardware, answer with an error."""
    try:
        return list(query())
    except cl.Error:
        return []


def _describe(cl: Any, index: int, handle: Any) -> Device:
    is_gpu, is_cpu = handle.type & cl.device_type.GPU, handle.type & cl.device_type.CPU
    return Device(
        index=index,
        name=handle.name.strip(),
        kind="gpu" if is_gpu else "cpu" if is_cpu else "accelerator",
        platform=handle.platform.name.strip(),
        memory=handle.global_mem_size,
        largest_allocation=handle.max_mem_alloc_size,
        alignment=handle.mem_base_addr_align // 8,
        local_memory=handle.local_mem_size,
        largest_group=min(handle.max_work_group_size, handle.max_work_item_sizes[0]),
        compute_units=handle.max_compute_units,
        is_discrete=not handle.host_unified_memory,
        _argument_bytes=handle.max_parameter_size,
        _handle=handle,
    )


opencl_devices.__module__ = "timlpy"  # for pickles
