/* Dot products for Arm's FPU, as float/plain_dots.h describes them. They add their terms in the same order.
 *
 * No instruction reads the result of the one before it, and `vldm` takes a cycle a value and one more. Each loop is
 * short, as the code cache of a microcontroller's flash may hold only 1 KiB. */
#pragma once

#include "float/quad.h"

#if defined(HAS_VFP)
#define HAS_FAST_DOTS

#define VFP_MULTIPLY(to, x, y) "vmul.f32 s" #to ", s" #x ", s" #y "\n"
#define VFP_ADD(sum, x) "vadd.f32 " #sum ", " #sum ", s" #x "\n"
#define VFP_LOAD(pointer, registers) "vldmia %[" #pointer "]!, {" #registers "}\n"

/* Four terms of two outputs. The inputs are in s0 to s3. */
#define VFP_FOUR_TERMS(w, sum, next_w, next_sum) \
    VFP_LOAD(w, s4-s7) VFP_LOAD(next_w, s8-s11) \
    VFP_MULTIPLY(4, 4, 0) VFP_MULTIPLY(8, 8, 0) VFP_ADD(sum, 4) VFP_ADD(next_sum, 8) \
    VFP_MULTIPLY(5, 5, 1) VFP_MULTIPLY(9, 9, 1) VFP_ADD(sum, 5) VFP_ADD(next_sum, 9) \
    VFP_MULTIPLY(6, 6, 2) VFP_MULTIPLY(10, 10, 2) VFP_ADD(sum, 6) VFP_ADD(next_sum, 10) \
    VFP_MULTIPLY(7, 7, 3) VFP_MULTIPLY(11, 11, 3) VFP_ADD(sum, 7) VFP_ADD(next_sum, 11)

#define VFP_FOUR_DOTS \
    "1:\n" VFP_LOAD(x, s0-s3) VFP_FOUR_TERMS(w0, %[a], w1, %[b]) VFP_FOUR_TERMS(w2, %[c], w3, %[d]) \
    "subs %[turns], #1\n bne 1b"

ALWAYS_INLINE quad four_dots(quad sums, const float *x, const float *const w[4], dim count)
{
    const float *w0 = w[0], *w1 = w[1], *w2 = w[2], *w3 = w[3];
    dim turns = count >> 2;
    if (turns)
        __asm__(VFP_FOUR_DOTS
                : [a] "+t"(sums.a), [b] "+t"(sums.b), [c] "+t"(sums.c), [d] "+t"(sums.d), [x] "+r"(x), [w0] "+r"(w0),
                  [w1] "+r"(w1), [w2] "+r"(w2), [w3] "+r"(w3), [turns] "+r"(turns)
                :
                : "s0", "s1", "s2", "s3", "s4", "s5", "s6", "s7", "s8", "s9", "s10", "s11", "cc", "memory");
    ROLLED for (dim left = count & 3; left; left--)
        sums = quad_fma_by((quad){*w0++, *w1++, *w2++, *w3++}, *x++, sums, 4);
    return sums;
}

/* A tile of two to four pixels. Pixel p has two inputs in s(2p) and s(2p + 1), and its sums from s(16 + 4p) on. One
 * output's weights are in s8 and s9. THIRD and FOURTH keep or drop the instructions of those pixels. */
#define VFP_KEEP(text) text
#define VFP_DROP(text)

#define VFP_TERM(THIRD, FOURTH, w, x0, x1, x2, x3, sum0, sum1, sum2, sum3) \
    VFP_MULTIPLY(10, x0, w) VFP_MULTIPLY(11, x1, w) THIRD(VFP_MULTIPLY(12, x2, w)) FOURTH(VFP_MULTIPLY(13, x3, w)) \
    VFP_ADD(sum0, 10) VFP_ADD(sum1, 11) THIRD(VFP_ADD(sum2, 12)) FOURTH(VFP_ADD(sum3, 13))
