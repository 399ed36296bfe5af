"""An engine's queue. Its jobs run together, with the context current, when something has to wait for them."""

from __future__ import annotations

import ctypes
import time
import weakref
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from timlpy._backends.gpu.driver import out_of_memory
from timlpy._backends.gpu.gles.context import Context, the_context
from timlpy._backends.gpu.gles.device import Device
from timlpy._backends.gpu.gles.egl import pyopengl
from timlpy._backends.gpu.gles.kernel import GlesKernel, GlesLaunch

_FILL_BYTES = 1 << 20
_LAUNCHES_A_FLUSH = 4


class GlesBuffer:
    """A buffer object, which lasts as long as this does. `address` is where a pinned one is mapped."""

    def __init__(self, context: Context, nbytes: int) -> None:
        context.bare.glGenBuffers(1, ctypes.byref(name := ctypes.c_uint()))
        self.name, self.size, self.address = name.value, nbytes, 0
        weakref.finalize(self, context.free, self.name).atexit = False
        context.gl.glBindBuffer(context.gl.GL_COPY_WRITE_BUFFER, self.name)


class GlesDriver:
    """Meets `driver.Driver`."""

    def __init__(self, device: object) -> None:
        assert isinstance(device, Device)
        self.device, self._context = device, the_context()
        self._gl, self._run, self._bare = self._context.gl, self._context.run, self._context.bare
        self._queued: list[Callable[[], object]] = []
        self._pinned: list[GlesBuffer] = []
        self._seconds: list[float] | None = None
        # To be mapped, a buffer may have to leave a discrete device for good. So downloads pass through this.
        self._window = None
        if device._window_bytes:
            with self.calling("starting the driver"):
                self._window = self._run(partial(self._new_pinned, device._window_bytes))

    @contextmanager
    def calling(self, doing: str) -> Iterator[None]:
        self._context.check_process()
        try:
            yield
        except self._context.error as error:
            if error.err == self._gl.GL_OUT_OF_MEMORY:
                raise out_of_memory(self.device, doing, "GL_OUT_OF_MEMORY") from None
            raise RuntimeError(f"{self.device.name} failed while {doing}: GL error {error.err:#x}") from None
        finally:
            self._queued.clear()  # what a failed call leaves must not run in the next

    def allocate(self, nbytes: int) -> GlesBuffer:
        return self._run(partial(self._new, nbytes))

    def pin(self, nbytes: int) -> NDArray[np.uint8]:
        self._pinned.append(buffer := self._run(partial(self._new_pinned, nbytes)))
        memory: Any = (ctypes.c_uint8 * nbytes).from_address(buffer.address)
        memory.buffer = buffer  # which must outlast the array
        return np.frombuffer(memory, np.uint8)

    def upload(self, allocation: GlesBuffer, offset: int, array: NDArray[Any]) -> None:
        self._queue(partial(self._write, allocation, offset, array))

    def download(self, allocation: GlesBuffer, offset: int, array: NDArray[Any]) -> None:
        self._queue(partial(self._read, allocation, offset, array))
        self._flush()

    def fill(self, allocation: GlesBuffer, nbytes: int, byte: int) -> None:
        piece = np.full(min(nbytes, _FILL_BYTES), byte, np.uint8)
        for start in range(0, nbytes, _FILL_BYTES):
            self._queued.append(partial(self._write, allocation, start, piece[: nbytes - start]))

    def compile(self, name: str, constants: Mapping[str, int]) -> GlesKernel:
        return GlesKernel(self._context, self.device, name, constants)

    def dispatch(self, launches: Sequence[GlesLaunch]) -> None:
        for some in [launches] if self._seconds is None else [[launch] for launch in launches]:
            self._queue(partial(self._launch, some))

    def wait(self) -> None:
        self._queued.append(self._bare.glFinish)
        self._flush()

    @contextmanager
    def clock(self) -> Iterator[list[float]]:
        """OpenGL ES promises no timer, so it is the host's, with a wait after each job."""
        seconds = self._seconds = []
        try:
            yield seconds
            with self.calling("profiling"):
                self.wait()
        finally:
            self._seconds = None

    def _queue(self, job: Callable[[], None]) -> None:
        self._queued.append(job if self._seconds is None else partial(self._timed, job, self._seconds))

    def _flush(self) -> None:
        jobs, self._queued = [*self._queued, self._context.check], []
        self._run(lambda: [job() for job in jobs])

    # The rest needs the context.

    def _timed(self, job: Callable[[], None], seconds: list[float]) -> None:
        self._bare.glFinish()
        start = time.perf_counter()
        job()
        self._bare.glFinish()
        seconds.append(time.perf_counter() - start)

    def _new(self, nbytes: int) -> GlesBuffer:
        buffer = GlesBuffer(self._context, nbytes)
        self._gl.glBufferData(self._gl.GL_COPY_WRITE_BUFFER, nbytes, None, self._gl.GL_DYNAMIC_COPY)
        self._context.check()
        return buffer

    def _new_pinned(self, nbytes: int) -> GlesBuffer:
        gl, storage = self._gl, pyopengl("GLES2.EXT.buffer_storage")
        buffer = GlesBuffer(self._context, nbytes)
        access = gl.GL_MAP_READ_BIT | gl.GL_MAP_WRITE_BIT
        access |= storage.GL_MAP_PERSISTENT_BIT_EXT | storage.GL_MAP_COHERENT_BIT_EXT
        on_host = access | storage.GL_CLIENT_STORAGE_BIT_EXT
        self._bare.glBufferStorageEXT(gl.GL_COPY_WRITE_BUFFER, nbytes, None, on_host)
        self._context.check()
        buffer.address = gl.glMapBufferRange(gl.GL_COPY_WRITE_BUFFER, 0, nbytes, access)
        self._context.check()
        return buffer

    def _write(self, buffer: GlesBuffer, offset: int, array: NDArray[Any]) -> None:
        address, target = array.ctypes.data, self._gl.GL_COPY_WRITE_BUFFER
        for pinned in self._pinned:
            if pinned.address == address:
                self._copy(pinned, 0, buffer, offset, array.nbytes)
                return
        self._bare.glBindBuffer(target, buffer.name)
        self._bare.glBufferSubData(target, offset, array.nbytes, address)

    def _read(self, buffer: GlesBuffer, offset: int, array: NDArray[Any]) -> None:
        gl, window, target = self._gl, self._window, array.ctypes.data
        if window:
            for start in range(0, array.nbytes, window.size):
                nbytes = min(window.size, array.nbytes - start)
                self._copy(buffer, offset + start, window, 0, nbytes)
                self._bare.glFinish()
                ctypes.memmove(target + start, window.address, nbytes)
            return
        gl.glBindBuffer(gl.GL_COPY_READ_BUFFER, buffer.name)
        address = gl.glMapBufferRange(gl.GL_COPY_READ_BUFFER, offset, array.nbytes, gl.GL_MAP_READ_BIT)
        if not address:
            self._context.check()
            raise RuntimeError(f"{self.device.name} could not map its memory for reading")
        ctypes.memmove(target, address, array.nbytes)
        gl.glUnmapBuffer(gl.GL_COPY_READ_BUFFER)

    def _copy(self, source: GlesBuffer, start: int, target: GlesBuffer, offset: int, nbytes: int) -> None:
        reading, writing = self._gl.GL_COPY_READ_BUFFER, self._gl.GL_COPY_WRITE_BUFFER
        self._bare.glBindBuffer(reading, source.name)
        self._bare.glBindBuffer(writing, target.name)
        self._bare.glCopyBufferSubData(reading, writing, start, offset, nbytes)

    def _launch(self, launches: Sequence[GlesLaunch]) -> None:
        gl, bare = self._gl, self._bare
        bound: tuple[int, ...] = ()
        for index, (_, program, buffers, dispatches) in enumerate(launches):
            bare.glUseProgram(program)
            if buffers != bound[: len(buffers)]:
                for binding, name in enumerate(bound := buffers):
                    bare.glBindBufferBase(gl.GL_SHADER_STORAGE_BUFFER, binding, name)
            for words, groups in dispatches:
                bare.glUniform4iv(0, len(words) // 16, words)
                bare.glDispatchCompute(*groups)
            bare.glMemoryBarrier(gl.GL_SHADER_STORAGE_BARRIER_BIT)
            if index % _LAUNCHES_A_FLUSH == 1:  # or the device would start only once the host has finished
                bare.glFlush()
        bare.glMemoryBarrier(gl.GL_BUFFER_UPDATE_BARRIER_BIT)
