"""Stops the build of a file on a processor that lacks the instructions that its kernels were planned for."""

from __future__ import annotations

from timlpy._compiler.target import Processor, Target

# Desktops are in none of these lists, so that firmware can be tested there.
WITHOUT_THUMB2 = (
    Processor("defined(__ARM_ARCH_6M__)", "a Cortex-M0 or M0+", "cortex-m0plus"),
    Processor("defined(__ARM_ARCH_8M_BASE__)", "a Cortex-M23", "cortex-m23"),
)
_NO_DSP = "!defined(__ARM_FEATURE_DSP)"
WITHOUT_DSP = (
    *WITHOUT_THUMB2,
    Processor(
        f"(defined(__ARM_ARCH_7M__) || defined(__ARM_ARCH_8M_MAIN__)) && {_NO_DSP}",
        "a Cortex-M without the DSP extension",
        "cortex-m3",
    ),
    Processor("defined(__arm__) && !defined(__ARM_FEATURE_SIMD32)", "an Arm core without SIMD", "portable"),
    Processor("defined(__riscv_xlen) && __riscv_xlen == 32", "RISC-V", "rv32imc"),
    Processor("defined(__XTENSA__)", "Xtensa", "esp32"),
)
WITHOUT_HELIUM = (
    *WITHOUT_DSP,
    Processor("defined(__arm__) && !defined(__ARM_FEATURE_MVE)", "an Arm core without Helium", "cortex-m4"),
)


def refusal_lines(target: Target) -> str:
    """The C that refuses the processors that do not suit it."""
    if not target.unsuited:
        return ""
    cases = (
        f'{each.condition}\n#error "this file is for {target.name}, but the build is for {each.name}: '
        f'save it with the target {each.target}"\n'
        for each in target.unsuited
    )
    return f"\n#if {'#elif '.join(cases)}#endif\n"
