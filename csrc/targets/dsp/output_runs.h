/* From a run of sums to outputs, four at a time. */
#pragma once

#include "outputs.h"

#if HAS_ASSEMBLY
typedef struct {
    const uint32_t *sums;
    const int32_t *biases, *multipliers;
    const int8_t *shifts;
    int8_t *y;
    int32_t rounding;
    dim factor_step, fours;
} outputs_job;

/* clang-format off */

/* The job is in r0 to r5 and on the stack. The sums are r6 to r9, and lr has the shifts to the right less `less`. */
#define STORE_FOURS(name, SCALE, less, bits, STORE) \
    ASSEMBLY void name(MAYBE_UNUSED const outputs_job *job) \
    { \
        __asm__ volatile( \
            "push {r4-r11, lr}\n ldm r0, {r0-r7}\n push {r6, r7}\n" \
            "1: ldm r0!, {r6-r9}\n ldm r1!, {r10-r12, lr}\n add r6, r10\n add r7, r11\n add r8, r12\n add r9, lr\n" \
            "ldm r2, {r10-r12, lr}\n" SCALE("r6", "r10") SCALE("r7", "r11") SCALE("r8", "r12") SCALE("r9", "lr") \
            "ldr lr, [r3]\n ldr r10, [sp]\n ldr r11, [sp, #4]\n add r3, r10\n add r2, r2, r10, lsl #2\n mvn lr, lr\n" less \
            ".irp sum, r6, r7, r8, r9\n asr \\sum, \\sum, lr\n lsr lr, lr, #8\n add \\sum, r5\n" \
            "ssat \\sum, #" bits ", \\sum, asr #1\n" STORE " \\sum, [r4], #" bits " / 8\n .endr\n" \
            "subs r11, #1\n str r11, [sp, #4]\n bne 1b\n" \
            "add sp, #8\n pop {r4-r11, pc}\n"); \
    }

#define BY_A_FRACTION(sum, by) "add " by ", " by "\n smmlar " sum ", " sum ", " by ", " sum "\n add " sum ", " sum ", " sum ", asr #31\n"
#define BY_A_SHORT_FRACTION(sum, by) "smmul " sum ", " sum ", " by "\n"

STORE_FOURS(store_int8_fours, BY_A_FRACTION, "", "8", "strb")
STORE_FOURS(store_int16_fours, BY_A_FRACTION, "", "16", "strh")
STORE_FOURS(store_long_fours, BY_A_SHORT_FRACTION, "sub lr, lr, #0x01010101\n", "16", "strh")
/* clang-format on */
#endif

/* As `store_outputs`, from an `index` that is a multiple of four. */
ALWAYS_INLINE void store_run(const requantization *r, dim index, dim count, const uint32_t *sums, int8_t *y)
{
    dim done = 0;
#if HAS_ASSEMBLY
    if (is_regular(r) && count >= 4 && !(r->int16_outputs && relu_of(r))) {
        const dim factor = index * r->step;
        const outputs_job job = {
            sums,        r->biases + index, r->multipliers + factor, r->shifts + factor, y, 2 * r->zero + 1,
            4 * r->step, count >> 2};
        if (!r->int16_outputs)
            store_int8_fours(&job);
        else
            (TIML_HAS_INT16 && r->long_sums ? store_long_fours : store_int16_fours)(&job);
        done = count & -4;
    }
#endif
    if (done < count) store_outputs(r, index + done, count - done, sums + done, y + (done << r->int16_outputs));
}
