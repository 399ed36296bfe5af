"""Exported C for Arm's microcontrollers: with the DSP extension, and with Helium."""

from timlpy._compiler.conv.direct import Blocks, Direct
from timlpy._compiler.target import Costs, Target
from timlpy._targets.arena_ports import ArenaPorts

CORTEX_M4 = Target("cortex-m4", Direct(Blocks(4, 4, 2, True)), ArenaPorts, Costs(400, 0.4, 2))
CORTEX_M55 = Target("cortex-m55", Direct(Blocks(4, 16, 8)), ArenaPorts, Costs(1500, 0.5, 2))
