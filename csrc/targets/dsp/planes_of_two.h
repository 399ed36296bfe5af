/* The depthwise tiles for planes of two channels, which take two pixels at a time. They serve a regular layer's bytes,
 * where a row's taps adjoin and its stride is 1 or 2. */
#pragma once

#include "bytes.h"
#include "depthwise_job.h"

/* An exported file says first whether it has planes of two channels. */
#ifndef TIML_HAS_PLANES_OF_TWO
#define TIML_HAS_PLANES_OF_TWO 1
#endif

enum { HAS_PLANES_OF_TWO = TIML_HAS_PLANES_OF_TWO, WORDS_A_TURN = 3 };

/* A staged word under a pair's windows, and its two weights for each pixel and channel. */
typedef struct {
    dim offset;
    int16_t weights[2][2][2];
} window_word;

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

#define THREE_ROWS(ROW, END) \
    LOAD_ROW("0") ROW("r10", "r11") END("add r0, r1\n") \
    LOAD_ROW("1") ROW("r8", "r9") END("add r0, r1\n") \
    LOAD_ROW("2") ROW("r8", "r9") END("")

/* A row of odd length ends between a pair's outputs. */
#define CONVOLVE_ROWS(WINDOWS) \
    "1: ldr r2, [sp, #96]\n add r2, r0\n str r2, [sp, #72]\n" \
    "2: ldr r10, [sp, #48]\n ldr r11, [sp, #52]\n" WINDOWS \
    "ldr r4, [sp, #56]\n ldr r5, [sp, #60]\n ldr r6, [sp, #64]\n ldr r7, [sp, #68]\n" \
    "ldr r3, [sp, #92]\n ldr r2, [sp, #76]\n ldr r12, [sp, #80]\n add r0, r2\n" \
    OUTPUT_OF("r8", "r4", "r6") OUTPUT_OF("r9", "r5", "r7") OUTPUT_OF("r10", "r4", "r6") OUTPUT_OF("r11", "r5", "r7") \
    "ldr r2, [sp, #72]\n strb r8, [lr]\n strb r9, [lr, #1]\n add lr, r12\n cmp r0, r2\n bhi 3f\n" \
    "strb r10, [lr]\n strb r11, [lr, #1]\n add lr, r12\n bne 2b\n" \
    "3: ldr r0, [sp, #84]\n ldr r3, [sp, #88]\n ldr r4, [sp, #100]\n" \
    "add r0, r2\n add lr, r3\n subs r4, #1\n str r4, [sp, #100]\n bne 1b\n" \
    "add sp, #104\n pop {r4-r11, pc}\n"

/* r0 walks the plane, and lr the output. The stack has the biases at 48, the multipliers at 56, the shifts to the right
 * less 1 at 64, the row's end at 72, and from 76 on the job from its `x_step` on, which here is what r0 has yet to move
 * after a pair. This leaves the weights' address in r4, the pitch in r12 and the job's own `x_step` in r8. */
#define OPEN_PLANE(less_pitches) \
    "add r1, r0, #28\n ldm r1, {r1-r7}\n ldr r12, [r0, #24]\n mov r8, r1\n" less_pitches "lsls r1, #1\n push {r0-r7}\n" \
    "ldm r0, {r4-r7, r9, lr}\n" \
    "ldrsb r2, [r7]\n ldrsb r3, [r7, #1]\n mvns r2, r2\n mvns r3, r3\n push {r2, r3}\n" \
    "ldr r0, [r5]\n ldr r1, [r5, #4]\n ldr r2, [r6]\n ldr r3, [r6, #4]\n lsls r2, #1\n lsls r3, #1\n push {r0-r3}\n"

ASSEMBLY void three_by_three(MAYBE_UNUSED const plane_job *job)
{
    __asm__ volatile(
        "push {r4-r11, lr}\n" OPEN_PLANE("sub r1, r12\n")
        ".irp at, 12, 6, 0\n"
        "ldrh r1, [r4, #\\at]\n ldrh r2, [r4, #\\at + 2]\n ldrh r3, [r4, #\\at + 4]\n"
        "pkhbt r1, r1, r2, lsl #16\n pkhbt r3, r2, r3, lsl #16\n"
        "sxtb16 r0, r1\n sxtb16 r1, r1, ror #8\n sxtb16 r2, r3\n sxtb16 r3, r3, ror #8\n push {r0-r3}\n"
        ".endr\n"
        "mov r0, r9\n mov r1, r12\n cmp r8, #2\n bne 4f\n"
        CONVOLVE_ROWS(THREE_ROWS(ROW_AT_STRIDE_1, END_AT_STRIDE_1))
        "4:\n"
        CONVOLVE_ROWS(THREE_ROWS(ROW_AT_STRIDE_2, END_AT_STRIDE_2)));
}

