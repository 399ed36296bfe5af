"""A second executor: the compiler's ops, adapted (lowering), laid out (plan) and launched (engine)."""

from .devices import find_device, opencl_devices
from .engine import Engine
from .plan import make_plan

__all__ = ["Engine", "find_device", "make_plan", "opencl_devices"]
