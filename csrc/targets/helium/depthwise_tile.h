/* Some pixels of a depthwise convolution that have the same taps inside the map, eight channels at a time.
 *
 * The weights are [block][tap][channel]; with nibbles, each even channel is in the low half of the next one's byte. A
 * block's `numbers` are the biases of its even channels and of its odd ones, and then their factors in that order. */
#pragma once

#include "assembly.h"

enum { BLOCK_CHANNELS = 8 };

/* A skip is the bytes from the end of one row of taps, block or pixel to the start of the next. The assembly loads
 * neighbouring members in pairs. */
typedef struct {
    const int8_t *weights;
    const int32_t *numbers;
    dim blocks, rows, cols;
    dim input_block_skip, weight_block_skip;
    dim input_pixel_skip, output_pixel_skip;
    const int8_t *end; /* of the outputs */
    dim tap_step, input_row_skip, weight_row_skip;
    dim channels; /* of a block; only a job of one block has fewer than eight */
    uint32_t predicate;
    int32_t input_zero;
    output_stage stage;
    bool nibbles, int16;
} depthwise_job;

/* clang-format off */
/* Each of these puts a tap's inputs in q2. `when` is "vpst\n" and `then` is "t" for part of a block. */
#define INT8_INPUTS(when, then) when "vldrb" then ".s16 q2, [%[x]]\n vsub.i16 q2, q2, %q[input_zero]\n"
#define INT16_INPUTS(when, then) when "vldrh" then ".16 q2, [%[x]]\n"
#define INT8_INPUTS_STORE(when, then) when "vstrb" then ".16 q0, [%[y]], #8\n"
#define INT16_INPUTS_STORE(when, then) when "vstrh" then ".16 q0, [%[y]], #16\n"

/* Each of these adds a tap's products to the even sums in q0 and the odd ones in q1, and moves on by `step`. */
#define TAP_OF(load, between, step) \
    load \
    "vmullt.s16 q4, q2, q3\n" \
    "add %[x], " step "\n" \
    "vadd.i32 q1, q1, q4\n" \
    between \
    "vmullb.s16 q4, q2, q3\n" \
    "vadd.i32 q0, q0, q4\n"
#define BYTE_TAP(step) TAP_OF("vldrb.s16 q3, [%[w]], #8\n", "", step)
#define NIBBLE_TAP(step) TAP_OF("vldrb.s32 q3, [%[w]], #4\n vshl.i32 q3, q3, #12\n", "vshr.s16 q3, q3, #12\n", step)

#define ANY_ROWS(inputs, tap) \
    "3: ldr lr, [%[job], %[cols]]\n" \
    "wls lr, lr, 5f\n" \
    "4: " inputs tap("%[tap_step]") \
    "le lr, 4b\n" \
    "5: ldr lr, [%[job], %[weight_row_skip]]\n" \
    "add %[x], %[input_skip]\n" \
    "add %[w], lr\n" \
    "subs %[count], #1\n" \
    "bne 3b\n"

/* For whole rows of three taps. Here `input_skip` includes the last tap's step. */
#define ROWS_OF_THREE(inputs, tap) \
    "dls lr, %[count]\n" \
    "3: " inputs tap("%[tap_step]") inputs tap("%[tap_step]") inputs tap("%[input_skip]") \
    "le lr, 3b\n"

