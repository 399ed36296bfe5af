/* Any processor's tile, in which one multiplication serves two pixels.
 *
 * A staged word is one pixel's term plus 65,536 times the other's. A step has two weights for each output. With int8
 * terms in a regular layer, each pixel's part of a step's two products fits 16 bits, so the tile keeps the sum of the
 * whole words, and that of their high parts. */
#pragma once

#include "conv_job.h"

enum { RUN_TERMS = 1, BORROWS = 0 };

ALWAYS_INLINE uint32_t staged_term(bool int16, const int8_t *first, const int8_t *second, dim at)
{
    return (uint32_t)integer_at(int16, first, at) + ((uint32_t)integer_at(int16, second, at) << 16);
}

/* Returns the end of what it wrote. */
ALWAYS_INLINE uint32_t *stage_run(bool int16, uint32_t *to, const int8_t *first, const int8_t *second, dim count)
{
    for (const uint32_t *end = to + (count & ~3); to != end; to += 4, first += 4 << int16, second += 4 << int16)
        UNROLL for (int i = 0; i < 4; i++) to[i] = staged_term(int16, first, second, i);
    for (dim i = 0; i < (count & 3); i++) *to++ = staged_term(int16, first, second, i);
    return to;
}

INLINE bool stage_pairs_in_assembly(bool int16, const pairs_job *job) { return (void)int16, (void)job, false; }

/* sums[pixel][output] over some steps, with no bias. */
NOINLINE void sum_line(bool borrows, const uint32_t *line, const int8_t *weights, dim steps,
                       uint32_t sums[2][BLOCK_OUTPUTS])
{
    keep_this_call();
    (void)borrows;
    uint32_t first[BLOCK_OUTPUTS] = {0}, second[BLOCK_OUTPUTS] = {0};
    for (const uint32_t *end = line + 2 * steps; line != end; line += 2, weights += STEP_BYTES)
        UNROLL for (int term = 0; term < 2; term++) {
            const int32_t a = (int16_t)line[term], b = (int32_t)(line[term] - (uint32_t)a) >> 16;
            UNROLL for (int o = 0; o < BLOCK_OUTPUTS; o++) {
                first[o] += (uint32_t)(a * weights[2 * o + term]);
                second[o] += (uint32_t)(b * weights[2 * o + term]);
            }
        }
    UNROLL for (int o = 0; o < BLOCK_OUTPUTS; o++) {
        sums[0][o] = first[o];
        sums[1][o] = second[o];
    }
}

INLINE bool has_a_tile(bool int16) { return !int16; }

/* The tiles take two lines at a time, and then any that is left. */
INLINE const uint32_t *end_of_twos(const blocks_job *job)
{
    return job->lines_end - (job->has_odd_lines ? 2 * job->steps + 2 : 0);
}

#if HAS_ASSEMBLY
/* One output, for all the staged pixels. The assembly copies it to its stack. */
typedef struct {
    const int8_t *weights; /* less the steps that are skipped */
    dim line_bytes;
    const uint32_t *lines_end;
    int32_t bias, low_multiplier, high_multiplier, shift, zero;
    const uint32_t *lines;
    const int8_t *weights_end;
    int8_t *output;
    dim skipped;
} output_job;

/* clang-format off */

/* r2 and r3 are the weights, and `line` walks two pixels' terms. */
#define STEP_OF_TWO(line, whole, high) \
    "ldm " line "!, {r4, r5}\n muls r4, r2\n muls r5, r3\n adds r4, r5\n" \
    "add " whole ", r4\n asrs r4, #16\n adcs " high ", r4\n"

#define STORE_PIXEL(sum, line) \
    TIMES_FRACTION(sum) "ldr r5, [sp, #24]\n mov " sum ", r10\n" SHIFT_AND_SATURATE("r5", sum) \
    "ldm " line "!, {r5}\n add r5, lr\n strb r4, [r5]\n"

/* The low part is what the high one leaves of the whole. */
#define STORE_TWO(line, whole, high) \
    "lsls r4, " high ", #16\n negs r4, r4\n add r4, " whole "\n mov " whole ", " high "\n movs " high ", r4\n" \
    STORE_PIXEL(high, line) "mov " high ", " whole "\n" STORE_PIXEL(high, line)

