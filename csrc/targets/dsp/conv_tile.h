/* The DSP instructions' tile: two pixels by four outputs.
 *
 * A step has a word for each pixel, with two terms as its halves, and a word for each two outputs, with a half for each
 * term. Int8 terms come in the order 0, 2, 1, 3, as widening a word leaves them.
 *
 * In a regular layer with int8 terms, the weights borrow: a half is 256 times the odd output's weight plus the even
 * one's. The word as it is loaded then gives 256 * odd + even, which saves unpacking its odd bytes. */
#pragma once

#include "bytes.h"
#include "conv_job.h"

enum { TILE_PIXELS = 2, STAGED_TERMS = 4, BORROWS = 1 };

ALWAYS_INLINE void stage_four(bool int16, uint32_t *to, uint32_t first, uint32_t second)
{
    to[0] = int16 ? first : sxtb16(first);
    to[2] = int16 ? second : sxtb16_ror8(first);
}

ALWAYS_INLINE void stage_terms(bool int16, uint32_t *line, dim second, const int8_t *from, dim count)
{
    const int step = int16 ? 8 : 4;
    uint32_t *to = line + second, *const end = to + count;
    for (; to != end && (end - to) % 16; to += 4, from += step)
        stage_four(int16, to, word_from(from), int16 ? word_from(from + 4) : 0);
    for (; to != end; to += 16, from += 4 * step) {
        uint32_t words[4], others[4];
        UNROLL for (int i = 0; i < 4; i++) words[i] = word_from(from + i * step);
        UNROLL for (int i = 0; i < 4; i++) others[i] = int16 ? word_from(from + i * step + 4) : 0;
        UNROLL for (int i = 0; i < 4; i++) stage_four(int16, to + 4 * i, words[i], others[i]);
    }
}

ALWAYS_INLINE void stage_padding(uint32_t *line, dim second, int32_t zero, dim count)
{
    const uint32_t both = low_halves((uint32_t)zero, (uint32_t)zero);
    for (uint32_t *to = line + second, *end = to + count; to != end; to += 4) to[0] = to[2] = both;
}

/* sums[pixel][output] over some steps, with no bias. */
NOINLINE void sum_line(bool borrows, const uint32_t *line, const int8_t *weights, dim steps,
                       uint32_t sums[2][BLOCK_OUTPUTS])
{
    keep_this_call();
    for (dim o = 0; o < BLOCK_OUTPUTS; o += 2) {
        uint32_t first[2] = {0}, second[2] = {0};
        const int8_t *w = weights + 2 * o;
        for (const uint32_t *x = line, *end = x + 2 * steps; x != end; x += 2, w += STEP_BYTES) {
            const uint32_t both = aligned_word(w), even = sxtb16(both),
                           odd = borrows && !HAS_ASSEMBLY ? both : sxtb16_ror8(both);
            first[0] = smlad(first[0], x[0], even);
            second[0] = smlad(second[0], x[1], even);
            first[1] = smlad(first[1], x[0], odd);
            second[1] = smlad(second[1], x[1], odd);
        }
        sums[0][o] = first[0];
        sums[1][o] = second[0];
        sums[0][o + 1] = borrows ? (uint32_t)((int32_t)(first[1] - first[0]) >> 8) : first[1];
        sums[1][o + 1] = borrows ? (uint32_t)((int32_t)(second[1] - second[0]) >> 8) : second[1];
    }
}

INLINE bool has_a_tile(bool int16) { return (void)int16, HAS_ASSEMBLY; }

/* The loops are unrolled as far as leaves room for their callers in 1 KiB of cache. */
INLINE dim steps_to_skip(bool int16, dim steps) { return int16 ? -steps & 7 : 11 - (steps - 1) % 12; }

#if HAS_ASSEMBLY
/* clang-format off */

/* The stack then has the biases at 0, the multipliers at 16, and from 32 on: the weights' start and end, the lines' end,
 * the four shifts to the right less 1, the output, the rounding, the bytes that are skipped, and where the loop starts. */
#define OPEN_TILE(step_bytes, adjust) \
    "push {r4-r11, lr}\n" \
    "ldm r0, {r0-r9}\n" \
    "add r1, r0, r1, lsl #3\n" \
    "sub r0, r0, r9, lsl #3\n" \
    "adr r10, 2f\n mov r11, #" step_bytes "\n mla r10, r9, r11, r10\n orr r10, r10, #1\n" \
    "lsl r9, r9, #3\n" \
    "ldr r6, [r6]\n mvn r6, r6\n" \
    "push {r0, r1, r3, r6-r10}\n" \
    "mov r0, r2\n" \
    "ldm r4, {r1-r4}\n ldm r5, {r5-r8}\n" adjust \
    "push {r1-r8}\n"

/* r0 walks the lines and r1 the weights. The first pixel's sums are r6 to r9, and the second's r10 to r12 and lr. */
#define START_PIXELS(odd_biases) \
    "1: ldr r6, [sp, #0]\n ldr r8, [sp, #8]\n ldr r3, [sp, #56]\n ldr r1, [sp, #32]\n ldr r2, [sp, #60]\n" odd_biases \
    "mov r10, r6\n mov r11, r7\n mov r12, r8\n mov lr, r9\n" \
    "subs r0, r0, r3\n bx r2\n"

