"""Exported C for any processor, with no vectors."""

from dataclasses import replace
from functools import partial

from timlpy._compiler.conv.direct import Direct
from timlpy._compiler.target import Costs, Target
from timlpy._targets.arena_ports import ArenaPorts
from timlpy._targets.sources import MICROCONTROLLER, block_in

PORTABLE = Target(
    "portable",
    Direct(partial(block_in, "targets/portable/dot.h"), most_pixels=2),
    ArenaPorts,
    Costs(200, 0.2, 1),
    ("targets/portable", "targets/scalar", *MICROCONTROLLER),
)
RV32IMC = replace(PORTABLE, name="rv32imc")
ESP32 = replace(PORTABLE, name="esp32")
