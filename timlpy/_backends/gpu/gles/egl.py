"""Opens an OpenGL ES context with no window, on the calling thread."""

from __future__ import annotations

import contextlib
import ctypes
import os
from collections.abc import Iterator
from typing import Any

from timlpy._support.extras import require

LEAST_VERSION = (3, 1)  # the first with compute shaders
_ADVICE = "install the driver from your GPU's maker, or Mesa (Debian's libegl1 libgles2 libgl1-mesa-dri)"
_SOFTWARE = ("llvmpipe", "softpipe", "swiftshader")
_MOST_DEVICES = 64


def pyopengl(module: str) -> Any:
    require("OpenGL", "gles")
    try:
        return require(f"OpenGL.{module}", "gles")
    except (ImportError, AttributeError, OSError) as error:  # how PyOpenGL reports a missing library
        cause, advice = error.__cause__ or error, _ADVICE
        if (platform := os.environ.get("PYOPENGL_PLATFORM", "egl")) != "egl":
            advice = f"unset PYOPENGL_PLATFORM, which is {platform!r}, or {advice}"
        raise RuntimeError(f"device='gles': no EGL library was found ({cause}); {advice}") from None


def is_software(renderer: str) -> bool:
    return any(name in renderer.lower() for name in _SOFTWARE)


def open_context() -> None:
    """Makes one current on the first GPU that has compute shaders, or else on a renderer in software."""
    egl, gl = pyopengl("EGL"), pyopengl("GLES3")
    software, too_old = None, []
    for display in _displays(egl):
        try:
            context = _new_context(egl, display)
        except egl.EGLError:  # such as a device whose driver is not loaded
            continue
        if context is None:
            continue
        renderer, version = gl.glGetString(gl.GL_RENDERER).decode(), gl.glGetString(gl.GL_VERSION).decode()
        if tuple(map(int, version.split()[2].split(".")[:2])) < LEAST_VERSION:
            too_old.append(f"{renderer} has {version}")
        elif is_software(renderer):
            software = software or display
        else:
            return
        egl.eglMakeCurrent(display, egl.EGL_NO_SURFACE, egl.EGL_NO_SURFACE, egl.EGL_NO_CONTEXT)
        egl.eglDestroyContext(display, context)
    if software:
        _new_context(egl, software)
    elif too_old:
        raise RuntimeError(f"device='gles': compute shaders need OpenGL ES 3.1, but {too_old[0]}")
    else:
        raise RuntimeError(f"device='gles': EGL found no device with OpenGL ES; {_ADVICE}")


def _displays(egl: Any) -> Iterator[Any]:
    """Each device's, which needs no window system; or the default one, which is all that some drivers have.

    None is ever terminated, as EGL gives the same displays to every library in the process.
    """
    devices, count = (egl.EGLDeviceEXT * _MOST_DEVICES)(), egl.EGLint()
    with contextlib.suppress(pyopengl("error").Error):
        pyopengl("EGL.EXT.device_enumeration").eglQueryDevicesEXT(_MOST_DEVICES, devices, count)
    kind = pyopengl("EGL.EXT.platform_device").EGL_PLATFORM_DEVICE_EXT
    for device in devices[: count.value]:
        with contextlib.suppress(egl.EGLError):
            yield pyopengl("EGL.EXT.platform_base").eglGetPlatformDisplayEXT(kind, device, None)
    if not count.value:
        with contextlib.suppress(egl.EGLError):
            yield egl.eglGetDisplay(egl.EGL_DEFAULT_DISPLAY)


def _attributes(egl: Any, *values: int) -> Any:
    """Any library in the process may tell PyOpenGL to refuse lists."""
    return (egl.EGLint * (len(values) + 1))(*values, egl.EGL_NONE)


def _new_context(egl: Any, display: Any) -> Any:
    """Version 2 is of no use, but lets the error name the device."""
    config, count = egl.EGLConfig(), egl.EGLint()
    egl.eglInitialize(display, None, None)
    wanted = _attributes(egl, egl.EGL_SURFACE_TYPE, 0, egl.EGL_RENDERABLE_TYPE, egl.EGL_OPENGL_ES2_BIT)
    egl.eglChooseConfig(display, wanted, ctypes.pointer(config), 1, count)
    if not count.value:
        return None
    for version in (3, 2):
        with contextlib.suppress(egl.EGLError):
            attributes = _attributes(egl, egl.EGL_CONTEXT_CLIENT_VERSION, version)
            context = egl.eglCreateContext(display, config, egl.EGL_NO_CONTEXT, attributes)
            if context and egl.eglMakeCurrent(display, egl.EGL_NO_SURFACE, egl.EGL_NO_SURFACE, context):
                return context
    return None
