"""The processors to plan for. Each is one `Target` record; csrc/targets/ has its C."""

from timlpy._targets.cortex_m import CORTEX_M
from timlpy._targets.desktop import AVX2, NEON
from timlpy._targets.portable import ESP32, PORTABLE, RV32IMC

# Those of exported C.
TARGETS = {target.name: target for target in (PORTABLE, *CORTEX_M, RV32IMC, ESP32, NEON, AVX2)}
