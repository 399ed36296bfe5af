"""The OpenCL driver of the GPU back end, through pyopencl."""

from timlpy._backends.gpu.opencl.devices import find_device, opencl_devices
from timlpy._backends.gpu.opencl.driver import OpenclDriver

__all__ = ["OpenclDriver", "find_device", "opencl_devices"]
