/* The outputs of a convolution, four at a time, from a line of terms for each pixel.
 *
 * A block of four outputs has its biases, and then its weights as [step][output][term], padded with zeros. A step is a
 * vector of terms. With nibbles, each even output is in the low halves of the next one's bytes. */
#pragma once

#include "assembly.h"

enum { BLOCK_OUTPUTS = 4 };

/* The assembly loads neighbouring members in pairs. */
typedef struct {
    const int8_t *line;
    dim terms;
    const int8_t *weights;
    const stored_factors *stored;
    dim line_skip, output_skip; /* in bytes: from a line's last step, and from a pixel's last block, to the next */
    dim blocks, last_outputs;   /* the last block has so many */
    uint32_t predicate;
    output_stage stage;
    bool nibbles, int16_terms, int16_outputs;
} conv_job;

/* Each kind of product starts the sums in r4, r8, r10 and r12, adds to them, and puts them in q0. */
/* clang-format off */
#define START_AT_BIASES "ldrd r4, r8, [%[w]], #8\n ldrd r10, r12, [%[w]], #8\n"
#define SUMS_TO_LANES "vmov q0[2], q0[0], r4, r10\n vmov q0[3], q0[1], r8, r12\n"
#define OVER_TERMS(bits, load, products) \
    "dlstp." bits " lr, lr\n" \
    "4: " load " q0, [%[x]], #16\n" \
    products \
    "letp lr, 4b\n"

#define INT8_PRODUCT(sum) "vldrb.8 q1, [%[w]], #16\n vmlava.s8 " sum ", q0, q1\n"
#define INT8_PRODUCTS \
    START_AT_BIASES \
    OVER_TERMS("8", "vldrb.8", INT8_PRODUCT("r4") INT8_PRODUCT("r8") INT8_PRODUCT("r10") INT8_PRODUCT("r12")) \
    SUMS_TO_LANES

/* A nibble becomes the top of its byte, so these sums are 16 times too large. */
#define NIBBLE_PAIR(even, odd) \
    "vldrb.8 q1, [%[w]], #16\n" \
    "vshl.i8 q2, q1, #4\n" \
    "vmlava.s8 " even ", q0, q2\n" \
    "vand q1, q1, q4\n" \
    "vmlava.s8 " odd ", q0, q1\n"
#define NIBBLE_PRODUCTS \
    "vldrw.u32 q3, [%[w]], #16\n" \
    "mov r4, #0\n mov r8, #0\n mov r10, #0\n mov r12, #0\n" \
    OVER_TERMS("8", "vldrb.8", NIBBLE_PAIR("r4", "r8") NIBBLE_PAIR("r10", "r12")) \
    SUMS_TO_LANES \
    "vshr.s32 q0, q0, #4\n" \
    "vadd.i32 q0, q0, q3\n"

#define INT16_PRODUCT(sum) "vldrb.s16 q1, [%[w]], #8\n vmlava.s16 " sum ", q0, q1\n"
#define INT16_PRODUCTS \
    START_AT_BIASES \
    OVER_TERMS("16", "vldrh.16", INT16_PRODUCT("r4") INT16_PRODUCT("r8") INT16_PRODUCT("r10") INT16_PRODUCT("r12")) \
    SUMS_TO_LANES

#define INT16_NIBBLE_PAIR(even, odd) \
    "vldrb.s16 q1, [%[w]], #8\n" \
    "vshr.s16 q2, q1, #4\n" \
    "vmlava.s16 " odd ", q0, q2\n" \
    "vshl.i16 q1, q1, #12\n" \
    "vshr.s16 q1, q1, #12\n" \
    "vmlava.s16 " even ", q0, q1\n"
#define INT16_NIBBLE_PRODUCTS \
    START_AT_BIASES \
    OVER_TERMS("16", "vldrh.16", INT16_NIBBLE_PAIR("r4", "r8") INT16_NIBBLE_PAIR("r10", "r12")) \
    SUMS_TO_LANES

