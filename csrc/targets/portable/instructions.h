/* The fixed-point products of any processor. */
#pragma once

#include "kernels/integer/integer.h"
#include "whole_function.h"

/* (x * multiplier + 2^30) >> 31, for |x| < 2^30 and a multiplier of at least 2^30. */
ALWAYS_INLINE int32_t times_fraction(int32_t x, int32_t multiplier)
{
#if defined(__thumb__) && !defined(__thumb2__) /* where a long product is a call */
    return ivec_high_product(x, multiplier);
#else
    const int64_t product = (int64_t)(2 * x) * multiplier;
    return (int32_t)(product >> 32) + (int32_t)((uint32_t)product >> 31);
#endif
}

/* (x * multiplier) >> 32, for a multiplier whose low half is 0. */
ALWAYS_INLINE int32_t times_short_fraction(int32_t x, int32_t multiplier)
{
    return (x >> 16) * (multiplier >> 16) + ((x & 0xffff) * (multiplier >> 16) >> 16);
}

ALWAYS_INLINE int32_t half_as_int8(int32_t x) { return ivec_clamp(x >> 1, INT8_MIN, INT8_MAX); }
ALWAYS_INLINE int32_t half_as_int16(int32_t x) { return ivec_clamp(x >> 1, INT16_MIN, INT16_MAX); }

/* Compilers do badly with the eight full registers of a Cortex-M0, M0+ or M23, so there each tile is a whole function
 * in assembly. */
#if defined(__ARM_ARCH_ISA_THUMB) && __ARM_ARCH_ISA_THUMB == 1 && defined(__thumb__) && defined(__GNUC__) &&           \
    __ARM_ARCH >= 6 && defined(__ARMEL__) && !defined(__ARM_RWPI)
#define HAS_ASSEMBLY 1
#else
#define HAS_ASSEMBLY 0
#endif

/* clang-format off */
#define SAVE_REGISTERS \
    ".syntax unified\n" \
    "push {r4-r7, lr}\n" \
    "mov r4, r8\n mov r5, r9\n mov r6, r10\n mov r7, r11\n" \
    "push {r4-r7}\n"

#define RESTORE_AND_RETURN \
    "pop {r4-r7}\n" \
    "mov r8, r4\n mov r9, r5\n mov r10, r6\n mov r11, r7\n" \
    "pop {r4-r7, pc}\n"

/* r4 = times_fraction(x, r3 * 65536 + r2), less 1 if that is negative, for |x| < 2^30. It spoils x and r5.
 * There are only products of 32 bits. The carry of the last shift rounds. */
#define TIMES_FRACTION(x) \
    "sxth r4, " x "\n subs " x ", r4\n asrs " x ", #16\n" \
    "movs r5, r4\n muls r5, r2\n asrs r5, #16\n" \
    "muls r4, r3\n adds r4, r5\n" \
    "movs r5, " x "\n muls r5, r2\n adds r4, r5\n" \
    "muls " x ", r3\n asrs r4, #15\n adcs r4, " x "\n adds r4, " x "\n" \
    "asrs r5, r4, #31\n adds r4, r5\n"

/* The low byte of r4 becomes its rounded shift plus the zero point, saturated. `zero` is 128 more than that. */
#define SHIFT_AND_SATURATE(shift, zero) \
    "asrs r4, " shift "\n adcs r4, " zero "\n" \
    "cmp r4, #255\n bls 9f\n mvns r4, r4\n asrs r4, #31\n" \
    "9: subs r4, #128\n"
/* clang-format on */
