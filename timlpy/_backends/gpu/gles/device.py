"""The device that the context is on, and its limits."""

from __future__ import annotations

import contextlib
import functools
import os
from dataclasses import dataclass, field

import numpy as np

from timlpy._backends.gpu import driver
from timlpy._backends.gpu.gles.context import the_context
from timlpy._backends.gpu.gles.egl import is_software

_CACHE_LINE = 128
_USUAL_COMPUTE_UNITS = 4  # only NVIDIA's driver tells
_LLVMPIPE_TURNS = 60_000  # of its 65,535; the rest is for short loops that no launch counts
_WINDOW_BYTES = 1 << 18
_SM_COUNT_NV, _DEDICATED_KIB_NVX = 0x933B, 0x9047


@dataclass(frozen=True)
class Device(driver.Device):
    """The device of `device="gles"`. `platform` is its version of OpenGL ES. Sizes are bytes."""

    _storage_blocks: int = field(repr=False)  # of one shader
    _most_groups: int = field(repr=False)  # along an axis of one dispatch


def gles_device() -> Device:
    """The OpenGL ES device that `device="gles"` uses. A RuntimeError says why, where there is none."""
    return the_context().run(_describe)


@functools.cache
def _describe() -> Device:
    gl = the_context().gl
    name, version, vendor, extensions = (
        gl.glGetString(text).decode()
        for text in (gl.GL_RENDERER, gl.GL_VERSION, gl.GL_VENDOR, gl.GL_EXTENSIONS)
    )
    video_memory = 1024 * _limit(_DEDICATED_KIB_NVX)
    is_discrete = "NVIDIA" in vendor and "Tegra" not in name and "GL_EXT_buffer_storage" in extensions
    return Device(
        index=0,
        name=name,
        kind="cpu" if is_software(name) else "gpu",
        platform=version,
        memory=video_memory or os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"),
        largest_allocation=_limit(gl.GL_MAX_SHADER_STORAGE_BLOCK_SIZE),
        alignment=_CACHE_LINE,
        local_memory=_limit(gl.GL_MAX_COMPUTE_SHARED_MEMORY_SIZE),
        largest_group=min(
            _limit(gl.GL_MAX_COMPUTE_WORK_GROUP_INVOCATIONS), _limit(gl.GL_MAX_COMPUTE_WORK_GROUP_SIZE, 0)
        ),
        compute_units=_limit(_SM_COUNT_NV) or _USUAL_COMPUTE_UNITS,
        is_discrete=is_discrete,
        _is_gles=True,
        _most_turns=_LLVMPIPE_TURNS if "llvmpipe" in name else driver.ENDLESS,
        _window_bytes=_WINDOW_BYTES if is_discrete else 0,
        _storage_blocks=_limit(gl.GL_MAX_COMPUTE_SHADER_STORAGE_BLOCKS),
        _most_groups=min(_limit(gl.GL_MAX_COMPUTE_WORK_GROUP_COUNT, axis) for axis in range(3)),
    )


def _limit(name: int, axis: int | None = None) -> int:
    """Zero where the driver does not know the name."""
    context, value = the_context(), np.zeros(1, np.int64)
    with contextlib.suppress(context.error):
        if axis is None:
            context.gl.glGetInteger64v(name, value)
        else:
            context.gl.glGetInteger64i_v(name, axis, value)
        context.check()
    return int(value[0])


gles_device.__module__ = "timlpy"  # for pickles