/* A block is stored at the start of the next, so that only a pixel's last needs the predicate. */
#define CONV_TILE(products, requantize, store, block_bytes) \
    __asm__ volatile( \
        SAVE_PREDICATE \
        "ldr r4, [%[job], %[last_outputs]]\n" \
        "vctp.32 r4\n" \
        "vmov.i8 q4, #0xf0\n" \
        "1: ldrd %[w], %[factors], [%[job], %[weights]]\n" \
        "ldr %[left], [%[job], %[blocks]]\n" \
        "b 3f\n" \
        "2: " store ".32 q0, [%[y]], #" block_bytes "\n" \
        "3: ldrd %[x], lr, [%[job], %[line]]\n" \
        products \
        requantize("q0") \
        "vadd.i32 q0, q0, %q[zero]\n" \
        "vmax.s32 q0, q0, %q[low]\n" \
        "subs %[left], #1\n" \
        "vmin.s32 q0, q0, %q[high]\n" \
        "bne 2b\n" \
        "ldrd r4, r8, [%[job], %[line_skip]]\n" \
        "vpst\n" \
        store "t.32 q0, [%[y]]\n" \
        "add %[x], r4\n" \
        "add %[y], r8\n" \
        "str %[x], [%[job], %[line]]\n" \
        "subs %[pixels], #1\n" \
        "bne 1b\n" \
        RESTORE_PREDICATE \
        : [w] "=&l"(w), [factors] "=&l"(stored), [y] "+&l"(y), [x] "=&r"(x), [left] "=&r"(left), \
          [pixels] "+&r"(pixels) \
        : [job] "r"(job), [zero] "w"(zero), [low] "w"(low), [high] "w"(high), OFFSET_OF(conv_job, line), \
          OFFSET_OF(conv_job, weights), OFFSET_OF(conv_job, line_skip), OFFSET_OF(conv_job, blocks), \
          OFFSET_OF(conv_job, last_outputs), OFFSET_OF(conv_job, predicate) \
        : "r4", "r8", "r10", "r12", "lr", "q0", "q1", "q2", "q3", "q4", "cc", "memory")
/* clang-format on */

#define CONV_OF_INT8(products)                                          \
    do {                                                                \
        if (job->int16_outputs)                                         \
            CONV_TILE(products, BY_ANY_FACTORS, "vstrh", "8");          \
        else if (job->stage.rounding == SMALL_FACTORS_FOR_RELU)         \
            CONV_TILE(products, BY_SMALL_FACTORS_FOR_RELU, "vstrb", "4"); \
        else if (job->stage.rounding == SMALL_FACTORS)                  \
            CONV_TILE(products, BY_SMALL_FACTORS, "vstrb", "4");        \
        else                                                            \
            CONV_TILE(products, BY_ANY_FACTORS, "vstrb", "4");          \
    } while (0)

#define CONV_OF_INT16(products)                                 \
    do {                                                        \
        if (job->stage.rounding == LONG_FACTORS)                \
            CONV_TILE(products, BY_LONG_FACTORS, "vstrh", "8"); \
        else                                                    \
            CONV_TILE(products, BY_ANY_FACTORS, "vstrh", "8");  \
    } while (0)

/* It moves the job's `line` past these pixels. */
NOINLINE void conv_tile(conv_job *job, int8_t *y, dim pixels)
{
    const int32x4_t zero = vdupq_n_s32(job->stage.zero);
    const int32x4_t low = vdupq_n_s32(job->stage.low), high = vdupq_n_s32(job->stage.high);
    const bool nibbles = TIML_HAS_INT4 && job->nibbles, int16 = TIML_HAS_INT16 && job->int16_terms;
    const void *x, *w, *stored;
    dim left;
    if (int16 && nibbles)
        CONV_OF_INT16(INT16_NIBBLE_PRODUCTS);
    else if (int16)
        CONV_OF_INT16(INT16_PRODUCTS);
    else if (nibbles)
        CONV_OF_INT8(NIBBLE_PRODUCTS);
    else
        CONV_OF_INT8(INT8_PRODUCTS);
}
