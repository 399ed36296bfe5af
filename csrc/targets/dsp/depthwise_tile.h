/* The DSP instructions' depthwise tiles, which take two taps in each product. */
#pragma once

#include "bytes.h"
#include "depthwise_job.h"

enum { STAGED_OFFSET = 0, HAS_PLANES_OF_TWO = 1 };

/* Four channels of one pixel. */
ALWAYS_INLINE void sum_window(bool int16, const plane_job *job, const int8_t *x, uint32_t *sums)
{
    uint32_t totals[BLOCK_OUTPUTS] = {0};
    const int8_t *w = job->weights;
    for (const dim *tap = job->taps, *end = tap + job->tap_count; tap < end; tap += 2, w += 8) {
        const int8_t *a = x + tap[0], *b = x + tap[1];
        UNROLL for (int pair = 0; pair < 2; pair++) {
            const uint32_t first = word_from(a + (int16 ? 4 * pair : 0)),
                           second = word_from(b + (int16 ? 4 * pair : 0));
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

/* Planes of two channels are for the 3x3 windows of a regular layer's bytes, at a stride of 1 or 2. */
INLINE bool has_a_plane_tile(const timl_scalar_depthwise_op *op, dim count) { return (void)count, op->block == 2; }

#if HAS_ASSEMBLY
/* clang-format off */

/* A staged word has two pixels of both channels. The sums are r8 and r9 for one pixel, and r10 and r11 for the next.
 * For each row of the window, the stack has the channels' first two weights, and then their last two. */
#define LOAD_ROW(row) \
    "ldr r2, [r0]\n ldr r3, [r0, #4]\n" \
    "ldr r4, [sp, #16 * " row "]\n ldr r5, [sp, #16 * " row " + 4]\n ldr r6, [sp, #16 * " row " + 8]\n ldr r7, [sp, #16 * " row " + 12]\n"

/* The first pixel's sums start from these two. */
#define ROW_AT_STRIDE_1(first, second) \
    "sxtb16 r12, r2\n smlad r8, r12, r4, " first "\n smlatb r10, r12, r4, r10\n" \
    "sxtb16 r12, r2, ror #8\n smlad r9, r12, r5, " second "\n smlatb r11, r12, r5, r11\n" \
    "sxtb16 r12, r3\n smlabt r8, r12, r6, r8\n smlad r10, r12, r6, r10\n"
#define END_AT_STRIDE_1(next) next "sxtb16 r12, r3, ror #8\n smlabt r9, r12, r7, r9\n smlad r11, r12, r7, r11\n"

#define ROW_AT_STRIDE_2(first, second) \
    "sxtb16 r12, r2\n smlad r8, r12, r4, " first "\n sxtb16 r12, r2, ror #8\n smlad r9, r12, r5, " second "\n" \
    "sxtb16 r12, r3\n smlabt r8, r12, r6, r8\n smlad r10, r12, r4, r10\n" \
    "sxtb16 r12, r3, ror #8\n smlabt r9, r12, r7, r9\n smlad r11, r12, r5, r11\n" \
    "ldrsb r2, [r0, #8]\n ldrsb r3, [r0, #9]\n"
#define END_AT_STRIDE_2(next) next "smlabt r10, r2, r6, r10\n smlabt r11, r3, r7, r11\n"

#define OUTPUT_OF(sum, multiplier, shift) \
    "smmlar " sum ", " sum ", " multiplier ", " sum "\n add " sum ", " sum ", " sum ", asr #31\n" \
    "asr " sum ", " sum ", " shift "\n add " sum ", r3\n ssat " sum ", #8, " sum ", asr #1\n"

/* A row of odd length ends between a pair's outputs. */
#define CONVOLVE_ROWS(ROW, END) \
    "1: ldr r2, [sp, #96]\n add r2, r0\n str r2, [sp, #72]\n" \
    "2: ldr r10, [sp, #48]\n ldr r11, [sp, #52]\n" \
    LOAD_ROW("0") ROW("r10", "r11") END("add r0, r1\n") \
    LOAD_ROW("1") ROW("r8", "r9") END("add r0, r1\n") \
    LOAD_ROW("2") ROW("r8", "r9") END("") \
    "ldr r4, [sp, #56]\n ldr r5, [sp, #60]\n ldr r6, [sp, #64]\n ldr r7, [sp, #68]\n" \
    "ldr r3, [sp, #92]\n ldr r2, [sp, #76]\n ldr r12, [sp, #80]\n add r0, r2\n" \
    OUTPUT_OF("r8", "r4", "r6") OUTPUT_OF("r9", "r5", "r7") OUTPUT_OF("r10", "r4", "r6") OUTPUT_OF("r11", "r5", "r7") \
    "ldr r2, [sp, #72]\n strb r8, [lr]\n strb r9, [lr, #1]\n add lr, r12\n cmp r0, r2\n bhi 3f\n" \
    "strb r10, [lr]\n strb r11, [lr, #1]\n add lr, r12\n bne 2b\n" \
    "3: ldr r0, [sp, #84]\n ldr r3, [sp, #88]\n ldr r4, [sp, #100]\n" \
    "add r0, r2\n add lr, r3\n subs r4, #1\n str r4, [sp, #100]\n bne 1b\n" \
    "add sp, #104\n pop {r4-r11, pc}\n"

/* Two pixels of two channels. r0 walks the plane, whose pitch is r1, and lr the output.
 * The stack has the weights at 0, the biases at 48, the multipliers at 56, the shifts to the right less 1 at 64, the
 * row's end at 72, and from 76 on the job from its `x_step` on, which here leads from a pair's last row to the next. */
ASSEMBLY void three_by_three(MAYBE_UNUSED const plane_job *job)
{
    __asm__ volatile(
        "push {r4-r11, lr}\n"
        "add r1, r0, #28\n ldm r1, {r1-r7}\n ldr r12, [r0, #24]\n mov r8, r1\n sub r1, r12\n lsls r1, #1\n push {r0-r7}\n"
        "ldm r0, {r4-r7, r9, lr}\n"
        "ldrsb r10, [r7]\n ldrsb r11, [r7, #1]\n ldr r0, [r5]\n ldr r1, [r5, #4]\n ldr r2, [r6]\n ldr r3, [r6, #4]\n"
        "mvn r10, r10\n mvn r11, r11\n lsls r2, #1\n lsls r3, #1\n push {r0-r3, r10, r11}\n"
        ".irp at, 12, 6, 0\n"
        "ldr r1, [r4, #\\at]\n ldr r3, [r4, #\\at + 2]\n"
        "sxtb16 r0, r1\n sxtb16 r1, r1, ror #8\n sxtb16 r2, r3\n sxtb16 r3, r3, ror #8\n push {r0-r3}\n"
        ".endr\n"
        "mov r0, r9\n mov r1, r12\n cmp r8, #2\n bne 4f\n"
        CONVOLVE_ROWS(ROW_AT_STRIDE_1, END_AT_STRIDE_1)
        "4:\n"
        CONVOLVE_ROWS(ROW_AT_STRIDE_2, END_AT_STRIDE_2));
}

/* clang-format on */
#endif

NOINLINE void convolve_channels(const plane_job *job, dim count)
{
    keep_this_call();
    three_by_three_plainly(2, false, job, count);
}

ALWAYS_INLINE void convolve_plane(const plane_job *job, dim count, void *room)
{
    (void)room;
#if HAS_ASSEMBLY
    if (count == 2) {
        three_by_three(job);
        return;
    }
#endif
    convolve_channels(job, count);
}
