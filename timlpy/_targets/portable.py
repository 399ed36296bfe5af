"""Exported C for any processor, with no vectors."""

from timlpy._compiler.conv.direct import Blocks, Direct
from timlpy._compiler.target import Costs, Target
from timlpy._targets.arena_ports import ArenaPorts

PORTABLE = Target("portable", Direct(Blocks(4, 1, 2)), ArenaPorts, Costs(200, 0.2, 1))
