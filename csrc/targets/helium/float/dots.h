/* Dot products for Helium, as float/plain_dots.h describes them. Vectors run along the terms. */
#pragma once

#include "float/quad.h"

#if defined(HAS_QUAD_VECTORS)
#define HAS_FAST_DOTS

/* GCC makes no loops with a predicated tail, and reads a vector's lanes only through the core's registers. */
#define HELIUM_PRODUCTS(sum, w) "vldrw.u32 q5, [%[" #w "]], #16\n vfma.f32 " #sum ", q4, q5\n"
#define HELIUM_TOTAL(total, a, b, c, d) \
    "vadd.f32 " #a ", " #a ", " #b "\n vadd.f32 " #c ", " #c ", " #d "\n vadd.f32 " #total ", " #a ", " #c "\n"

#define HELIUM_FOUR_DOTS \
    "vmov.i32 q0, #0\n vmov.i32 q1, #0\n vmov.i32 q2, #0\n vmov.i32 q3, #0\n" \
    "dlstp.32 lr, %[count]\n" \
    "1: vldrw.u32 q4, [%[x]], #16\n" \
    HELIUM_PRODUCTS(q0, w0) HELIUM_PRODUCTS(q1, w1) HELIUM_PRODUCTS(q2, w2) HELIUM_PRODUCTS(q3, w3) \
    "letp lr, 1b\n" \
    HELIUM_TOTAL(s0, s0, s1, s2, s3) HELIUM_TOTAL(s1, s4, s5, s6, s7) \
    HELIUM_TOTAL(s2, s8, s9, s10, s11) HELIUM_TOTAL(s3, s12, s13, s14, s15) \
    "vadd.f32 %q[sums], %q[sums], q0"

ALWAYS_INLINE quad four_dots(quad sums, const float *x, const float *const w[4], dim count)
{
    const float *w0 = w[0], *w1 = w[1], *w2 = w[2], *w3 = w[3];
    __asm__(HELIUM_FOUR_DOTS
            : [sums] "+w"(sums), [x] "+r"(x), [w0] "+r"(w0), [w1] "+r"(w1), [w2] "+r"(w2), [w3] "+r"(w3)
            : [count] "r"(count)
            : "q0", "q1", "q2", "q3", "q4", "q5", "lr", "memory");
    return sums;
}

ALWAYS_INLINE void add_tile_of_dots(float *sums, const float *const *x, dim pixels, const float *const w[4], dim count)
{
    ROLLED for (dim p = 0; p < pixels; p++, sums += SUMS_PITCH)
        vstrwq_f32(sums, four_dots(vldrwq_f32(sums), x[p], w, count));
}

#endif

#include "float/plain_dots.h"
