/* The DSP instructions' tile: two pixels by four outputs.
 *
 * A step has a word of terms for each pixel, and a word of weights for each two outputs, with a half for each term.
 *
 * In a regular layer with int8 terms, the weights borrow: a half is 256 times the odd output's weight plus the even
 * one's. The word as it is loaded then gives 256 * odd + even, which saves unpacking its odd bytes. Where a half or a
 * sum would overflow, or there are fewer than four outputs, the general tile takes weights that do not borrow. */
#pragma once

#include "bytes.h"
#include "conv_job.h"
#include "conv_lines.h"

enum { BORROWS = 1 };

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

#if HAS_ASSEMBLY
/* clang-format off */

/* After a tile's first step, a loop takes `turn` steps at a time, of which its first turn skips from one to all. A turn
 * is as long as lets all this code stay in 1 KiB of cache, and each of its steps has `step_code` bytes, or the first 4 more.
 *
 * The stack has a block's numbers, and above them the job, in which some members give way to others: */
#define AT_BIASES "0"
#define AT_MULTIPLIERS "16"
#define AT_SHIFTS "32"        /* to the right, less 1 */
#define AT_FIRST_WEIGHTS "36" /* those of the first step */
#define AT_LOOP_WEIGHTS "44"  /* r1 in the first turn, and in the last */
#define AT_JOB "52"
#define AT_OUTPUT AT_JOB " + 16"
#define AT_LINES AT_JOB " + 36"  /* r0 before the first line, and after the last */
#define AT_ROUNDING AT_JOB " + 44"
#define AT_IS_SIGNED AT_JOB " + 48"
#define AT_SKIPPED AT_JOB " + 52" /* in bytes of weights */
#define AT_LINE_STEP AT_JOB " + 56"
#define AT_ENTRY AT_JOB " + 60"
#define AT_OUTPUTS AT_JOB " + 64" /* the general tile's second argument */

#define OPEN_JOB(turn, step_code) \
    "push {r1, r4-r11, lr}\n" \
    "ldr r1, [r0, #28]\n subs r1, #1\n movs r2, #" turn "\n udiv r3, r1, r2\n mla r3, r3, r2, r2\n subs r1, r3, r1\n" \
    "adr r3, 3f\n movs r2, #" step_code "\n mla r3, r1, r2, r3\n adds r3, #4 + 1\n" \
    "lsls r1, #3\n rsb r2, r1, #8 * " turn " + 16\n push {r1-r3}\n" \
    "ldm r0, {r0-r12}\n lsls r7, #3\n sub r9, #8 * " turn " + 8\n sub r10, #8 * " turn " + 8\n push {r0-r12}\n"

/* Reading flash takes long, so the weights at r0, of r7 bytes, may be copied to the room at r8. */
#define COPY_WEIGHTS \
    "cmp r8, #0\n beq 6f\n mov r1, r8\n add lr, r0, r7\n lsls r2, r7, #28\n" \
    "itt mi\n ldmmi r0!, {r2, r3}\n stmmi r1!, {r2, r3}\n itt cs\n ldmcs r0!, {r2-r5}\n stmcs r1!, {r2-r5}\n" \
    "5: ldm r0!, {r2-r5, r9-r12}\n stm r1!, {r2-r5, r9-r12}\n cmp r0, lr\n bne 5b\n" \
    "mov r0, r8\n 6:\n"

/* It moves the job on to the next block. `adjust` changes the multipliers in r2 to r5, and the shifts in r6. */
#define OPEN_BLOCK(turn, adjust) \
    "1: ldr r0, [sp]\n ldr r7, [sp, #28]\n ldr r8, [sp, #32]\n adds r1, r0, r7\n str r1, [sp]\n" \
    COPY_WEIGHTS \
    "ldr r1, [sp, #" AT_SKIPPED " - " AT_JOB "]\n ldr r8, [r0]\n ldr r9, [r0, #4]\n" \
    "adds r0, #8\n sub r10, r0, r1\n add r7, r0\n sub r11, r7, #8 * " turn " + 8\n" \
    "ldr r0, [sp, #4]\n ldr r1, [sp, #8]\n ldr r7, [sp, #12]\n ldr r12, [sp, #24]\n" \
    "ldm r1, {r2-r5}\n ldr r6, [r7]\n mvns r6, r6\n" adjust \
    "add r1, r1, r12, lsl #2\n add r7, r12\n str r1, [sp, #8]\n str r7, [sp, #12]\n push {r2-r6, r8-r11}\n" \
    "ldm r0!, {r2-r5}\n str r0, [sp, #" AT_JOB " - 12]\n push {r2-r5}\n" \
    "ldr r0, [sp, #" AT_LINES "]\n"

