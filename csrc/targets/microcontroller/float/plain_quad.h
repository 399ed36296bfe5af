/* A quad is four floats side by side. This is one in a core's plain registers, unless the target has vectors.
 *
 * `n` says how many of them to load or store: 4, or what `lanes_for` gives. */
#pragma once

#include "kernels/kernel.h"

#if defined(__GNUC__) && defined(__arm__) && defined(__ARM_FP) && (__ARM_FP & 4)
#define HAS_VFP
#endif

/* The most rows of a tile. Without an FPU, more than one would only crowd the registers. */
#if defined(__SOFTFP__) || defined(__XTENSA_SOFT_FLOAT__) ||                                                           \
    (defined(__riscv) && !defined(__riscv_flen) && !defined(__riscv_zfinx))
enum { FLOAT_ROWS = 1 };
#else
enum { FLOAT_ROWS = 4 };
#endif

/* The outputs whose sums a pixel keeps on the stack. */
#if defined(SHORT_OF_STACK)
enum { SUMS_PITCH = 12 };
#else
enum { SUMS_PITCH = 16 };
#endif

#if !defined(HAS_QUAD_VECTORS)

typedef struct {
    float a, b, c, d;
} quad;

/* How many to take next, of fewer than 4 that are left. */
ALWAYS_INLINE dim lanes_for(dim left) { return (void)left, 1; }

ALWAYS_INLINE quad quad_splat(float x) { return (quad){x, x, x, x}; }

ALWAYS_INLINE quad quad_load(const float *p, dim n)
{
    if (n < 4) return (quad){p[0], 0, 0, 0};
#if defined(HAS_VFP) /* a load that follows another takes one cycle, and not two */
    float a, b, c, d;
    __asm__("vldr %0, [%4]\n vldr %1, [%4, #4]\n vldr %2, [%4, #8]\n vldr %3, [%4, #12]"
            : "=t"(a), "=t"(b), "=t"(c), "=t"(d)
            : "r"(p), "m"(*(const float (*)[4])p));
    return (quad){a, b, c, d};
#else
    return (quad){p[0], p[1], p[2], p[3]};
#endif
}

ALWAYS_INLINE void quad_store(float *p, quad x, dim n)
{
    p[0] = x.a;
    if (n < 4) return;
    p[1] = x.b;
    p[2] = x.c;
    p[3] = x.d;
}

ALWAYS_INLINE quad quad_add(quad x, quad y) { return (quad){x.a + y.a, x.b + y.b, x.c + y.c, x.d + y.d}; }
ALWAYS_INLINE quad quad_subtract(quad x, quad y) { return (quad){x.a - y.a, x.b - y.b, x.c - y.c, x.d - y.d}; }
ALWAYS_INLINE quad quad_multiply(quad x, quad y) { return (quad){x.a * y.a, x.b * y.b, x.c * y.c, x.d * y.d}; }

/* Adds two products to two sums. On a Cortex-M4 `vfma` takes three cycles, but `vmul` and `vadd` one each, as long as
 * neither waits for the instruction just before it. */
ALWAYS_INLINE void add_two_products(float *sum, float x, float y, float *next_sum, float next_x, float next_y)
{
#if defined(HAS_VFP)
    float product, next_product;
    __asm__("vmul.f32 %2, %4, %5\n vmul.f32 %3, %6, %7\n vadd.f32 %0, %0, %2\n vadd.f32 %1, %1, %3"
            : "+t"(*sum), "+t"(*next_sum), "=&t"(product), "=&t"(next_product)
            : "t"(x), "t"(y), "t"(next_x), "t"(next_y));
#else
    *sum += x * y;
    *next_sum += next_x * next_y;
#endif
}

/* x * y + sum */
ALWAYS_INLINE quad quad_fma(quad x, quad y, quad sum, dim n)
{
    if (n < 4) return (quad){x.a * y.a + sum.a, 0, 0, 0};
    add_two_products(&sum.a, x.a, y.a, &sum.b, x.b, y.b);
    add_two_products(&sum.c, x.c, y.c, &sum.d, x.d, y.d);
    return sum;
}

ALWAYS_INLINE quad quad_fma_by(quad x, float y, quad sum, dim n) { return quad_fma(x, quad_splat(y), sum, n); }

/* A NaN comes through both. */
ALWAYS_INLINE quad quad_at_least(quad x, float low)
{
    return (quad){vec_max(low, x.a), vec_max(low, x.b), vec_max(low, x.c), vec_max(low, x.d)};
}

ALWAYS_INLINE quad quad_at_most(quad x, float high)
{
    return (quad){vec_min(high, x.a), vec_min(high, x.b), vec_min(high, x.c), vec_min(high, x.d)};
}

#endif
