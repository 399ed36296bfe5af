"""Exported C for Arm's microcontrollers: plain, with the DSP extension, and with Helium."""

from dataclasses import replace

from timlpy._compiler.conv.helium import Helium
from timlpy._compiler.conv.scalar import Scalar
from timlpy._compiler.conv.scalar_weights import Tiles
from timlpy._compiler.target import Costs, Target
from timlpy._targets.arena_ports import ArenaPorts
from timlpy._targets.costs.cycles import M4
from timlpy._targets.mismatches import WITHOUT_DSP, WITHOUT_HELIUM, WITHOUT_THUMB2
from timlpy._targets.portable import PORTABLE
from timlpy._targets.sources import MICROCONTROLLER

CORTEX_M0PLUS = replace(PORTABLE, name="cortex-m0plus")
CORTEX_M3 = replace(PORTABLE, name="cortex-m3", unsuited=WITHOUT_THUMB2)
CORTEX_M4 = Target(
    "cortex-m4",
    Scalar(Tiles(pairs=True, waits_for_flash=True)),
    ArenaPorts,
    Costs(400, 0.4, 2),
    ("targets/dsp", "targets/scalar", *MICROCONTROLLER),
    unsuited=WITHOUT_DSP,
    cycles_of=M4.cycles_of,
)
CORTEX_M55 = Target(
    "cortex-m55",
    Helium(),
    ArenaPorts,
    Costs(1500, 0.5, 2),
    ("targets/helium", *MICROCONTROLLER),
    unsuited=WITHOUT_HELIUM,
)

CORTEX_M = (
    replace(CORTEX_M0PLUS, name="cortex-m0"),
    CORTEX_M0PLUS,
    CORTEX_M3,
    CORTEX_M4,
    replace(CORTEX_M4, name="cortex-m7"),
    replace(CORTEX_M0PLUS, name="cortex-m23"),
    replace(CORTEX_M4, name="cortex-m33"),
    CORTEX_M55,
    replace(CORTEX_M55, name="cortex-m85"),
)
