"""The processors that run the library's own kernels: in Python, or as exported C."""

from dataclasses import replace

from timlpy._compiler.conv.tiled import Tiled
from timlpy._compiler.target import Costs, Target
from timlpy._runtime import ISAS, SANITIZED
from timlpy._support.blocks import ALIGNMENT
from timlpy._targets.arena_ports import ArenaPorts
from timlpy._targets.array_ports import ArrayPorts

DESKTOPS = {  # by instruction set
    name: Target(
        name,
        Tiled(),
        ArrayPorts,
        Costs(100_000, 20, 4),
        isa=isa,
        alignment=ALIGNMENT,
        guard=ALIGNMENT if SANITIZED else 0,
        layout_retries=0,
        folds_constants=False,  # a user may change any weight between calls
        keeps_integer_state=False,
        predicts_in_stretches=True,
        fuses_passes=True,
        keeps_filters=True,
        options=("memory_budget", "compact", "dtype"),
    )
    for name, isa in ISAS.items()
}


def _exported(name: str) -> Target:
    folders = f"targets/{name}", "simd", "targets/exported"
    return Target(name, Tiled(), ArenaPorts, Costs(40_000, 20, 2), folders, ISAS[name], ALIGNMENT)


NEON = _exported("neon")
AVX2 = replace(_exported("avx2"), closing="\n#if defined(__clang__)\n#pragma clang attribute pop\n#endif\n")
