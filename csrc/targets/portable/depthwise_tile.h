/* Any processor's depthwise tile: four channels of one pixel. Int8 values are staged as unsigned bytes, 128 more, which
 * the biases make up for. */
#pragma once

#include "bytes.h"
#include "depthwise_job.h"

enum { STAGED_OFFSET = 128 };

ALWAYS_INLINE void sum_window(bool int16, const plane_job *job, const int8_t *x, uint32_t *sums)
{
    uint32_t totals[BLOCK_OUTPUTS] = {0};
    const int8_t *w = job->weights;
    for (const dim *tap = job->taps, *end = tap + job->tap_count; tap < end; tap += 2, w += 8)
        UNROLL for (int i = 0; i < 2; i++) {
            const int8_t *pixel = x + tap[i];
            UNROLL for (int c = 0; c < BLOCK_OUTPUTS; c++)
                totals[c] +=
                    (uint32_t)((int16 ? integer_at(true, pixel, c) : (uint8_t)pixel[c]) * depthwise_weight(w, i, c));
        }
    UNROLL for (int c = 0; c < BLOCK_OUTPUTS; c++) sums[c] = totals[c];
}

#if HAS_ASSEMBLY
INLINE bool has_a_plane_tile(bool int16, const timl_window *w) { return (void)w, !int16; }

/* clang-format off */

#define TAP_OF_CHANNEL(c, weight, sum) "ldrb r7, [r2, #" c "]\n muls r7, " weight "\n add " sum ", r7\n"
#define STORE_CHANNEL(c, sum) \
    "ldm r1!, {r2, r3, r6}\n mov r7, " sum "\n" TIMES_FRACTION("r7") "ldr r7, [sp, #20]\n" SHIFT_AND_SATURATE("r6", "r7") \
    "mov r5, lr\n strb r4, [r5, #" c "]\n"

/* r0 walks the plane, r1 the `prepared` words, whose taps end at r12, and lr the output. The sums are r8 to r11.
 * The stack has `prepared`, and then the job from its `x_step` on, with 128 more than the zero point as its rounding. */
ASSEMBLY void any_window(MAYBE_UNUSED const plane_job *job, MAYBE_UNUSED const int32_t *prepared,
                         MAYBE_UNUSED const int32_t *taps_end)
{
    __asm__ volatile(
        SAVE_REGISTERS
        "mov r12, r2\n adds r0, #16\n ldm r0!, {r2, r3, r4}\n mov r8, r2\n mov lr, r3\n"
        "sub sp, #4\n ldr r2, [r0, #16]\n ldr r3, [r0, #20]\n ldr r4, [r0, #24]\n asrs r2, #1\n adds r2, #128\n push {r2-r4}\n"
        "ldm r0!, {r2-r5}\n push {r1-r5}\n mov r0, r8\n"
        "1: ldr r2, [sp, #24]\n adds r2, r0\n str r2, [sp, #32]\n"
        "2: ldr r1, [sp]\n ldm r1!, {r3-r6}\n mov r8, r3\n mov r9, r4\n mov r10, r5\n mov r11, r6\n"
        "3: ldm r1!, {r2-r6}\n adds r2, r0\n"
        TAP_OF_CHANNEL("0", "r3", "r8") TAP_OF_CHANNEL("1", "r4", "r9")
        TAP_OF_CHANNEL("2", "r5", "r10") TAP_OF_CHANNEL("3", "r6", "r11")
        "cmp r1, r12\n bne 3b\n"
        STORE_CHANNEL("0", "r8") STORE_CHANNEL("1", "r9") STORE_CHANNEL("2", "r10") STORE_CHANNEL("3", "r11")
        "ldr r2, [sp, #4]\n adds r0, r2\n ldr r2, [sp, #8]\n add lr, r2\n ldr r2, [sp, #32]\n cmp r0, r2\n beq 4f\n b 2b\n"
        "4: ldr r2, [sp, #12]\n adds r0, r2\n ldr r2, [sp, #16]\n add lr, r2\n"
        "ldr r2, [sp, #28]\n subs r2, #1\n str r2, [sp, #28]\n beq 5f\n b 1b\n"
        "5: add sp, #36\n"
        RESTORE_AND_RETURN);
}

/* clang-format on */

/* Writes to `room` all that a pixel needs, in the order in which it does. */
NOINLINE void convolve_plane(const plane_job *job, void *room)
{
    keep_this_call();
    int32_t *to = room;
    UNROLL for (int c = 0; c < BLOCK_OUTPUTS; c++) *to++ = job->biases[c];
    for (dim tap = 0; tap < job->tap_count; tap++) {
        const int8_t *weights = job->weights + (tap >> 1) * 8 + (tap & 1) * 2;
        *to++ = job->taps[tap];
        UNROLL for (int c = 0; c < BLOCK_OUTPUTS; c++) *to++ = depthwise_weight(weights, 0, c);
    }
    const int32_t *taps_end = to;
    for (dim c = 0; c < BLOCK_OUTPUTS; c++) {
        *to++ = job->multipliers[c] & 0xffff;
        *to++ = job->multipliers[c] >> 16;
        *to++ = -job->shifts[c];
    }
    any_window(job, room, taps_end);
}
#else
INLINE bool has_a_plane_tile(bool int16, const timl_window *w)
{
    return !int16 && w->rows == 3 && w->cols == 3 && w->row_dilation * w->col_dilation == 1;
}

/* A channel at a time, so that its nine weights can stay in registers. */
NOINLINE void convolve_plane(const plane_job *job, void *room)
{
    keep_this_call();
    (void)room;
    const dim pitch = job->pitch, x_step = job->x_step, y_step = job->y_step;
    for (dim c = 0; c < BLOCK_OUTPUTS; c++) {
        const int32_t bias = job->biases[c], multiplier = job->multipliers[c], shift = job->shifts[c],
                      rounding = job->rounding;
        const uint8_t *x = (const uint8_t *)job->x + c;
        int8_t *y = job->y + c;
        int32_t weights[9];
        UNROLL for (int tap = 0; tap < 9; tap++) weights[tap] = depthwise_weight(job->weights, tap, c);
        for (dim row = 0; row < job->rows; row++, x += job->x_extra, y += job->y_extra)
            for (const uint8_t *end = x + job->row_bytes; x != end; x += x_step, y += y_step) {
                int32_t sum = bias;
                UNROLL for (int tap = 0; tap < 9; tap++)
                    sum += x[tap / 3 * pitch + tap % 3 * BLOCK_OUTPUTS] * weights[tap];
                *y = (int8_t)half_as_int8(doubled_output(false, sum, multiplier, shift, rounding));
            }
    }
}
#endif
