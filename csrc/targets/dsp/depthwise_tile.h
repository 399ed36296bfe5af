/* The DSP instructions' depthwise tile: four channels of one pixel, two taps to each product. */
#pragma once

#include "bytes.h"
#include "depthwise_job.h"

enum { STAGED_OFFSET = 0 };

ALWAYS_INLINE void sum_window(bool int16, const plane_job *job, const int8_t *x, uint32_t *sums)
{
    uint32_t totals[BLOCK_OUTPUTS] = {0};
    const int8_t *w = job->weights;
    for (const dim *tap = job->taps, *end = tap + job->tap_count; tap < end; tap += 2, w += 8) {
        const int8_t *a = x + tap[0], *b = x + tap[1];
        UNROLL for (int pair = 0; pair < 2; pair++) {
            const uint32_t first = aligned_word(a + (int16 ? 4 * pair : 0)),
                           second = aligned_word(b + (int16 ? 4 * pair : 0));
            const uint32_t by = aligned_word(w + 4 * pair),
                           bytes = pair ? high_halves(first, second) : low_halves(first, second);
            const uint32_t even = int16 ? low_halves(first, second) : sxtb16(bytes);
            const uint32_t odd = int16 ? high_halves(first, second) : sxtb16_ror8(bytes);
            totals[2 * pair] = smlad(totals[2 * pair], even, sxtb16(by));
            totals[2 * pair + 1] = smlad(totals[2 * pair + 1], odd, sxtb16_ror8(by));
        }
    }
    UNROLL for (int c = 0; c < BLOCK_OUTPUTS; c++) sums[c] = totals[c];
}

INLINE bool has_a_plane_tile(bool int16, const timl_window *w)
{
    return HAS_ASSEMBLY && !int16 && w->rows == 3 && w->cols == 3 && w->row_dilation * w->col_dilation == 1;
}

#if HAS_ASSEMBLY
/* clang-format off */

/* Two taps' pixels are in r2 and r3, and their widened weights at `at` on the stack. `next` comes early enough
 * that no load waits for it. */
#define TWO_TAPS(at, next) \
    "ldr r4, [sp, #" at "]\n ldr r5, [sp, #" at " + 4]\n ldr r6, [sp, #" at " + 8]\n ldr r7, [sp, #" at " + 12]\n" \
    "pkhbt r12, r2, r3, lsl #16\n pkhtb r3, r3, r2, asr #16\n" next \
    "sxtb16 r2, r12\n smlad r8, r2, r4, r8\n sxtb16 r2, r12, ror #8\n smlad r9, r2, r5, r9\n" \
    "sxtb16 r2, r3\n smlad r10, r2, r6, r10\n sxtb16 r2, r3, ror #8\n smlad r11, r2, r7, r11\n"

/* r2 has the shifts, the next one in its low byte, and r3 the rounding. */
#define STORE_CHANNEL(sum, multiplier, c) \
    "smmlar " sum ", " sum ", " multiplier ", " sum "\n add " sum ", " sum ", " sum ", asr #31\n" \
    "asr " sum ", " sum ", r2\n add " sum ", r3\n ssat " sum ", #8, " sum ", asr #1\n strb " sum ", [lr, #" c "]\n"

/* r0 walks the plane, whose pitch is r1, and lr the output. The sums are r8 to r11.
 * The stack has the widened weights at 0, the biases at 80, the multipliers at 96, and from 112 on: the shifts to the
 * right less 1, the row's end, and the job from its `x_step` on. */
ASSEMBLY void three_by_three(MAYBE_UNUSED const plane_job *job)
{
    __asm__ volatile(
        "push {r4-r11, lr}\n"
        "add r1, r0, #28\n ldm r1, {r1-r7}\n push {r1-r7}\n"
        "ldm r0, {r6-r12}\n mov lr, r11\n"
        "ldr r9, [r9]\n mvn r9, r9\n push {r9, r10}\n"
        "ldm r8, {r0-r3}\n lsls r0, #1\n lsls r1, #1\n lsls r2, #1\n lsls r3, #1\n push {r0-r3}\n"
        "ldm r7, {r0-r3}\n push {r0-r3}\n"
        ".irp at, 32, 24, 16, 8, 0\n"
        "ldr r1, [r6, #\\at]\n ldr r3, [r6, #\\at + 4]\n"
        "sxtb16 r0, r1\n sxtb16 r1, r1, ror #8\n sxtb16 r2, r3\n sxtb16 r3, r3, ror #8\n push {r0-r3}\n"
        ".endr\n"
        "mov r0, r10\n mov r1, r12\n"
        "ldr r2, [sp, #120]\n sub r2, r2, r1, lsl #1\n str r2, [sp, #120]\n"
        "1: ldr r2, [sp, #140]\n add r2, r0\n str r2, [sp, #116]\n"
        "2: ldr r2, [r0]\n ldr r3, [r0, #4]\n ldr r8, [sp, #80]\n ldr r9, [sp, #84]\n ldr r10, [sp, #88]\n ldr r11, [sp, #92]\n"
        TWO_TAPS("0", "")
        "ldr r2, [r0, #8]\n ldr r3, [r0, r1]\n" TWO_TAPS("16", "add r0, r1\n")
        "ldr r2, [r0, #4]\n ldr r3, [r0, #8]\n" TWO_TAPS("32", "add r0, r1\n")
        "ldr r2, [r0]\n ldr r3, [r0, #4]\n" TWO_TAPS("48", "")
        "ldr r2, [r0, #8]\n ldr r4, [sp, #64]\n ldr r5, [sp, #68]\n ldr r6, [sp, #72]\n ldr r7, [sp, #76]\n ldr r12, [sp, #120]\n"
        "sxtb16 r3, r2\n smlabb r8, r3, r4, r8\n smlatb r10, r3, r6, r10\n"
        "sxtb16 r3, r2, ror #8\n smlabb r9, r3, r5, r9\n smlatb r11, r3, r7, r11\n"
        "add r0, r12\n"
        "ldr r4, [sp, #96]\n ldr r5, [sp, #100]\n ldr r6, [sp, #104]\n ldr r7, [sp, #108]\n"
        "ldr r2, [sp, #112]\n ldr r3, [sp, #136]\n ldr r12, [sp, #116]\n"
        STORE_CHANNEL("r8", "r4", "0") "lsrs r2, #8\n" STORE_CHANNEL("r9", "r5", "1") "lsrs r2, #8\n"
        STORE_CHANNEL("r10", "r6", "2") "lsrs r2, #8\n" STORE_CHANNEL("r11", "r7", "3")
        "ldr r2, [sp, #124]\n add lr, r2\n cmp r0, r12\n bne 2b\n"
        "ldr r2, [sp, #128]\n ldr r3, [sp, #132]\n ldr r4, [sp, #144]\n"
        "add r0, r2\n add lr, r3\n subs r4, #1\n str r4, [sp, #144]\n bne 1b\n"
        "add sp, #148\n pop {r4-r11, pc}\n");
}

/* clang-format on */
ALWAYS_INLINE void convolve_plane(const plane_job *job, void *room) { (void)room, three_by_three(job); }
#else
INLINE void convolve_plane(const plane_job *job, void *room) { (void)room, (void)job; }
#endif
