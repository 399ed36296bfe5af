"""An engine's command queue."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
from numpy.typing import NDArray

from timlpy._backends.gpu.driver import Allocation, Launch, out_of_memory
from timlpy._backends.gpu.opencl.context import context_of
from timlpy._backends.gpu.opencl.devices import Device, check_process, pyopencl
from timlpy._backends.gpu.opencl.kernel import OpenclKernel
from timlpy._backends.gpu.sources import declarations

_NO_ROOM = ("MEM_OBJECT_ALLOCATION_FAILURE", "OUT_OF_HOST_MEMORY", "INVALID_BUFFER_SIZE")


class OpenclDriver:
    """Meets `driver.Driver`."""

    def __init__(self, device: object) -> None:
        assert isinstance(device, Device)
        self.device, self._cl = device, pyopencl()
        self._uploads: list[Any] = []  # dropping an upload's event waits for it, so they are kept
        self._timed_events: list[Any] | None = None
        with self.calling("starting the driver"):
            self._context = context_of(device)
            self._queue = self._cl.CommandQueue(self._context.handle)

    @contextmanager
    def calling(self, doing: str) -> Iterator[None]:
        check_process()
        try:
            yield
        except BaseException as error:
            self._uploads.clear()  # which waits until the arrays of unfinished uploads are free
            if not isinstance(error, self._cl.Error):
                raise
            if getattr(error, "code", None) in (getattr(self._cl.status_code, name) for name in _NO_ROOM):
                raise out_of_memory(self.device, doing, error) from None
            raise RuntimeError(f"{self.device.name} failed while {doing}: {error}") from None

    def allocate(self, nbytes: int) -> Allocation:
        return self._cl.Buffer(self._context.handle, self._cl.mem_flags.READ_WRITE, nbytes)

    def pin(self, nbytes: int) -> NDArray[np.uint8]:
        cl = self._cl
        buffer = cl.Buffer(self._context.handle, cl.mem_flags.ALLOC_HOST_PTR, nbytes)
        access = cl.map_flags.READ | cl.map_flags.WRITE
        pinned: NDArray[np.uint8] = cl.enqueue_map_buffer(self._queue, buffer, access, 0, nbytes, np.uint8)[0]
        return pinned

    def upload(self, allocation: Allocation, offset: int, array: NDArray[Any]) -> None:
        event = self._cl.enqueue_copy(self._queue, allocation, array, dst_offset=offset, is_blocking=False)
        self._uploads.append(event)
        self._time_copy(event)

    def download(self, allocation: Allocation, offset: int, array: NDArray[Any]) -> None:
        event = self._cl.enqueue_copy(self._queue, array, allocation, src_offset=offset)
        self._uploads.clear()
        self._time_copy(event)

    def fill(self, allocation: Allocation, nbytes: int, byte: int) -> None:
        self._cl.enqueue_fill_buffer(self._queue, allocation, np.uint8(byte), 0, nbytes)

    def compile(self, name: str, constants: Mapping[str, int]) -> OpenclKernel:
        program = self._context.program(declarations()[name].file, tuple(constants.items()))
        return OpenclKernel(self.device, program, name)

    def dispatch(self, launches: Sequence[Launch]) -> None:
        enqueue, queue = self._cl.enqueue_nd_range_kernel, self._queue
        if self._timed_events is None:
            for kernel, global_size, local_size in launches:
                enqueue(queue, kernel, global_size, local_size)
        else:
            self._timed_events += [enqueue(queue, *launch) for launch in launches]

    def wait(self) -> None:
        self._queue.finish()
        self._uploads.clear()

    @contextmanager
    def clock(self) -> Iterator[list[float]]:
        """Only a queue made for profiling has one, and that slows its launches."""
        seconds: list[float] = []
        usual, profiling = self._queue, self._cl.command_queue_properties.PROFILING_ENABLE
        with self.calling("profiling"):
            self.wait()
            self._queue = self._cl.CommandQueue(self._context.handle, properties=profiling)
            self._timed_events = []
            try:
                yield seconds
                self.wait()
                seconds += [1e-9 * (event.profile.end - event.profile.start) for event in self._timed_events]
            finally:
                timed, self._queue, self._timed_events = self._queue, usual, None
                timed.finish()

    def _time_copy(self, event: Any) -> None:
        """A copy's own event would keep its array alive."""
        if self._timed_events is not None:
            self._timed_events.append(self._cl.Event.from_int_ptr(event.int_ptr))