/* r0 walks the lines and r1 the weights. The first pixel's sums are r6 to r9, and the second's r10 to r12 and lr. */
#define FIRST_STEP(turn, LOAD_BIASES, PRODUCTS) \
    "2: ldr r2, [r0, #8 * " turn " + 8]\n ldr r3, [r0, #8 * " turn " + 12]\n ldr r9, [sp, #" AT_LINE_STEP "]\n" \
    "ldr r1, [sp, #" AT_LOOP_WEIGHTS "]\n ldr r4, [sp, #" AT_FIRST_WEIGHTS "]\n" LOAD_BIASES "add r0, r9\n" PRODUCTS \
    "ldr pc, [sp, #" AT_ENTRY "]\n"

#define END_TURN "ldr r2, [sp, #" AT_LOOP_WEIGHTS " + 4]\n cmp r1, r2\n bne 3b\n"

#define EACH_SUM(DO, a, b, c, d) \
    DO("r6", a) DO("r10", a) DO("r7", b) DO("r11", b) DO("r8", c) DO("r12", c) DO("r9", d) DO("lr", d)
#define SHIFT_SUM(sum, bits) "asr " sum ", " sum ", " bits "\n add " sum ", r5\n"
#define STORE_PIXEL(STORE, pixel, a, b, c, d) STORE(a, pixel, "0") STORE(b, pixel, "1") STORE(c, pixel, "2") STORE(d, pixel, "3")
#define STORE_ALL(STORE) STORE_PIXEL(STORE, "r4", "r6", "r7", "r8", "r9") STORE_PIXEL(STORE, "r5", "r10", "r11", "r12", "lr")
#define STORE_SOME(STORE) \
    "ldr r3, [sp, #" AT_OUTPUTS "]\n" STORE("r6", "r4", "0") STORE("r10", "r5", "0") \
    "cmp r3, #2\n blo 9f\n" STORE("r7", "r4", "1") STORE("r11", "r5", "1") \
    "beq 9f\n" STORE("r8", "r4", "2") STORE("r12", "r5", "2") \
    "cmp r3, #3\n beq 9f\n" STORE("r9", "r4", "3") STORE("lr", "r5", "3") "9:\n"

#define CLOSE_TILE(turn, stores, size) \
    "ldrb r1, [sp, #" AT_SHIFTS "]\n ldrb r2, [sp, #" AT_SHIFTS " + 1]\n ldrb r3, [sp, #" AT_SHIFTS " + 2]\n ldrb r4, [sp, #" AT_SHIFTS " + 3]\n" \
    "ldr r5, [sp, #" AT_ROUNDING "]\n" EACH_SUM(SHIFT_SUM, "r1", "r2", "r3", "r4") \
    "ldr r4, [r0, #8 * " turn "]\n ldr r5, [r0, #8 * " turn " + 4]\n ldr r1, [sp, #" AT_OUTPUT "]\n ldr r2, [sp, #" AT_LINES " + 4]\n" \
    "add r4, r1\n add r5, r1\n" stores \
    "cmp r0, r2\n bne 2b\n" \
    "add sp, #" AT_JOB "\n ldr r2, [sp, #20]\n cmp r1, r2\n beq 7f\n" \
    "adds r1, #4 * " size "\n cmp r1, r2\n it hi\n movhi r1, r2\n str r1, [sp, #16]\n b 1b\n" \
    "7: add sp, #68\n pop {r4-r11, pc}\n"

