"""A second executor: the compiler's ops, adapted (lowering), laid out (plan) and launched (engine)."""

from timlpy._backends.gpu.devices import find_device, opencl_devices
from timlpy._backends.gpu.engine import Engine
from timlpy._backends.gpu.plan import make_plan

__all__ = ["Engine", "find_device", "make_plan", "opencl_devices"]
