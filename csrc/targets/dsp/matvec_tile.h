/* The DSP instructions' tile for one pixel: eight outputs.
 *
 * Each two terms have a word for each two outputs, with a half for each term. Int8 terms come in the order 0, 2, 1, 3.
 * A half's low byte is the even output's weight plus 128, and its high byte the odd one's weight. With int8 terms, the
 * word as it is loaded gives 256 * odd + even, which saves unpacking its odd bytes. */
#pragma once

#include "digits.h"
#include "matvec_job.h"
#include "output_runs.h"

enum { TERM_OFFSET = 0 };

INLINE uint32_t offset_of(bool nibbles, dim output) { return nibbles ? 8 : output % 2 ? 0 : 128; }

/* Whose sums fit 32 bits, though they count 256 times, or with 16-bit terms 16 times. */
INLINE dim most_terms(bool int16) { return int16 ? SAFE_TERMS : 492; }

INLINE int64_t sum_of_terms(bool int16, const int8_t *x, dim terms)
{
    int64_t sum = 0;
    uint32_t bytes = 0;
    for (const int8_t *end = x + (terms << int16); x != end; x += 4)
        if (int16)
            sum += (int32_t)smlad(0, word_from(x), 0x10001);
        else
            bytes = plus_bytes(bytes, word_from(x) ^ 0x80808080);
    return int16 ? sum : (int32_t)(bytes - 128 * (uint32_t)terms);
}

#if HAS_ASSEMBLY
/* clang-format off */

/* r0 walks the terms and r1 the weights, 12 terms at a turn, of which the first turn skips some. The sums are r6 to r12
 * and lr. Four terms take so many bytes of each. The stack has r0 before the first turn and after the last, the way from
 * one block's weights to the next's, where the first turn starts, and then the part from its `start` on. */
#define VECTOR_TILE(name, term_bytes, weight_bytes, TWO_TERMS, begin, finish) \
    ASSEMBLY void name(MAYBE_UNUSED const vector_part *part) \
    { \
        __asm__ volatile( \
            "push {r4-r11, lr}\n ldm r0, {r0-r6}\n push {r4-r6}\n" \
            "lsrs r4, r2, #2\n adds r2, r4, #2\n movs r6, #3\n udiv r2, r2, r6\n muls r2, r6\n subs r4, r2, r4\n" \
            "movs r6, #" weight_bytes "\n mls r1, r4, r6, r1\n mls r5, r2, r6, r3\n" \
            "movs r6, #" term_bytes "\n mls r0, r4, r6, r0\n mla r2, r2, r6, r0\n" \
            "adr r6, 2f\n adr r3, 3f\n subs r3, r3, r6\n muls r3, r4\n movs r4, #3\n udiv r3, r3, r4\n add r6, r3\n adds r6, #1\n" \
            "push {r0, r2, r5, r6}\n" \
            "1: ldr r0, [sp]\n ldr r3, [sp, #12]\n ldr r6, [sp, #16]\n" begin "bx r3\n" \
            ".balign 4\n 2:\n" \
            ".irp four, 0, 1, 2\n" \
            TWO_TERMS("\\four * " term_bytes, "\\four * " weight_bytes, "0") \
            TWO_TERMS("\\four * " term_bytes, "\\four * " weight_bytes " + " weight_bytes " / 2", "1") \
            ".endr\n" \
            "3: adds r0, #3 * " term_bytes "\n adds r1, #3 * " weight_bytes "\n ldr r2, [sp, #4]\n cmp r0, r2\n bne 2b\n" \
            "ldr r0, [sp, #20]\n ldr r2, [sp, #24]\n ldr r3, [sp, #8]\n ldr r4, [sp, #16]\n" finish \
            "stm r0!, {r6-r12, lr}\n str r0, [sp, #20]\n add r1, r3\n cmp r0, r2\n blo 1b\n" \
            "add sp, #28\n pop {r4-r11, pc}\n"); \
    }

#define WIDEN_TERMS(odd) ".if " odd "\n sxtb16 r2, r2, ror #8\n .else\n sxtb16 r2, r2\n .endif\n"
#define WITH_BOTH(w, even, odd) "smlad " odd ", r2, " w ", " odd "\n uxtb16 " w ", " w "\n smlad " even ", r2, " w ", " even "\n"
#define APART(w, even, odd) \
    "uxtb16 r5, " w "\n smlad " even ", r2, r5, " even "\n sxtb16 r5, " w ", ror #8\n smlad " odd ", r2, r5, " odd "\n"
/* The second two outputs' digits are the high ones, and count 16 times. */
#define TWO_DIGITS(w, low, high) \
    "and r5, " w ", #0x000f000f\n smlad " low ", r2, r5, " low "\n and r5, " w ", #0x00f000f0\n smlad " high ", r2, r5, " high "\n"
#define DIGITS \
    TWO_DIGITS("r3", "r6", "r8") "lsrs r3, #8\n" TWO_DIGITS("r3", "r7", "r9") \
    TWO_DIGITS("r4", "r10", "r12") "lsrs r4, #8\n" TWO_DIGITS("r4", "r11", "lr")
#define LOAD(x, w) "ldr.n r2, [r0, #" x "]\n ldr.n r3, [r1, #" w "]\n ldr.n r4, [r1, #" w " + 4]\n"