/* r1 walks the words, which end at r12. */
#define ONE_WORD \
    "ldr r2, [r1], #20\n ldr r4, [r1, #-16]\n ldr r5, [r1, #-12]\n ldr r6, [r1, #-8]\n ldr r7, [r1, #-4]\n ldr r2, [r0, r2]\n" \
    "sxtb16 r3, r2\n smlad r8, r3, r4, r8\n smlad r10, r3, r6, r10\n" \
    "sxtb16 r3, r2, ror #8\n smlad r9, r3, r5, r9\n smlad r11, r3, r7, r11\n"

ASSEMBLY void any_window(MAYBE_UNUSED const plane_job *job, MAYBE_UNUSED const window_word *words,
                         MAYBE_UNUSED const window_word *end)
{
    __asm__ volatile(
        "push {r4-r11, lr}\n mov r10, r1\n mov r11, r2\n" OPEN_PLANE("")
        "sub sp, #40\n push {r10, r11}\n mov r0, r9\n"
        CONVOLVE_ROWS("ldr r1, [sp]\n ldr r12, [sp, #4]\n mov r8, r10\n mov r9, r11\n"
                      "5:\n" ONE_WORD ONE_WORD ONE_WORD "cmp r1, r12\n bne 5b\n"));
}

/* clang-format on */

INLINE uint32_t words_in_a_row(const plane_job *job) { return (uint32_t)(job->x_step / 2 + job->cols + 1) / 2; }

INLINE dim words_in_all(const plane_job *job)
{
    return round_up(job->tap_count / job->cols * (dim)words_in_a_row(job), WORDS_A_TURN);
}

/* What has no tap's weight stays 0 for all blocks. */
NOINLINE void open_words(const plane_job *job, window_word *words)
{
    keep_this_call();
    fill_bytes((int8_t *)words, 0, words_in_all(job) * (dim)sizeof *words);
    for (dim tap = 0; tap < job->tap_count; tap += job->cols)
        for (uint32_t i = 0; i < words_in_a_row(job); i++) words++->offset = job->taps[tap] + 4 * (dim)i;
}

NOINLINE void convolve_any_window(const plane_job *job, window_word *words)
{
    keep_this_call();
    const uint32_t cols = (uint32_t)job->cols, stride = (uint32_t)job->x_step / 2, width = words_in_a_row(job);
    const int8_t *weight = job->weights;
    window_word *row = words;
    for (dim tap = 0; tap < job->tap_count; tap += job->cols, row += width) {
        for (uint32_t col = 0; col < cols; col++, weight += 2) {
            const int8_t both[2] = {weight[0], weight[1]};
            UNROLL for (int pixel = 0; pixel < 2; pixel++) {
                const uint32_t at = pixel ? col + stride : col;
                UNROLL for (int c = 0; c < 2; c++) row[at / 2].weights[pixel][c][at % 2] = both[c];
            }
        }
    }
    any_window(job, words, words + words_in_all(job));
}
#endif

/* A channel at a time. */
NOINLINE void convolve_channels(const plane_job *job, dim count)
{
    keep_this_call();
    if (job->tap_count == 9 && job->cols == 3 && job->taps[3] == job->pitch) {
        three_by_three_plainly(2, false, job, count);
        return;
    }
    const int8_t *x = job->x;
    int8_t *y = job->y;
    for (dim row = 0; row < job->rows; row++, x += job->x_extra, y += job->y_extra)
        for (const int8_t *end = x + job->row_bytes; x != end; x += job->x_step, y += job->y_step)
            for (dim c = 0; c < count; c++) {
                int32_t sum = job->biases[c];
                for (dim tap = 0; tap < job->tap_count; tap++) sum += x[job->taps[tap] + c] * job->weights[2 * tap + c];
                y[c] = channel_output(true, numbers_of_channel(job, c), sum);
            }
}

/* Only windows other than 3x3 have `room`. */
ALWAYS_INLINE void open_tile(const plane_job *job, void *room)
{
#if HAS_ASSEMBLY
    if (HAS_PLANES_OF_TWO && room) open_words(job, room);
#endif
    (void)job, (void)room;
}

ALWAYS_INLINE void convolve_plane(const plane_job *job, dim count, void *room)
{
#if HAS_ASSEMBLY
    if (count == 2 && (job->shifts[0] & job->shifts[1]) < 0) {
        if (room)
            convolve_any_window(job, room);
        else
            three_by_three(job);
        return;
    }
#endif
    (void)room;
    convolve_channels(job, count);
}