/* The weights are r4 and r5. In the first step, each sum starts from another register. */
#define INT8_PRODUCTS(r6, r7, r8, r9, r10, r11, r12, lr) \
    "smlad r7, r2, r4, " r7 "\n smlad r11, r3, r4, " r11 "\n sxtb16 r4, r4\n smlad r6, r2, r4, " r6 "\n smlad r10, r3, r4, " r10 "\n" \
    "smlad r9, r2, r5, " r9 "\n smlad lr, r3, r5, " lr "\n sxtb16 r5, r5\n smlad r8, r2, r5, " r8 "\n smlad r12, r3, r5, " r12 "\n"
#define INT8_STEP INT8_PRODUCTS("r6", "r7", "r8", "r9", "r10", "r11", "r12", "lr")
#define DOUBLE_MULTIPLIERS "lsls r2, #1\n lsls r3, #1\n lsls r4, #1\n lsls r5, #1\n"
#define TIMES_FRACTION(sum, multiplier) "smmlar " sum ", " sum ", " multiplier ", " sum "\n"
#define LESS_IF_NEGATIVE(sum, unused) "add " sum ", " sum ", " sum ", asr #31\n"
#define STORE_INT8(sum, pixel, o) "ssat " sum ", #8, " sum ", asr #1\n strb " sum ", [" pixel ", #" o "]\n"

ASSEMBLY void int8_blocks(MAYBE_UNUSED const blocks_job *job)
{
    __asm__ volatile(
        OPEN_JOB("10", "48")
        OPEN_BLOCK("10", DOUBLE_MULTIPLIERS)
        FIRST_STEP("10", "ldr r5, [sp, #" AT_FIRST_WEIGHTS " + 4]\n ldr r10, [sp, #" AT_BIASES "]\n ldr r12, [sp, #" AT_BIASES " + 8]\n",
                   INT8_PRODUCTS("r10", "r10", "r12", "r12", "r10", "r10", "r12", "r12"))
        ".balign 4\n"
        "3: ldr r2, [r0, #80]!\n ldr r4, [r1, #80]!\n ldr.n r3, [r0, #4]\n ldr.n r5, [r1, #4]\n" INT8_STEP
        ".irp at, 8, 16, 24, 32, 40, 48, 56, 64, 72\n"
        "ldr.n r2, [r0, #\\at]\n ldr.n r3, [r0, #\\at + 4]\n ldr.n r4, [r1, #\\at]\n ldr.n r5, [r1, #\\at + 4]\n" INT8_STEP
        ".endr\n"
        END_TURN
        "subs r7, r6\n sub r11, r10\n sub r9, r8\n sub lr, r12\n"
        "ldr r1, [sp, #" AT_BIASES " + 4]\n ldr r5, [sp, #" AT_BIASES " + 12]\n"
        "ldr r2, [sp, #" AT_MULTIPLIERS "]\n ldr r3, [sp, #" AT_MULTIPLIERS " + 4]\n ldr r4, [sp, #" AT_MULTIPLIERS " + 8]\n"
        "add r7, r1, r7, asr #8\n add r11, r1, r11, asr #8\n add r9, r5, r9, asr #8\n add lr, r5, lr, asr #8\n"
        "ldr r5, [sp, #" AT_MULTIPLIERS " + 12]\n ldr r1, [sp, #" AT_IS_SIGNED "]\n"
        EACH_SUM(TIMES_FRACTION, "r2", "r3", "r4", "r5")
        "cmp r1, #0\n bne 8f\n 4:\n"
        CLOSE_TILE("10", STORE_ALL(STORE_INT8), "1")
        "8:\n" EACH_SUM(LESS_IF_NEGATIVE, "", "", "", "") "b 4b\n");
}

/* The first word of weights is r4, and `next` loads the second. */
#define INT16_PRODUCTS(next, r6, r7, r8, r9) \
    "sxtb16 r5, r4\n smlad r6, r2, r5, " r6 "\n smlad r10, r3, r5, r10\n" \
    "sxtb16 r5, r4, ror #8\n smlad r7, r2, r5, " r7 "\n smlad r11, r3, r5, r11\n" next \
    "sxtb16 r5, r4\n smlad r8, r2, r5, " r8 "\n smlad r12, r3, r5, r12\n" \
    "sxtb16 r5, r4, ror #8\n smlad r9, r2, r5, " r9 "\n smlad lr, r3, r5, lr\n"
