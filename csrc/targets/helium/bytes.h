/* Moves and fills bytes, in loops that predicate their own tails. */
#pragma once

#include "vec.h"

/* It goes upward, so `to` may lie below `from` and overlap it. */
ALWAYS_INLINE void move_bytes(int8_t *to, const int8_t *from, dim count)
{
    /* clang-format off */
    __asm__ volatile(
        "wlstp.8 lr, %[count], 2f\n"
        "1: vldrb.8 q0, [%[from]], #16\n"
        "vstrb.8 q0, [%[to]], #16\n"
        "letp lr, 1b\n"
        "2:\n"
        : [to] "+&r"(to), [from] "+&r"(from) : [count] "r"(count) : "lr", "q0", "memory");
    /* clang-format on */
}

ALWAYS_INLINE void fill_bytes(int8_t *to, int32_t value, dim count)
{
    /* clang-format off */
    __asm__ volatile(
        "vdup.8 q0, %[value]\n"
        "wlstp.8 lr, %[count], 2f\n"
        "1: vstrb.8 q0, [%[to]], #16\n"
        "letp lr, 1b\n"
        "2:\n"
        : [to] "+&r"(to) : [value] "r"(value), [count] "r"(count) : "lr", "q0", "memory");
    /* clang-format on */
}

/* Moves one or more runs of `count` bytes, each a step after the last. */
ALWAYS_INLINE void move_runs(int8_t *to, dim to_step, const int8_t *from, dim from_step, dim count, dim runs)
{
    const dim passed = (count + 15) & -16;
    /* clang-format off */
    __asm__ volatile(
        "1: dlstp.8 lr, %[count]\n"
        "2: vldrb.8 q0, [%[from]], #16\n"
        "vstrb.8 q0, [%[to]], #16\n"
        "letp lr, 2b\n"
        "add %[from], %[from_skip]\n"
        "add %[to], %[to_skip]\n"
        "subs %[runs], #1\n"
        "bne 1b\n"
        : [to] "+&r"(to), [from] "+&r"(from), [runs] "+&r"(runs)
        : [count] "r"(count), [to_skip] "r"(to_step - passed), [from_skip] "r"(from_step - passed)
        : "lr", "q0", "cc", "memory");
    /* clang-format on */
}
