"""The page needs a device."""

from unittest import SkipTest

import timlpy

if not timlpy.opencl_devices():
    raise SkipTest("no OpenCL driver is installed")
