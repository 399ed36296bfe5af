"""Exported C for any processor, with no vectors."""

from timlpy._compiler.conv.direct import Blocks, Direct
from timlpy._compiler.target import Costs, Target
from timlpy._targets.arena_ports import ArenaPorts

_HEADERS = ("plain.h", "scalar.h", "compiler.h", "products.h", "windows.h")
_KERNELS = ("conv.c", "integer_conv.c", "integer_depthwise.c", "slide.c")
_FILES = tuple(f"device/{name}" for name in (*_HEADERS, *_KERNELS))

PORTABLE = Target("portable", Direct(Blocks(4, 1, 2)), ArenaPorts, Costs(200, 0.2, 1), _FILES)