#define DEPTHWISE_TILE(taps, requantize, store) \
    __asm__ volatile( \
        SAVE_PREDICATE \
        "ldr lr, [%[job], %[channels]]\n" \
        "vctp.16 lr\n" \
        "1: ldrd %[w], %[factors], [%[job], %[weights]]\n" \
        "ldr %[left], [%[job], %[blocks]]\n" \
        "2: vldrw.u32 q0, [%[factors]], #16\n" \
        "ldr %[count], [%[job], %[rows]]\n" \
        "vldrw.u32 q1, [%[factors]], #16\n" \
        taps \
        "ldrd %[count], lr, [%[job], %[input_block_skip]]\n" \
        requantize("q0") \
        "add %[x], %[count]\n" \
        "ldr %[count], [%[job], %[zero]]\n" \
        requantize("q1") \
        "add %[w], lr\n" \
        "vadd.i32 q0, q0, %[count]\n" \
        "vqmovnb.s32 q0, q0\n" \
        "vadd.i32 q1, q1, %[count]\n" \
        "vqmovnt.s32 q0, q1\n" \
        "vmax.s16 q0, q0, %q[low]\n" \
        "subs %[left], #1\n" \
        "vmin.s16 q0, q0, %q[high]\n" \
        store \
        "bne 2b\n" \
        "ldrd %[count], lr, [%[job], %[input_pixel_skip]]\n" \
        "ldr %[left], [%[job], %[end]]\n" \
        "add %[x], %[count]\n" \
        "add %[y], lr\n" \
        "cmp %[y], %[left]\n" \
        "bne 1b\n" \
        RESTORE_PREDICATE \
        : [w] "=&l"(w), [factors] "=&l"(numbers), [x] "+&l"(x), [y] "+&l"(y), [left] "=&r"(left), \
          [count] "=&r"(count) \
        : [job] "r"(job), [tap_step] "r"(job->tap_step), [input_skip] "r"(input_skip), \
          [input_zero] "w"(input_zero), [low] "w"(low), [high] "w"(high), OFFSET_OF(depthwise_job, weight_row_skip), \
          [zero] "i"(offsetof(depthwise_job, stage.zero)), OFFSET_OF(depthwise_job, weights), \
          OFFSET_OF(depthwise_job, blocks), OFFSET_OF(depthwise_job, rows), OFFSET_OF(depthwise_job, cols), \
          OFFSET_OF(depthwise_job, input_block_skip), OFFSET_OF(depthwise_job, input_pixel_skip), \
          OFFSET_OF(depthwise_job, end), OFFSET_OF(depthwise_job, channels), OFFSET_OF(depthwise_job, predicate) \
        : "lr", "q0", "q1", "q2", "q3", "q4", "cc", "memory")
/* clang-format on */

#define DEPTHWISE_OF(inputs, tap, requantize) \
    do { \
        if (job->channels < BLOCK_CHANNELS) \
            DEPTHWISE_TILE(ANY_ROWS(inputs("vpst\n", "t"), tap), requantize, inputs##_STORE("vpst\n", "t")); \
        else if (has_three) \
            DEPTHWISE_TILE(ROWS_OF_THREE(inputs("", ""), tap), requantize, inputs##_STORE("", "")); \
        else \
            DEPTHWISE_TILE(ANY_ROWS(inputs("", ""), tap), requantize, inputs##_STORE("", "")); \
    } while (0)

#define DEPTHWISE_WITH(tap) \
    do { \
        if (int16 && job->stage.rounding == LONG_FACTORS) \
            DEPTHWISE_OF(INT16_INPUTS, tap, BY_LONG_FACTORS); \
        else if (int16) \
            DEPTHWISE_OF(INT16_INPUTS, tap, BY_ANY_FACTORS); \
        else if (job->stage.rounding == SMALL_FACTORS_FOR_RELU) \
            DEPTHWISE_OF(INT8_INPUTS, tap, BY_SMALL_FACTORS_FOR_RELU); \
        else \
            DEPTHWISE_OF(INT8_INPUTS, tap, BY_ANY_FACTORS); \
    } while (0)

NOINLINE void depthwise_tile(depthwise_job *job, const int8_t *x, int8_t *y)
{
    const int16x8_t input_zero = vdupq_n_s16((int16_t)job->input_zero);
    const int16x8_t low = vdupq_n_s16((int16_t)job->stage.low), high = vdupq_n_s16((int16_t)job->stage.high);
    const bool int16 = TIML_HAS_INT16 && job->int16;
    const bool has_three = job->cols == 3 && !job->weight_row_skip && job->channels == BLOCK_CHANNELS;
    const dim input_skip = job->input_row_skip + (has_three ? job->tap_step : 0);
    const void *w, *numbers;
    dim left, count;
    if (TIML_HAS_INT4 && job->nibbles)
        DEPTHWISE_WITH(NIBBLE_TAP);
    else
        DEPTHWISE_WITH(BYTE_TAP);
}
