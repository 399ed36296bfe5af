"""A device's context and compiled programs, which all its networks share, and the driver's errors."""

from __future__ import annotations

import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import resources
from typing import Any, NamedTuple

from timlpy._backends.gpu.devices import Device, pyopencl
from timlpy._runtime import ENUMS


class KernelText(NamedTuple):
    """A program: files of kernels/ that follow common.cl, and the macros that they are built with."""

    files: tuple[str, ...]
    defines: tuple[tuple[str, int], ...] = ()

    def text(self) -> str:
        folder = resources.files(__package__) / "kernels"
        functions = f"enum {{ {', '.join(ENUMS['function']).upper()} }};"
        files = ((folder / f"{name}.cl").read_text("utf-8") for name in ("common", *self.files))
        return "\n".join((functions, *files))


class Driver:
    def __init__(self, device: Device) -> None:
        self.cl = pyopencl()
        self.device = device
        with explained(device, "starting the driver"):
            self.context = self.cl.Context([device._handle])
        self._programs: dict[tuple[KernelText, bool], Any] = {}
        self._building = threading.Lock()

    def kernel(self, source: KernelText, name: str, *, halves: bool) -> Any:
        """A new kernel object, whose arguments are its own."""
        with self._building:
            if (source, halves) not in self._programs:
                self._programs[source, halves] = self._build(source, halves)
            return self.cl.Kernel(self._programs[source, halves], name)

    def largest_group(self, kernel: Any) -> int:
        """A kernel that needs many registers allows a smaller work-group than the device does."""
        query = self.cl.kernel_work_group_info.WORK_GROUP_SIZE
        return int(kernel.get_work_group_info(query, self.device._handle))

    def local_bytes(self, kernel: Any) -> int:
        query = self.cl.kernel_work_group_info.LOCAL_MEM_SIZE
        return int(kernel.get_work_group_info(query, self.device._handle))

    def _build(self, source: KernelText, halves: bool) -> Any:
        """Binaries are kept on disk too: by the driver where it does that, and otherwise by pyopencl."""
        macros = *source.defines, ("HALVES", halves), ("ON_CPU", self.device.kind == "cpu")
        defines = [f"-D{name}={value:d}" for name, value in macros]
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore", self.cl.CompilerWarning)  # some drivers log every build
                return self.cl.Program(self.context, source.text()).build(["-cl-std=CL1.2", *defines])
        except self.cl.Error as error:
            raise RuntimeError(
                f"{self.device.name}: the OpenCL driver could not build {source.files[-1]}.cl:\n{error}"
            ) from None


_drivers: dict[int, Driver] = {}
_starting = threading.Lock()


def driver_of(device: Device) -> Driver:
    with _starting:
        if device.index not in _drivers:
            _drivers[device.index] = Driver(device)
        return _drivers[device.index]


def explain(device: Device, doing: str, error: Any) -> Exception:
    """A pyopencl error as a MemoryError or a RuntimeError that names the device."""
    cl = pyopencl()
    codes = cl.status_code
    no_room = (codes.MEM_OBJECT_ALLOCATION_FAILURE, codes.OUT_OF_HOST_MEMORY, codes.INVALID_BUFFER_SIZE)
    if getattr(error, "code", None) in no_room:
        return MemoryError(
            f"{device.name} ran out of memory while {doing} ({error}); "
            "lower max_batch_size, set a memory_budget, or use dtype='float16'"
        )
    return RuntimeError(f"{device.name} failed while {doing}: {error}")


@contextmanager
def explained(device: Device, doing: str) -> Iterator[None]:
    cl = pyopencl()
    try:
        yield
    except cl.Error as error:
        raise explain(device, doing, error) from None
