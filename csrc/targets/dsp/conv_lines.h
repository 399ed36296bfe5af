/* Stages runs of terms for the DSP instructions' tile. A step has a word for each pixel, with two terms as its halves.
 *
 * Each whole four of int8 terms come in the order 0, 2, 1, 3, as widening a word leaves them. In an odd run's last
 * step, the second term's weight is 0. */
#pragma once

#include "bytes.h"
#include "conv_job.h"

enum { RUN_TERMS = 2 };

ALWAYS_INLINE uint32_t two_terms(bool int16, const int8_t *x, dim low, dim high)
{
    return low_halves((uint32_t)integer_at(int16, x, low), (uint32_t)integer_at(int16, x, high));
}

/* Returns the end of what it wrote. */
ALWAYS_INLINE uint32_t *stage_run(bool int16, uint32_t *to, const int8_t *first, const int8_t *second, dim count)
{
    for (; count >= 4; count -= 4, first += 4 << int16, second += 4 << int16)
        UNROLL for (int step = 0; step < 2; step++) {
            const dim low = int16 ? 2 * step : step, high = int16 ? low + 1 : low + 2;
            *to++ = two_terms(int16, first, low, high);
            *to++ = two_terms(int16, second, low, high);
        }
    for (dim at = 0; at < count; at += 2) {
        *to++ = two_terms(int16, first, at, min(at + 1, count - 1));
        *to++ = two_terms(int16, second, at, min(at + 1, count - 1));
    }
    return to;
}

#if HAS_ASSEMBLY
/* clang-format off */

/* r0 walks the lines, and r1 and r2 the two pixels' terms. lr is the job. */
#define STAGE_PAIRS(name, EIGHT_TERMS, FOUR_TERMS, TWO_TERMS, ONE_TERM) \
    ASSEMBLY void name(MAYBE_UNUSED const pairs_job *job) \
    { \
        __asm__ volatile( \
            "push {r4-r11, lr}\n mov lr, r0\n ldm lr, {r0-r2, r9, r10, r12}\n ldr r8, [lr, #24]\n" \
            "1: lsrs r3, r12, #3\n beq 3f\n" \
            "2:\n" EIGHT_TERMS "subs r3, #1\n bne 2b\n" \
            "3: lsls r3, r12, #30\n bcc 4f\n" FOUR_TERMS \
            "4: beq 6f\n bpl 5f\n" TWO_TERMS "lsls r3, #1\n beq 6f\n" \
            "5:\n" ONE_TERM "str r5, [r0, #4]\n str r4, [r0], #8\n" \
            "6: ldr r3, [lr, #32]\n add r1, r3\n add r2, r3\n subs r8, #1\n bne 1b\n" \
            "ldr r3, [lr, #36]\n ldr r4, [lr, #28]\n ldr r8, [lr, #24]\n add r1, r3\n add r2, r3\n" \
            "add r5, r10, r4\n str r5, [r0, #4]\n str r10, [r0], #8\n add r10, r5, r4\n subs r9, #1\n bne 1b\n" \
            "pop {r4-r11, pc}\n"); \
    }

#define LOAD_TWO_WORDS "ldr r6, [r1, #4]\n ldr r7, [r2, #4]\n ldr r4, [r1], #8\n ldr r5, [r2], #8\n"
#define LOAD_ONE_WORD "ldr r4, [r1], #4\n ldr r5, [r2], #4\n"
#define WIDEN(a, b) \
    "sxtb16 r11, " a "\n str r11, [r0], #4\n sxtb16 r11, " b "\n str r11, [r0], #4\n" \
    "sxtb16 r11, " a ", ror #8\n str r11, [r0], #4\n sxtb16 r11, " b ", ror #8\n str r11, [r0], #4\n"
#define TWO_BYTES(x) "ldrsb r5, [" x ", #1]\n ldrsb r4, [" x "], #2\n pkhbt r4, r4, r5, lsl #16\n str r4, [r0], #4\n"
#define FOUR_HALVES LOAD_TWO_WORDS "stm r0!, {r4-r7}\n"

STAGE_PAIRS(stage_int8_pairs, LOAD_TWO_WORDS WIDEN("r4", "r5") WIDEN("r6", "r7"), LOAD_ONE_WORD WIDEN("r4", "r5"),
            TWO_BYTES("r1") TWO_BYTES("r2"), "ldrsb r4, [r1], #1\n ldrsb r5, [r2], #1\n")
STAGE_PAIRS(stage_int16_pairs, FOUR_HALVES FOUR_HALVES, FOUR_HALVES,
            LOAD_ONE_WORD "stm r0!, {r4, r5}\n", "ldrh r4, [r1], #2\n ldrh r5, [r2], #2\n")

/* clang-format on */
ALWAYS_INLINE bool stage_pairs_in_assembly(bool int16, const pairs_job *job)
{
    const dim steps = job->run_extra | job->pair_extra | job->terms << int16;
    if (!takes_words((uintptr_t)job->first | (uintptr_t)job->second | (uintptr_t)steps)) return false;
    int16 ? stage_int16_pairs(job) : stage_int8_pairs(job);
    return true;
}
#else
INLINE bool stage_pairs_in_assembly(bool int16, const pairs_job *job) { return (void)int16, (void)job, false; }
#endif
