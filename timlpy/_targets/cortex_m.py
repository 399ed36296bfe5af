"""Exported C for Arm's microcontrollers: with the DSP extension, and with Helium."""

from functools import partial

from timlpy._compiler.conv.direct import Direct
from timlpy._compiler.target import Costs, Target
from timlpy._targets.arena_ports import ArenaPorts
from timlpy._targets.sources import MICROCONTROLLER, block_in

CORTEX_M4 = Target(
    "cortex-m4",
    Direct(partial(block_in, "targets/dsp/dot.h"), most_pixels=2, widens=True),
    ArenaPorts,
    Costs(400, 0.4, 2),
    ("targets/dsp", "targets/scalar", *MICROCONTROLLER),
)
CORTEX_M55 = Target(
    "cortex-m55",
    Direct(partial(block_in, "targets/helium/int8.h"), most_pixels=8),
    ArenaPorts,
    Costs(1500, 0.5, 2),
    ("targets/helium", *MICROCONTROLLER),
)