#define END_STEPS(bytes) "adds r0, #" bytes "\n adds r1, #" bytes "\n ldr r2, [sp, #36]\n cmp r1, r2\n bne 2b\n"

/* r4 and r5 point at the two pixels' outputs, and r3 is the rounding. */
#define FIND_OUTPUTS \
    "ldr r4, [r0]\n ldr r5, [r0, #4]\n ldr r1, [sp, #48]\n ldr r3, [sp, #52]\n" \
    "adds r4, r4, r1\n adds r5, r5, r1\n"

#define STORE_INT8(sum, pixel, o) \
    "smmlar " sum ", " sum ", r1, " sum "\n add " sum ", " sum ", " sum ", asr #31\n" \
    "asr " sum ", " sum ", r2\n add " sum ", r3\n ssat " sum ", #8, " sum ", asr #1\n" \
    "strb " sum ", [" pixel ", #" o "]\n"

#define STORE_INT16(sum, pixel, o) \
    "smmul " sum ", " sum ", r1\n asr " sum ", " sum ", r2\n add " sum ", r3\n ssat " sum ", #16, " sum ", asr #1\n" \
    "strh " sum ", [" pixel ", #2 * " o "]\n"

#define STORE_BOTH(STORE, o, first, second) \
    "ldr r1, [sp, #16 + 4 * " o "]\n ldrb r2, [sp, #44 + " o "]\n" STORE(first, "r4", o) STORE(second, "r5", o)

#define CLOSE_TILE(STORE) \
    FIND_OUTPUTS \
    STORE_BOTH(STORE, "0", "r6", "r10") STORE_BOTH(STORE, "1", "r7", "r11") \
    STORE_BOTH(STORE, "2", "r8", "r12") STORE_BOTH(STORE, "3", "r9", "lr") \
    "ldr r1, [sp, #40]\n adds r0, #8\n cmp r0, r1\n bne 1b\n" \
    "add sp, #64\n pop {r4-r11, pc}\n"

ASSEMBLY void int8_tile(MAYBE_UNUSED const block_job *job)
{
    __asm__ volatile(
        OPEN_TILE("48", "lsls r5, #1\n lsls r6, #1\n lsls r7, #1\n lsl r8, r8, #1\n")
        START_PIXELS("mov r7, r6\n mov r9, r8\n")
        ".balign 4\n 2:\n"
        ".irp at, 0, 8, 16, 24, 32, 40, 48, 56, 64, 72, 80, 88\n"
        "ldr.n r2, [r0, #\\at]\n ldr.n r3, [r0, #\\at + 4]\n ldr.n r4, [r1, #\\at]\n ldr.n r5, [r1, #\\at + 4]\n"
        "smlad r7, r2, r4, r7\n smlad r11, r3, r4, r11\n sxtb16 r4, r4\n smlad r6, r2, r4, r6\n smlad r10, r3, r4, r10\n"
        "smlad r9, r2, r5, r9\n smlad lr, r3, r5, lr\n sxtb16 r5, r5\n smlad r8, r2, r5, r8\n smlad r12, r3, r5, r12\n"
        ".endr\n"
        END_STEPS("96")
        "sub r7, r7, r6\n sub r11, r11, r10\n sub r9, r9, r8\n sub lr, lr, r12\n"
        "ldr r2, [sp, #4]\n ldr r3, [sp, #12]\n"
        "add r7, r2, r7, asr #8\n add r11, r2, r11, asr #8\n add r9, r3, r9, asr #8\n add lr, r3, lr, asr #8\n"
        CLOSE_TILE(STORE_INT8));
}

ASSEMBLY void int16_tile(MAYBE_UNUSED const block_job *job)
{
    __asm__ volatile(
        OPEN_TILE("56", "ldr r9, [sp, #12]\n sub r9, r9, #0x01010101\n str r9, [sp, #12]\n")
        START_PIXELS("ldr r7, [sp, #4]\n ldr r9, [sp, #12]\n")
        ".balign 4\n 2:\n"
        ".irp at, 0, 8, 16, 24, 32, 40, 48, 56\n"
        "ldr.n r2, [r0, #\\at]\n ldr.n r3, [r0, #\\at + 4]\n ldr.n r4, [r1, #\\at]\n"
        "sxtb16 r5, r4\n smlad r6, r2, r5, r6\n smlad r10, r3, r5, r10\n"
        "sxtb16 r5, r4, ror #8\n smlad r7, r2, r5, r7\n smlad r11, r3, r5, r11\n"
        "ldr.n r4, [r1, #\\at + 4]\n"
        "sxtb16 r5, r4\n smlad r8, r2, r5, r8\n smlad r12, r3, r5, r12\n"
        "sxtb16 r5, r4, ror #8\n smlad r9, r2, r5, r9\n smlad lr, r3, r5, lr\n"
        ".endr\n"
        END_STEPS("64")
        CLOSE_TILE(STORE_INT16));
}

/* clang-format on */
ALWAYS_INLINE void multiply_block(bool int16, const block_job *job) { int16 ? int16_tile(job) : int8_tile(job); }
#else
INLINE void multiply_block(bool int16, const block_job *job) { (void)int16, (void)job; }
#endif