/* r0 walks a line, whose sums are in r8 and r6, and r1 perhaps a second, with r9 and r7. r10 walks the weights, up to
 * r11. A step has so many bytes of code. */
#define OUTPUT_TILE(name, step_code, SECOND_STEP, SECOND_STORE) \
    ASSEMBLY void name(MAYBE_UNUSED const output_job *job) \
    { \
        __asm__ volatile( \
            SAVE_REGISTERS \
            "sub sp, #32\n mov r1, sp\n" \
            "ldm r0!, {r4-r7}\n stm r1!, {r4-r7}\n ldm r0!, {r4-r7}\n stm r1!, {r4-r7}\n" \
            "ldm r0, {r0-r3}\n mov r11, r1\n mov lr, r2\n" \
            "movs r4, #" step_code "\n muls r3, r4\n adr r4, 2f\n adds r4, r3\n mov r12, r4\n" \
            "1: ldr r4, [sp, #4]\n adds r1, r0, r4\n" \
            "ldr r6, [sp, #12]\n movs r7, r6\n lsls r4, r6, #16\n adds r4, r6\n mov r8, r4\n mov r9, r4\n" \
            "ldr r4, [sp, #0]\n mov r10, r4\n mov pc, r12\n" \
            ".balign 4\n 2:\n" \
            ".irp at, 0, 8, 16, 24, 32, 40, 48, 56\n" \
            "mov r4, r10\n movs r5, #\\at\n ldrsh r3, [r4, r5]\n sxtb r2, r3\n asrs r3, #8\n" \
            STEP_OF_TWO("r0", "r8", "r6") SECOND_STEP \
            ".endr\n" \
            "movs r4, #64\n add r10, r4\n cmp r10, r11\n beq 3f\n b 2b\n" \
            "3: ldr r2, [sp, #16]\n ldr r3, [sp, #20]\n ldr r4, [sp, #28]\n mov r10, r4\n" \
            STORE_TWO("r0", "r8", "r6") SECOND_STORE \
            "add sp, #32\n" \
            RESTORE_AND_RETURN); \
    }

OUTPUT_TILE(output_of_one_line, "24", "", "")
OUTPUT_TILE(output_of_lines, "38", STEP_OF_TWO("r1", "r9", "r7"),
            STORE_TWO("r1", "r9", "r7") "movs r0, r1\n ldr r4, [sp, #8]\n cmp r0, r4\n beq 4f\n b 1b\n 4:\n")

/* clang-format on */
/* The block whose biases start at `place` in their table, its factors at `factor`, and its outputs at `y`. */
ALWAYS_INLINE void multiply_block(const blocks_job *job, const int8_t *weights, dim place, dim factor, int8_t *y)
{
    const uint32_t *const odd_line = end_of_twos(job);
    output_job one;
    one.line_bytes = (job->steps + 1) * 8;
    one.lines_end = odd_line;
    one.zero = (job->rounding >> 1) + 128;
    one.skipped = -job->steps & 7;
    for (dim o = 0; o < outputs_of(job); o++) {
        one.weights = weights + 2 * o - one.skipped * STEP_BYTES;
        one.weights_end = weights + 2 * o + job->steps * STEP_BYTES;
        one.bias = job->biases[place + o];
        one.low_multiplier = job->multipliers[factor + o] & 0xffff;
        one.high_multiplier = job->multipliers[factor + o] >> 16;
        one.shift = -job->shifts[factor + o];
        one.output = y + o;
        one.lines = job->lines;
        if (odd_line != job->lines) output_of_lines(&one);
        one.lines = odd_line;
        if (odd_line != job->lines_end) output_of_one_line(&one);
    }
}
#else
/* So many outputs at once as leave their sums in registers. */
#if defined(__arm__) || defined(__XTENSA__) || defined(__i386__)
enum { TILE_OUTPUTS = 1 };
#else
enum { TILE_OUTPUTS = 2 };
#endif

