/* Any processor's depthwise tile: four channels of one pixel. Int8 values are staged as unsigned bytes, 128 more, which
 * the biases make up for. */
#pragma once

#include "bytes.h"
#include "depthwise_job.h"

enum { STAGED_OFFSET = 128, HAS_PLANES_OF_TWO = 0 };

ALWAYS_INLINE void sum_window(bool int16, const plane_job *job, const int8_t *x, uint32_t *sums)
{
    uint32_t totals[BLOCK_OUTPUTS] = {0};
    const int8_t *w = job->weights;
    for (const dim *tap = job->taps, *end = tap + job->tap_count; tap < end; tap += 2, w += 8)
        UNROLL for (int i = 0; i < 2; i++) {
            const int8_t *pixel = x + tap[i];
            UNROLL for (int c = 0; c < BLOCK_OUTPUTS; c++)
                totals[c] += (uint32_t)((int16 ? integer_at(true, pixel, c) : (uint8_t)pixel[c]) *
                                        depthwise_weight(BLOCK_OUTPUTS, w, i, c));
        }
    UNROLL for (int c = 0; c < BLOCK_OUTPUTS; c++) sums[c] = totals[c];
}

INLINE void open_tile(const plane_job *job, void *room) { (void)job, (void)room; }

#if HAS_ASSEMBLY
INLINE bool has_a_plane_tile(const timl_scalar_depthwise_op *op, const requantization *r, dim count)
{
    return is_regular(r) && !is_int16(&op->input) && count == BLOCK_OUTPUTS;
}

/* clang-format off */

#define TAP_OF_CHANNEL(at, weight, sum) "ldrb r7, [r2, #" at "]\n muls r7, " weight "\n add " sum ", r7\n"
#define TAP(at) \
    TAP_OF_CHANNEL(at, "r3", "r8") TAP_OF_CHANNEL(at " + 1", "r4", "r9") \
    TAP_OF_CHANNEL(at " + 2", "r5", "r10") TAP_OF_CHANNEL(at " + 3", "r6", "r11")
#define NEXT_TAP(at) "ldm r1!, {r3-r6}\n" TAP(at)
#define STORE_CHANNEL(c, sum) \
    "ldm r1!, {r2, r3, r6}\n mov r7, " sum "\n" TIMES_FRACTION("r7") "ldr r7, [sp, #20]\n" SHIFT_AND_SATURATE("r6", "r7") \
    "mov r5, lr\n strb r4, [r5, #" c "]\n"

/* r0 walks the plane, r1 the `prepared` words, whose taps end at r12, and lr the output. The sums are r8 to r11.
 * The stack has `prepared`, and then the job from its `x_step` on, with 128 more than the zero point as its rounding.
 * Each tap that has an offset may be followed by more of its row. */
#define WINDOW_TILE(name, MORE_TAPS) \
    ASSEMBLY void name(MAYBE_UNUSED const plane_job *job, MAYBE_UNUSED const int32_t *prepared, \
                       MAYBE_UNUSED const int32_t *taps_end) \
    { \
        __asm__ volatile( \
            SAVE_REGISTERS \
            "mov r12, r2\n adds r0, #16\n ldm r0!, {r2, r3, r4}\n mov r8, r2\n mov lr, r3\n" \
            "sub sp, #4\n ldr r2, [r0, #16]\n ldr r3, [r0, #20]\n ldr r4, [r0, #24]\n asrs r2, #1\n adds r2, #128\n push {r2-r4}\n" \
            "ldm r0!, {r2-r5}\n push {r1-r5}\n mov r0, r8\n" \
            "1: ldr r2, [sp, #24]\n adds r2, r0\n str r2, [sp, #32]\n" \
            "2: ldr r1, [sp]\n ldm r1!, {r3-r6}\n mov r8, r3\n mov r9, r4\n mov r10, r5\n mov r11, r6\n" \
            "3: ldm r1!, {r2-r6}\n adds r2, r0\n" TAP("0") MORE_TAPS "cmp r1, r12\n bne 3b\n" \
            STORE_CHANNEL("0", "r8") STORE_CHANNEL("1", "r9") STORE_CHANNEL("2", "r10") STORE_CHANNEL("3", "r11") \
            "ldr r2, [sp, #4]\n adds r0, r2\n ldr r2, [sp, #8]\n add lr, r2\n ldr r2, [sp, #32]\n cmp r0, r2\n beq 4f\n b 2b\n" \
            "4: ldr r2, [sp, #12]\n adds r0, r2\n ldr r2, [sp, #16]\n add lr, r2\n" \
            "ldr r2, [sp, #28]\n subs r2, #1\n str r2, [sp, #28]\n beq 5f\n b 1b\n" \
            "5: add sp, #36\n" \
            RESTORE_AND_RETURN); \
    }

WINDOW_TILE(any_window, "")
WINDOW_TILE(rows_of_three, NEXT_TAP("4") NEXT_TAP("8"))

/* clang-format on */

/* Writes to `room` all that a pixel needs, in the order in which it does. */
NOINLINE void convolve_plane(const plane_job *job, dim count, void *room)
{
    keep_this_call();
    (void)count;
    const bool by_threes = job->tap_count == 9 && job->taps[2] == 2 * BLOCK_OUTPUTS;
    int32_t *to = room;
    UNROLL for (int c = 0; c < BLOCK_OUTPUTS; c++) *to++ = job->biases[c];
    for (dim tap = 0; tap < job->tap_count; tap++) {
        const int8_t *weights = job->weights + (tap >> 1) * 8 + (tap & 1) * 2;
        if (!by_threes || tap == 0 || tap == 3 || tap == 6) *to++ = job->taps[tap];
        UNROLL for (int c = 0; c < BLOCK_OUTPUTS; c++) *to++ = depthwise_weight(BLOCK_OUTPUTS, weights, 0, c);
    }
    const int32_t *taps_end = to;
    for (dim c = 0; c < BLOCK_OUTPUTS; c++) {
        *to++ = job->multipliers[c] & 0xffff;
        *to++ = job->multipliers[c] >> 16;
        *to++ = -job->shifts[c];
    }
    (by_threes ? rows_of_three : any_window)(job, room, taps_end);
}
#else
INLINE bool has_a_plane_tile(const timl_scalar_depthwise_op *op, const requantization *r, dim count)
{
    const timl_window *w = &op->window;
    (void)count;
    return is_regular(r) && !is_int16(&op->input) && w->rows == 3 && w->cols == 3 &&
           w->row_dilation * w->col_dilation == 1;
}

NOINLINE void convolve_plane(const plane_job *job, dim count, void *room)
{
    keep_this_call();
    (void)room;
    three_by_three_plainly(BLOCK_OUTPUTS, true, job, count);
}
#endif
