/* Any processor's tile for one pixel: eight outputs.
 *
 * Each term has a byte for each output, which is its weight plus 128. Int8 terms get 128 added too, which the biases
 * make up for. After a ReLU many are then 0, and are passed over. */
#pragma once

#include "digits.h"
#include "matvec_job.h"

enum { TERM_OFFSET = 128 };

ALWAYS_INLINE void store_run(const requantization *r, dim index, dim count, const uint32_t *sums, int8_t *y)
{
    store_outputs(r, index, count, sums, y);
}

INLINE uint32_t offset_of(bool nibbles, dim output) { return (void)output, nibbles ? 8 : 128; }

INLINE dim most_terms(bool int16) { return (void)int16, 1 << 24; }

ALWAYS_INLINE int32_t term_at(bool int16, const int8_t *x, dim at)
{
    return integer_at(int16, x, at) + (int16 ? 0 : TERM_OFFSET);
}

INLINE int64_t sum_of_terms(bool int16, const int8_t *x, dim terms)
{
    int64_t sum = 0;
    uint32_t bytes = 0;
    for (dim i = 0; i < terms; i += 4) {
        const int32_t four =
            term_at(int16, x, i) + term_at(int16, x, i + 1) + term_at(int16, x, i + 2) + term_at(int16, x, i + 3);
        sum += four;
        bytes += (uint32_t)four;
    }
    return int16 ? sum : bytes;
}

#if HAS_ASSEMBLY
/* clang-format off */

/* The product of a term and two weights, which are 16 bits apart, joins the sum of such words and that of their high
 * halves. r2 is the term, and r5 picks a word's even bytes. */
#define TWO_WEIGHTS(w, whole, high) "ands " w ", r5\n muls " w ", r2\n add " whole ", " w "\n lsrs " w ", #16\n add " high ", " w "\n"
#define FOUR_WEIGHTS(at, whole0, high0, whole1, high1) \
    "ldr r3, [r1, #" at "]\n lsrs r4, r3, #8\n" TWO_WEIGHTS("r3", whole0, high0) TWO_WEIGHTS("r4", whole1, high1)
#define ADD_TO_SUMS(whole, high, at) \
    "mov r3, " high "\n ldr r4, [r0, #" at " + 8]\n adds r4, r3\n str r4, [r0, #" at " + 8]\n" \
    "lsls r3, #16\n ldr r4, [r0, #" at "]\n subs r4, r3\n add r4, " whole "\n str r4, [r0, #" at "]\n"

ASSEMBLY void int8_by_bytes(MAYBE_UNUSED const int8_t *x, MAYBE_UNUSED const int8_t *weights, MAYBE_UNUSED dim terms,
                            MAYBE_UNUSED uint32_t *sums)
{
    __asm__ volatile(
        SAVE_REGISTERS
        "adds r2, r0\n push {r2, r3}\n"
        "movs r5, #255\n lsls r4, r5, #16\n adds r5, r4\n"
        "movs r6, #0\n .irp sum, r7, r8, r9, r10, r11, r12, lr\n mov \\sum, r6\n .endr\n"
        "1: .irp at, 0, 1, 2, 3\n"
        "ldrb r2, [r0, #\\at]\n subs r2, #128\n beq 2f\n uxtb r2, r2\n"
        FOUR_WEIGHTS("8 * \\at", "r6", "r7", "r8", "r9") FOUR_WEIGHTS("8 * \\at + 4", "r10", "r11", "r12", "lr")
        "2:\n .endr\n"
        "adds r0, #4\n adds r1, #32\n ldr r2, [sp]\n cmp r0, r2\n bne 1b\n"
        "pop {r0}\n pop {r0}\n"
        ADD_TO_SUMS("r6", "r7", "0") ADD_TO_SUMS("r8", "r9", "4") ADD_TO_SUMS("r10", "r11", "16") ADD_TO_SUMS("r12", "lr", "20")
        RESTORE_AND_RETURN);
}

/* clang-format on */
#endif

ALWAYS_INLINE void add_products_of(bool int16, bool nibbles, const int8_t *x, const uint8_t *weights, dim terms,
                                   uint32_t *sums)
{
    uint32_t totals[VECTOR_OUTPUTS] = {0};
    for (const int8_t *end = x + (terms << int16); x != end; x += 4 << int16)
        UNROLL for (int i = 0; i < 4; i++, weights += VECTOR_OUTPUTS >> nibbles) {
            const uint32_t term = (uint32_t)term_at(int16, x, i);
            if (!term) continue;
            UNROLL for (int o = 0; o < VECTOR_OUTPUTS; o++)
                totals[o] += term * (!nibbles ? weights[o] : o < 4 ? weights[o] & 15u : (uint32_t)weights[o - 4] >> 4);
        }
    UNROLL for (int o = 0; o < VECTOR_OUTPUTS; o++) sums[o] += totals[o];
}

/* Adds the products of some terms, a multiple of four, to a block's sums. */
ALWAYS_INLINE void add_products(bool int16, bool nibbles, const int8_t *x, const int8_t *weights, dim terms,
                                uint32_t *sums)
{
    const uint8_t *bytes = (const uint8_t *)weights;
    if (TIML_HAS_INT16 && int16)
        add_products_of(true, TIML_HAS_INT4 && nibbles, x, bytes, terms, sums);
    else if (TIML_HAS_INT4 && nibbles)
        add_products_of(false, true, x, bytes, terms, sums);
    else
#if HAS_ASSEMBLY
        int8_by_bytes(x, weights, terms, sums);
#else
        add_products_of(false, false, x, bytes, terms, sums);
#endif
}

NOINLINE void sum_blocks(bool int16, bool nibbles, const vector_part *part)
{
    keep_this_call();
    const int8_t *weights = part->weights;
    for (uint32_t *sums = part->sums; sums < part->sums_end; sums += VECTOR_OUTPUTS, weights += part->block_bytes) {
        UNROLL for (int o = 0; o < VECTOR_OUTPUTS; o++) sums[o] = part->start;
        add_products(int16, nibbles, part->x, weights, part->terms, sums);
    }
}

/* One output's sum, from a plain row of weights. */
ALWAYS_INLINE uint32_t dot(bool int16, const int8_t *x, const int8_t *weights, dim terms)
{
    uint32_t sum = 0;
    for (const int8_t *end = weights + terms; weights != end; weights += 4, x += 4 << int16)
        UNROLL for (int i = 0; i < 4; i++) sum += (uint32_t)(term_at(int16, x, i) * weights[i]);
    return sum;
}