#define INT16_STEP(at) INT16_PRODUCTS("ldr.n r4, [r1, #" at " + 4]\n", "r6", "r7", "r8", "r9")
#define TIMES_SHORT_FRACTION(sum, multiplier) "smmul " sum ", " sum ", " multiplier "\n"
#define NOT_NEGATIVE(sum, unused) "bic " sum ", " sum ", " sum ", asr #31\n"
#define STORE_INT16(sum, pixel, o) "ssat " sum ", #16, " sum ", asr #1\n strh " sum ", [" pixel ", #2 * " o "]\n"

/* It unpacks all weights. `ending` takes the sums through the multipliers in r2 to r5, and r1 says if they are signed. */
#define UNPACKING_TILE(adjust, ending, stores, size) \
    OPEN_JOB("8", "56") \
    OPEN_BLOCK("8", adjust) \
    FIRST_STEP("8", "ldr r10, [sp, #" AT_BIASES "]\n ldr r11, [sp, #" AT_BIASES " + 4]\n" \
                    "ldr r12, [sp, #" AT_BIASES " + 8]\n ldr lr, [sp, #" AT_BIASES " + 12]\n", \
               INT16_PRODUCTS("ldr r4, [sp, #" AT_FIRST_WEIGHTS " + 4]\n", "r10", "r11", "r12", "lr")) \
    ".balign 4\n" \
    "3: ldr r2, [r0, #64]!\n ldr r4, [r1, #64]!\n ldr.n r3, [r0, #4]\n" INT16_STEP("0") \
    ".irp at, 8, 16, 24, 32, 40, 48, 56\n" \
    "ldr.n r2, [r0, #\\at]\n ldr.n r3, [r0, #\\at + 4]\n ldr.n r4, [r1, #\\at]\n" INT16_STEP("\\at") \
    ".endr\n" \
    END_TURN \
    "ldr r2, [sp, #" AT_MULTIPLIERS "]\n ldr r3, [sp, #" AT_MULTIPLIERS " + 4]\n ldr r4, [sp, #" AT_MULTIPLIERS " + 8]\n" \
    "ldr r5, [sp, #" AT_MULTIPLIERS " + 12]\n ldr r1, [sp, #" AT_IS_SIGNED "]\n" \
    ending \
    CLOSE_TILE("8", stores, size)

#define INT16_TILE(STORES) \
    UNPACKING_TILE("sub r6, r6, #0x01010101\n", \
                   EACH_SUM(TIMES_SHORT_FRACTION, "r2", "r3", "r4", "r5") \
                   "cbnz r1, 4f\n" EACH_SUM(NOT_NEGATIVE, "", "", "", "") "4:\n", \
                   STORES(STORE_INT16), "2")

ASSEMBLY void int16_blocks(MAYBE_UNUSED const blocks_job *job) { __asm__ volatile(INT16_TILE(STORE_ALL)); }

ASSEMBLY void general_int16_blocks(MAYBE_UNUSED const blocks_job *job, MAYBE_UNUSED dim outputs)
{
    __asm__ volatile(INT16_TILE(STORE_SOME));
}

ASSEMBLY void general_int8_blocks(MAYBE_UNUSED const blocks_job *job, MAYBE_UNUSED dim outputs)
{
    __asm__ volatile(
        UNPACKING_TILE(DOUBLE_MULTIPLIERS,
                       EACH_SUM(TIMES_FRACTION, "r2", "r3", "r4", "r5")
                       "cbz r1, 4f\n" EACH_SUM(LESS_IF_NEGATIVE, "", "", "", "") "4:\n",
                       STORE_SOME(STORE_INT8), "1"));
}

/* clang-format on */
ALWAYS_INLINE void multiply_blocks(bool int16, const blocks_job *job)
{
    if (is_general(job))
        (int16 ? general_int16_blocks : general_int8_blocks)(job, job->outputs);
    else
        int16 ? int16_blocks(job) : int8_blocks(job);
}
#else
INLINE void multiply_blocks(bool int16, const blocks_job *job) { (void)int16, (void)job; }
#endif
