"""Exported C for any processor, with no vectors."""

from dataclasses import replace

from timlpy._compiler.conv.scalar import Scalar
from timlpy._compiler.conv.scalar_weights import Tiles
from timlpy._compiler.target import Costs, Target
from timlpy._targets.arena_ports import ArenaPorts
from timlpy._targets.costs.cycles import M0PLUS
from timlpy._targets.sources import MICROCONTROLLER

PORTABLE = Target(
    "portable",
    Scalar(Tiles(pairs=False, waits_for_flash=False)),
    ArenaPorts,
    Costs(200, 0.2, 1),
    ("targets/portable", "targets/scalar", *MICROCONTROLLER),
    cycles_of=M0PLUS.cycles_of,
)
RV32IMC = replace(PORTABLE, name="rv32imc")
ESP32 = replace(PORTABLE, name="esp32")