/* For each output, the sums of two lines. */
typedef struct {
    uint32_t whole[TILE_OUTPUTS][2], high[TILE_OUTPUTS][2];
} tile_sums;

ALWAYS_INLINE void add_step(int lines, tile_sums *sums, const uint32_t *first, const uint32_t *second,
                            const int8_t *weights)
{
    const uint32_t x[2][2] = {{first[0], first[1]}, {second[0], second[1]}};
    UNROLL for (int o = 0; o < TILE_OUTPUTS; o++)
        UNROLL for (int i = 0; i < lines; i++) {
            const int32_t even = weights[2 * o], odd = weights[2 * o + 1];
            const uint32_t both = x[i][0] * (uint32_t)even + x[i][1] * (uint32_t)odd;
            sums->whole[o][i] += both;
            sums->high[o][i] += (uint32_t)((int32_t)(both + 0x8000) >> 16);
#if defined(__GNUC__) /* or else it would first make all the steps' products, which no registers hold */
            __asm__ volatile("" : "+r"(sums->whole[o][i]), "+r"(sums->high[o][i]));
#endif
        }
}

ALWAYS_INLINE void store_two(const blocks_job *job, dim place, dim factor, uint32_t whole, uint32_t high,
                             const uint32_t *offsets, int8_t *y)
{
    const uint32_t bias = (uint32_t)job->biases[place], sums[2] = {whole - (high << 16) + bias, high + bias};
    const int32_t multiplier = job->multipliers[factor], shift = job->shifts[factor], rounding = job->rounding;
    UNROLL for (int i = 0; i < 2; i++)
        y[(int32_t)offsets[i]] =
            (int8_t)half_as_int8(doubled_output(false, (int32_t)sums[i], multiplier, shift, rounding));
}

ALWAYS_INLINE void multiply_lines(int lines, const blocks_job *job, const uint32_t *line, const int8_t *w, dim place,
                                  dim factor, int8_t *y)
{
    const dim terms = 2 * job->steps;
    const uint32_t *x[2] = {line, line + (lines - 1) * (terms + 2)};
    tile_sums sums = {{{0}}, {{0}}};
    for (const uint32_t *end = line + (terms & -8); x[0] != end; x[0] += 8, x[1] += 8, w += 4 * STEP_BYTES)
        UNROLL for (int i = 0; i < 4; i++) add_step(lines, &sums, x[0] + 2 * i, x[1] + 2 * i, w + i * STEP_BYTES);
    ROLLED for (; x[0] != line + terms; x[0] += 2, x[1] += 2, w += STEP_BYTES) add_step(lines, &sums, x[0], x[1], w);
    UNROLL for (int o = 0; o < TILE_OUTPUTS; o++)
        UNROLL for (int i = 0; i < lines; i++)
            if (!o || !is_general(job) || place + o < job->outputs)
                store_two(job, place + o, factor + o, sums.whole[o][i], sums.high[o][i], x[i], y + o);
}

NOINLINE void multiply_block(const blocks_job *job, const int8_t *weights, dim place, dim factor, int8_t *y)
{
    keep_this_call();
    const uint32_t *const odd_line = end_of_twos(job);
    for (dim o = 0; o < outputs_of(job); o += TILE_OUTPUTS) {
        for (const uint32_t *line = job->lines; line != odd_line; line += 4 * (job->steps + 1))
            multiply_lines(2, job, line, weights + 2 * o, place + o, factor + o, y + o);
        if (job->has_odd_lines) multiply_lines(1, job, odd_line, weights + 2 * o, place + o, factor + o, y + o);
    }
}
#endif

NOINLINE void multiply_blocks(bool int16, const blocks_job *job)
{
    keep_this_call();
    (void)int16;
    const dim last = (dim)(job->last_output - job->output);
    const int8_t *weights = job->weights;
    for (dim c = 0, factor = 0; c < last + BLOCK_OUTPUTS; c += BLOCK_OUTPUTS, factor += job->factor_step) {
        multiply_block(job, weights, c, factor, job->output + min(c, last));
        weights += job->steps * STEP_BYTES;
    }
}
