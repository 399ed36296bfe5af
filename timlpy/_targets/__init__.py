"""The processors to plan for. Each is one `Target` record; csrc/targets/ has its C."""

from timlpy._targets.cortex_m import CORTEX_M4, CORTEX_M55
from timlpy._targets.desktop import AVX2, NEON
from timlpy._targets.portable import PORTABLE

TARGETS = {target.name: target for target in (PORTABLE, CORTEX_M4, CORTEX_M55, NEON, AVX2)}  # of exported C
