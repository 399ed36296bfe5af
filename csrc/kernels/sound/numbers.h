/* The arithmetic of the FFT: on vectors of floats, or if `fixed` on 32-bit integers. That flag is always a constant,
 * so only one member of a value is ever computed.
 *
 * A fixed factor has 31 bits of fraction, and a product keeps its high word. So it comes out `halved`. */
#pragma once

#include "products.h"

typedef struct {
    vec real;
    int32_t whole;
} fft_value;

typedef struct {
    fft_value re, im;
} phasor;

ALWAYS_INLINE fft_value as_real(vec x) { return (fft_value){x, 0}; }
ALWAYS_INLINE fft_value as_whole(int32_t x) { return (fft_value){vec_zero(), x}; }

ALWAYS_INLINE void *values_from(bool fixed, void *numbers, dim index)
{
    return (int32_t *)numbers + (fixed ? index : index * VEC_LANES);
}

ALWAYS_INLINE fft_value value_in(bool fixed, void *numbers, dim index)
{
    const void *place = values_from(fixed, numbers, index);
    return fixed ? as_whole(*(const int32_t *)place) : as_real(vec_load(place));
}

ALWAYS_INLINE void put_value(bool fixed, void *numbers, dim index, fft_value x)
{
    void *place = values_from(fixed, numbers, index);
    if (fixed)
        *(int32_t *)place = x.whole;
    else
        vec_store(place, x.real);
}

/* A table has one value for all lanes. */
ALWAYS_INLINE fft_value factor_in(bool fixed, const void *table, dim index)
{
    return fixed ? as_whole(((const int32_t *)table)[index]) : as_real(vec_splat(((const float *)table)[index]));
}

ALWAYS_INLINE fft_value root_half(bool fixed)
{
    return fixed ? as_whole(1518500250) : as_real(vec_splat(0.707106781f));
}

ALWAYS_INLINE fft_value plus(bool fixed, fft_value a, fft_value b)
{
    return fixed ? as_whole(a.whole + b.whole) : as_real(a.real + b.real);
}

ALWAYS_INLINE fft_value minus(bool fixed, fft_value a, fft_value b)
{
    return fixed ? as_whole(a.whole - b.whole) : as_real(a.real - b.real);
}

ALWAYS_INLINE fft_value halved(bool fixed, fft_value x) { return fixed ? as_whole(x.whole >> 1) : x; }

/* A Cortex-M takes three cycles for a fused multiply-add, and two for the pair. */
ALWAYS_INLINE vec unfused(vec x)
{
#if VEC_LANES == 1 && defined(__ARM_FP) && defined(__arm__) && defined(__GNUC__)
    __asm__("" : "+t"(x));
#endif
    return x;
}

/* Integers share a microcontroller's few registers with addresses. These two keep a compiler from starting on later
 * values, or from using a pointer, so early that it must spill others. */
ALWAYS_INLINE void finish_first(bool fixed)
{
    if (fixed) keep_this_call();
}

ALWAYS_INLINE void *not_before_here(bool fixed, const void *pointer)
{
    return (void *)(fixed ? unforeseen((uintptr_t)pointer) : (uintptr_t)pointer);
}

ALWAYS_INLINE fft_value times_factor(bool fixed, fft_value x, fft_value factor)
{
    return fixed ? as_whole(upper_product(x.whole, factor.whole)) : as_real(unfused(x.real * factor.real));
}

ALWAYS_INLINE fft_value plus_times(bool fixed, fft_value sum, fft_value x, fft_value factor)
{
    if (fixed) return as_whole(plus_product(sum.whole, x.whole, factor.whole));
    return plus(fixed, sum, times_factor(fixed, x, factor));
}

ALWAYS_INLINE fft_value minus_times(bool fixed, fft_value sum, fft_value x, fft_value factor)
{
    if (fixed) return as_whole(minus_product(sum.whole, x.whole, factor.whole));
    return minus(fixed, sum, times_factor(fixed, x, factor));
}

ALWAYS_INLINE phasor rotated(bool fixed, phasor x, phasor by)
{
    return (phasor){minus_times(fixed, times_factor(fixed, x.re, by.re), x.im, by.im),
                    plus_times(fixed, times_factor(fixed, x.im, by.re), x.re, by.im)};
}

/* a + x * factor, and a - x * factor. For integers, the second follows from the first in one instruction. */
ALWAYS_INLINE void sum_and_gap(bool fixed, fft_value a, fft_value x, fft_value factor, fft_value *sum, fft_value *gap)
{
    if (fixed) {
        *sum = plus_times(fixed, a, x, factor);
        *gap = as_whole(2 * a.whole - sum->whole);
        return;
    }
    const fft_value b = times_factor(fixed, x, factor);
    *sum = plus(fixed, a, b);
    *gap = minus(fixed, a, b);
}

/* The same for a rotation. */
ALWAYS_INLINE void phasor_sum_and_gap(bool fixed, phasor a, phasor x, phasor by, phasor *sum, phasor *gap)
{
    if (fixed) {
        sum->re = minus_times(fixed, plus_times(fixed, a.re, x.re, by.re), x.im, by.im);
        sum->im = plus_times(fixed, plus_times(fixed, a.im, x.im, by.re), x.re, by.im);
        *gap = (phasor){as_whole(2 * a.re.whole - sum->re.whole), as_whole(2 * a.im.whole - sum->im.whole)};
        return;
    }
    const phasor b = rotated(fixed, x, by);
    *sum = (phasor){plus(fixed, a.re, b.re), plus(fixed, a.im, b.im)};
    *gap = (phasor){minus(fixed, a.re, b.re), minus(fixed, a.im, b.im)};
}
