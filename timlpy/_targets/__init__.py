"""The processors that C is exported for. Each is only data: see csrc/device/ for the files that they name."""

from __future__ import annotations

from timlpy._compiler.target import Blocks, Costs, Target
from timlpy._runtime import ISAS

_HEADERS = ("plain.h", "scalar.h", "compiler.h", "products.h", "windows.h")
_KERNELS = ("conv.c", "integer_conv.c", "integer_depthwise.c", "slide.c")
_SCALAR = tuple(f"device/{name}" for name in (*_HEADERS, *_KERNELS))


def _with_library_kernels(name: str) -> Target:
    files = f"device/{name}.h", f"simd/{name}.h", f"simd/integer/{name}.h"
    return Target(name, 64, files, Costs(40_000, 20, 2), isa=ISAS[name])


TARGETS = {
    target.name: target
    for target in (
        Target("portable", 8, _SCALAR, Costs(200, 0.2, 1), blocks=Blocks(4, 1, 2)),
        Target("cortex-m4", 8, ("device/dsp.h", *_SCALAR), Costs(400, 0.4, 2), blocks=Blocks(4, 4, 2, True)),
        Target(
            "cortex-m55",
            8,
            ("device/helium.h", *_SCALAR),
            Costs(1500, 0.5, 2),
            blocks=Blocks(4, 16, 8),
        ),
        _with_library_kernels("neon"),
        _with_library_kernels("avx2"),
    )
}
