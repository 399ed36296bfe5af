"""The process's one context, with its programs.

A context is current on one thread at a time, and a thread has one context. So this one is current only
for the length of a job. Where the caller's thread has another library's, the job gets a thread of its own.
"""

from __future__ import annotations

import _thread
import contextlib
import ctypes
import os
import threading
from collections.abc import Callable
from concurrent.futures import Future
from ctypes import c_char_p, c_int, c_ssize_t, c_uint, c_void_p
from types import SimpleNamespace
from typing import Any, TypeVar

from timlpy._backends.gpu.driver import refuse_a_fork
from timlpy._backends.gpu.gles import egl
from timlpy._backends.gpu.gles.translation import Variant, shader_text

_T = TypeVar("_T")

# What every call uses, with its result and parameters. PyOpenGL's own wrappers take longer than a launch,
# and what they accept and return depends on flags that any library in the process may set.
_BARE: dict[str, tuple[Any, ...]] = {
    "eglGetCurrentContext": (c_void_p,),
    "eglGetCurrentDisplay": (c_void_p,),
    "eglGetProcAddress": (c_void_p, c_char_p),
    "eglMakeCurrent": (c_uint, c_void_p, c_void_p, c_void_p, c_void_p),
    "glBindBuffer": (None, c_uint, c_uint),
    "glBindBufferBase": (None, c_uint, c_uint, c_uint),
    "glBufferSubData": (None, c_uint, c_ssize_t, c_ssize_t, c_void_p),
    "glCopyBufferSubData": (None, c_uint, c_uint, c_ssize_t, c_ssize_t, c_ssize_t),
    "glDeleteBuffers": (None, c_int, c_void_p),
    "glDispatchCompute": (None, c_uint, c_uint, c_uint),
    "glFinish": (None,),
    "glFlush": (None,),
    "glGenBuffers": (None, c_int, c_void_p),
    "glGetError": (c_uint,),
    "glMemoryBarrier": (None, c_uint),
    "glUniform4iv": (None, c_int, c_int, c_char_p),
    "glUseProgram": (None, c_uint),
}


def _bare_functions() -> SimpleNamespace:
    platform, functions = egl.pyopengl("platform").PLATFORM, SimpleNamespace()
    for name, types in _BARE.items():
        library = platform.EGL if name.startswith("egl") else platform.GLES2
        setattr(functions, name, ctypes.CFUNCTYPE(*types)((name, library)))
    # PyOpenGL logs a warning when it looks for an extension in a context of OpenGL ES.
    storage = ctypes.CFUNCTYPE(None, c_uint, c_ssize_t, c_void_p, c_uint)
    functions.glBufferStorageEXT = storage(functions.eglGetProcAddress(b"glBufferStorageEXT") or 0)
    return functions


def _on_a_new_thread(job: Callable[[], _T], *, in_finalizer: bool = False) -> _T:
    """A finalizer may run while its thread holds a lock that a `threading.Thread` needs to start."""
    outcome: Future[_T] = Future()

    def work() -> None:
        try:
            outcome.set_result(job())
        except BaseException as error:
            outcome.set_exception(error)

    if in_finalizer:
        _thread.start_new_thread(work, ())
    else:
        threading.Thread(target=work, name="timlpy-gles").start()
    return outcome.result()


class Context:
    def __init__(self) -> None:
        self.gl, self._process = egl.pyopengl("GLES3"), os.getpid()
        self.error = egl.pyopengl("error").GLError
        self._programs: dict[Variant, int] = {}
        self._unused_buffers: list[int] = []
        self._in_use = threading.Lock()
        _on_a_new_thread(self._open)

    def check_process(self) -> None:
        refuse_a_fork("OpenGL ES", self._process)

    def run(self, job: Callable[[], _T]) -> _T:
        """The result of a job that needs the context."""
        self.check_process()
        with self._in_use:
            if self._enter():
                return self._finish(job)
        return _on_a_new_thread(lambda: self._run_here(job))

    def check(self) -> None:
        """In a job. PyOpenGL checks only some calls, and any library in the process may turn that off."""
        if code := self.bare.glGetError():
            raise self.error(code)

    def free(self, buffer: int) -> None:
        """The garbage collector may call it during a job, whose end then frees the buffer."""
        self._unused_buffers.append(buffer)
        if self._process == os.getpid() and self._in_use.acquire(blocking=False):
            try:
                if not self._free_here():
                    with contextlib.suppress(RuntimeError):  # no thread starts while Python exits
                        _on_a_new_thread(self._free_here, in_finalizer=True)
            finally:
                self._in_use.release()

    def program(self, variant: Variant) -> int:
        """Drivers also keep the binaries on disk."""
        return self._programs.get(variant) or self.run(lambda: self._build(variant))

    def _open(self) -> None:
        egl.open_context()
        self.bare = bare = _bare_functions()
        self._display, self._handle = bare.eglGetCurrentDisplay(), bare.eglGetCurrentContext()
        self._finish(lambda: None)

    def _enter(self) -> bool:
        """EGL also refuses a thread on which a context of GLX's is current."""
        bare = self.bare
        if bare.eglGetCurrentContext() not in (None, self._handle):
            return False
        return bool(bare.eglMakeCurrent(self._display, None, None, self._handle))

    def _finish(self, job: Callable[[], _T]) -> _T:
        try:
            return job()
        finally:
            while self._unused_buffers:
                self.bare.glDeleteBuffers(1, ctypes.byref(c_uint(self._unused_buffers.pop())))
            self.bare.eglMakeCurrent(self._display, None, None, None)

    def _free_here(self) -> bool:
        return self._enter() and self._finish(lambda: True)

    def _run_here(self, job: Callable[[], _T]) -> _T:
        with self._in_use:
            if not self._enter():
                raise RuntimeError(
                    "the OpenGL ES context is lost, as when another library calls eglTerminate"
                )
            return self._finish(job)

    def _build(self, variant: Variant) -> int:
        gl = self.gl
        shader, program = gl.glCreateShader(gl.GL_COMPUTE_SHADER), gl.glCreateProgram()
        gl.glShaderSource(shader, shader_text(variant).encode())
        gl.glCompileShader(shader)
        gl.glAttachShader(program, shader)
        gl.glLinkProgram(program)
        log = gl.glGetShaderInfoLog(shader) or b""
        gl.glDeleteShader(shader)
        if gl.glGetProgramiv(program, gl.GL_LINK_STATUS):
            return self._programs.setdefault(variant, program)
        log += gl.glGetProgramInfoLog(program) or b""
        gl.glDeleteProgram(program)
        raise RuntimeError(
            f"{gl.glGetString(gl.GL_RENDERER).decode()}: the OpenGL ES driver could not build "
            f"{variant.kernel}:\n{log.decode(errors='replace')}"
        )


_context: Context | None = None
_starting = threading.Lock()


def the_context() -> Context:
    global _context
    if _context is None:
        with _starting:
            _context = _context or Context()
    _context.check_process()
    return _context
