/* The vector layer of the integer kernels, over `ivec`. Include it before any other header of ours.
 * Each instruction set's header, beside this one, has:
 *
 *   ivec_max(a, b), ivec_min(a, b)
 *   ivec_high_product(x, m)         (x * m + 2^30) >> 31, for m >= 0
 *   ivec_load_int8, ivec_store_int8 the first n values, or a whole vector; those stored are within an int8's range
 *   ivec_dot(sums, weights, terms)  each lane's sum, plus the products of the terms in that lane's two words
 *
 * A word has DOT_TERMS terms: four bytes, or two 16-bit halves. Weights are stored as bytes, so for halves there are
 *
 *   ivec_pair(weights, pair)        the first or the second two bytes of each word, widened
 *   widen_bytes(from, to, count)
 *
 * Where HAS_WIDE_FACTOR is 1, ivec_store_int8 saturates, and both roundings of a factor join its 64-bit product:
 *
 *   wide_factor_of(m, right)        for x * m + 2^30 + 2^(30 + right)
 *   ivec_wide_product(x, f, bits)   that, shifted right by 31 or 32 bits
 *   ivec_store_four(to, v, zero, ..)four whole vectors, plus a zero point, each as saturated bytes at its own place;
 *                                   or with `adjoin`, all at the first
 *
 * Where HAS_DOT_EXTENSION is 1, some processors also have ivec_dot_extended, which takes four bytes.
 * Bytes as terms have BYTE_OFFSET added: 128 where the instruction takes them unsigned. */
#pragma once
#define TIML_INTEGER_VEC_H /* x86.h asks */

#include "simd/vec.h"

typedef int32_t unaligned_ivec __attribute__((vector_size(4 * VEC_LANES), aligned(1), may_alias));

INLINE ivec ivec_load(const void *p) { return *(const unaligned_ivec *)p; }
INLINE void ivec_store(void *p, ivec v) { *(unaligned_ivec *)p = v; }

#include TIML_SIMD_HEADER

INLINE ivec ivec_clamp(ivec x, ivec low, ivec high) { return ivec_min(high, ivec_max(low, x)); }

/* For x > 0. */
INLINE int leading_zeros(uint64_t x) { return __builtin_clzll(x); }

/* Sums and shifts that wrap, as the instructions do. */
INLINE ivec ivec_add(ivec a, ivec b) { return (ivec)((uvec)a + (uvec)b); }
INLINE ivec ivec_shift_left(ivec a, ivec bits) { return (ivec)((uvec)a << (uvec)bits); }