#define INT8_BY_BYTES(x, w, odd) \
    LOAD(x, w) "ldr.n r5, [r1, #" w " + 8]\n" WIDEN_TERMS(odd) \
    WITH_BOTH("r3", "r6", "r7") WITH_BOTH("r4", "r8", "r9") WITH_BOTH("r5", "r10", "r11") \
    "ldr.n r3, [r1, #" w " + 12]\n" WITH_BOTH("r3", "r12", "lr")
#define INT16_BY_BYTES(x, w, odd) \
    LOAD(x " + 4 * " odd, w) APART("r3", "r6", "r7") APART("r4", "r8", "r9") \
    "ldr.n r3, [r1, #" w " + 8]\n ldr.n r4, [r1, #" w " + 12]\n" APART("r3", "r10", "r11") APART("r4", "r12", "lr")
#define INT8_BY_DIGITS(x, w, odd) LOAD(x, w) WIDEN_TERMS(odd) DIGITS
#define INT16_BY_DIGITS(x, w, odd) LOAD(x " + 4 * " odd, w) DIGITS

#define ODD_SUM(even, odd) "sub " odd ", " odd ", " even "\n asr " odd ", " odd ", #8\n"
#define ODD_SUMS ODD_SUM("r6", "r7") ODD_SUM("r8", "r9") ODD_SUM("r10", "r11") ODD_SUM("r12", "lr")
#define HIGH_SUMS ".irp sum, r8, r9, r12, lr\n add \\sum, r4, \\sum, asr #4\n .endr\n"
#define SET_SUMS(sums, value) ".irp sum, " sums "\n mov \\sum, " value "\n .endr\n"
#define START_ALL SET_SUMS("r7, r8, r9, r10, r11, r12, lr", "r6")
#define START_EVEN SET_SUMS("r8, r10, r12", "r6") SET_SUMS("r7, r9, r11, lr", "#0")
#define START_LOW SET_SUMS("r7, r10, r11", "r6") SET_SUMS("r8, r9, r12, lr", "#0")

VECTOR_TILE(int8_by_bytes, "4", "32", INT8_BY_BYTES, START_ALL, ODD_SUMS)
VECTOR_TILE(int16_by_bytes, "8", "32", INT16_BY_BYTES, START_EVEN, "")
VECTOR_TILE(int8_by_digits, "4", "16", INT8_BY_DIGITS, START_LOW, HIGH_SUMS)
VECTOR_TILE(int16_by_digits, "8", "16", INT16_BY_DIGITS, START_LOW, HIGH_SUMS)
/* clang-format on */
ALWAYS_INLINE void sum_blocks(bool int16, bool nibbles, const vector_part *part)
{
    if (int16)
        (nibbles ? int16_by_digits : int16_by_bytes)(part);
    else
        (nibbles ? int8_by_digits : int8_by_bytes)(part);
}
#else
NOINLINE void sum_blocks(bool int16, bool nibbles, const vector_part *part)
{
    keep_this_call();
    const int8_t *weights = part->weights;
    for (uint32_t *sums = part->sums; sums < part->sums_end; sums += VECTOR_OUTPUTS, weights += part->block_bytes) {
        for (dim o = 0; o < VECTOR_OUTPUTS; o++) sums[o] = offset_of(nibbles, o) ? part->start : 0;
        for (dim pair = 0; pair < part->terms / 2; pair++) {
            const uint32_t word = word_from(part->x + (int16 ? 4 * pair : pair / 2 * 4));
            const uint32_t two = int16 ? word : pair % 2 ? sxtb16_ror8(word) : sxtb16(word);
            for (dim i = 0; i < VECTOR_OUTPUTS / 2; i++) {
                const dim index = pair * VECTOR_OUTPUTS / 2 + i;
                const uint32_t stored = aligned_word(weights + 4 * (index >> nibbles));
                const uint32_t both = nibbles ? stored >> index % 2 * 4 & LOW_DIGITS : stored;
                sums[2 * i] = smlad(sums[2 * i], two, both & 0x00ff00ff);
                sums[2 * i + 1] = smlad(sums[2 * i + 1], two, sxtb16_ror8(both));
            }
        }
    }
}
#endif

ALWAYS_INLINE uint32_t plus_four_products(bool int16, uint32_t sum, const int8_t *x, const int8_t *weights)
{
    const uint32_t by = aligned_word(weights), first = word_from(x), second = int16 ? word_from(x + 4) : first;
    sum = smlad(sum, int16 ? low_halves(first, second) : sxtb16(first), sxtb16(by));
    return smlad(sum, int16 ? high_halves(first, second) : sxtb16_ror8(first), sxtb16_ror8(by));
}

/* One output's sum, from a plain row of weights. */
ALWAYS_INLINE uint32_t dot(bool int16, const int8_t *x, const int8_t *weights, dim terms)
{
    const int8_t *const end = weights + terms;
    uint32_t sum = terms % 8 ? plus_four_products(int16, 0, x + ((terms - 4) << int16), end - 4) : 0;
    for (; end - weights >= 8; weights += 8, x += 8 << int16)
        UNROLL for (int i = 0; i < 8; i += 4) sum = plus_four_products(int16, sum, x + (i << int16), weights + i);
    return sum;
}