#define VFP_ONE_TERM(THIRD, FOURTH, w, ...) VFP_LOAD(w, s8) VFP_TERM(THIRD, FOURTH, 8, 0, 2, 4, 6, __VA_ARGS__)
#define VFP_TWO_TERMS(THIRD, FOURTH, w, ...) \
    VFP_LOAD(w, s8-s9) \
    VFP_TERM(THIRD, FOURTH, 8, 0, 2, 4, 6, __VA_ARGS__) VFP_TERM(THIRD, FOURTH, 9, 1, 3, 5, 7, __VA_ARGS__)
#define VFP_EACH_OUTPUT(TERMS, THIRD, FOURTH) \
    TERMS(THIRD, FOURTH, w0, s16, s20, s24, s28) TERMS(THIRD, FOURTH, w1, s17, s21, s25, s29) \
    TERMS(THIRD, FOURTH, w2, s18, s22, s26, s30) TERMS(THIRD, FOURTH, w3, s19, s23, s27, s31)

/* Loads or stores the sums. It takes %[x0] for their address. */
#define VFP_NEXT_SUMS(move, registers) "add %[x0], %[x0], %[pitch]\n" move " %[x0], {" #registers "}\n"
#define VFP_SUMS(move, THIRD, FOURTH) \
    "mov %[x0], %[sums]\n" move " %[x0], {s16-s19}\n" VFP_NEXT_SUMS(move, s20-s23) \
    THIRD(VFP_NEXT_SUMS(move, s24-s27)) FOURTH(VFP_NEXT_SUMS(move, s28-s31))

#define VFP_TILE(THIRD, FOURTH) \
    __asm__ volatile( \
        VFP_SUMS("vldmia", THIRD, FOURTH) \
        "ldr %[x0], [%[x3]]\n ldr %[x1], [%[x3], #4]\n" THIRD("ldr %[x2], [%[x3], #8]\n") FOURTH("ldr %[x3], [%[x3], #12]\n") \
        "subs %[count], #2\n blt 2f\n" \
        "1:\n" VFP_LOAD(x0, s0-s1) VFP_LOAD(x1, s2-s3) THIRD(VFP_LOAD(x2, s4-s5)) FOURTH(VFP_LOAD(x3, s6-s7)) \
        VFP_EACH_OUTPUT(VFP_TWO_TERMS, THIRD, FOURTH) \
        "subs %[count], #2\n bge 1b\n" \
        "2: tst %[count], #1\n beq 3f\n" \
        VFP_LOAD(x0, s0) VFP_LOAD(x1, s2) THIRD(VFP_LOAD(x2, s4)) FOURTH(VFP_LOAD(x3, s6)) \
        VFP_EACH_OUTPUT(VFP_ONE_TERM, THIRD, FOURTH) \
        "3:\n" VFP_SUMS("vstmia", THIRD, FOURTH) \
        : [x0] "=&r"(x0), [x1] "=&r"(x1), [x2] "=&r"(x2), [x3] "+&r"(x), [w0] "+&r"(w0), [w1] "+&r"(w1), \
          [w2] "+&r"(w2), [w3] "+&r"(w3), [count] "+&r"(count) \
        : [sums] "r"(sums), [pitch] "i"(SUMS_PITCH * sizeof(float)) \
        : "s0", "s1", "s2", "s3", "s4", "s5", "s6", "s7", "s8", "s9", "s10", "s11", "s12", "s13", "s16", "s17", "s18", \
          "s19", "s20", "s21", "s22", "s23", "s24", "s25", "s26", "s27", "s28", "s29", "s30", "s31", "cc", "memory")

ALWAYS_INLINE void add_tile_of_dots(float *sums, const float *const *x, dim pixels, const float *const w[4], dim count)
{
    const float *x0, *x1, *x2, *w0 = w[0], *w1 = w[1], *w2 = w[2], *w3 = w[3];
    if (pixels == 4)
        VFP_TILE(VFP_KEEP, VFP_KEEP);
    else if (pixels == 3)
        VFP_TILE(VFP_KEEP, VFP_DROP);
    else if (pixels == 2)
        VFP_TILE(VFP_DROP, VFP_DROP);
    else
        quad_store(sums, four_dots(quad_load(sums, 4), x[0], w, count), 4);
}

#endif

#include "float/plain_dots.h"
