"""The OpenGL ES driver of the GPU back end, through EGL and PyOpenGL."""

from timlpy._backends.gpu.gles.device import gles_device
from timlpy._backends.gpu.gles.driver import GlesDriver

__all__ = ["GlesDriver", "gles_device"]
