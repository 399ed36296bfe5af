"""The page needs a device for each driver."""

from unittest import SkipTest

import timlpy

if not timlpy.opencl_devices():
    raise SkipTest("no OpenCL driver is installed")
try:
    timlpy.gles_device()
except RuntimeError as error:
    raise SkipTest(str(error)) from None
