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
 * These work within each 16 bytes of a vector, as the instructions do:
 *
 *   ivec_zip(a, b, size, upper)     the lower or upper eight bytes of the two, in turns of 1 or 2; for the extension
 * only ivec_packed(v, limits)          four vectors' lanes as bytes, each plus a zero point and within its limits
 *   ivec_join_halves(a, b, upper)   the lower or upper four 16-bit values of the two, as ivec_dot_halves takes them
 *   ivec_dot_halves(sums, w, x)     each lane's sum, plus the products of its two pairs
 *
 * These load or store:
 *
 *   ivec_load_once(p)               a load for several instructions, which the compiler must not repeat in each
 *   ivec_load_int16, ivec_store_int16  as for int8
 *   ivec_widened(p)                 half a vector of bytes, as 16-bit values
 *   ivec_store_piece(p, v, size, index, n)  the first n bytes of one of a vector's pieces, each of a constant `size`
 *
 * A factor below a half, m / 2^(31 + right), is prepared for one of the roundings below:
 *
 *   wide_factor_of(m, right, how), ivec_scaled(x, f, how)
 *
 * Where HAS_FLOAT_FACTOR is 1, floats are quicker if `right` is at most FLOAT_FACTOR_SHIFT. They round twice, and are
 * exact for results of up to 256 in size:
 *
 *   float_factor_of(m, right), ivec_scaled_in_floats(x, f, how)
 *
 * Where HAS_DOT_EXTENSION is 1, processors for which has_dot_extension() holds also have ivec_dot_extended, which takes
 * four bytes. Bytes as terms have BYTE_OFFSET added: 128 where the instruction takes them unsigned. Where DOT_TERMS is
 * 2 as well, ivec_dot_halves_extended is a quicker ivec_dot. */
#pragma once
#define TIML_INTEGER_VEC_H /* x86.h asks */

#include "simd/vec.h"

typedef int32_t unaligned_ivec __attribute__((vector_size(4 * VEC_LANES), aligned(1), may_alias));

INLINE ivec ivec_load(const void *p) { return *(const unaligned_ivec *)p; }
INLINE void ivec_store(void *p, ivec v) { *(unaligned_ivec *)p = v; }

/* The second rounding takes halves away from zero. Where all negative results are clamped, it may take them up. */
typedef enum { TWICE, TWICE_UP, ONCE_UP } rounding_rule;

typedef struct {
    int32_t zero, low, high;
} byte_limits;

/* For a count below 2 * most, a constant power of two. It takes two moves that may overlap, and no call. */
INLINE void copy_few_bytes(int8_t *to, const int8_t *from, int64_t count, int most)
{
    UNROLL for (int bits = 6; bits >= 0; bits--) {
        const int size = 1 << bits;
        if (size > most || count < size) continue;
        memcpy(to, from, (size_t)size);
        memcpy(to + count - size, from + count - size, (size_t)size);
        return;
    }
}

/* Part of a vector of bytes, plus an offset. */
#define MOVE_BYTES(count, from, to, offset) \
    do { \
        int8_t __attribute__((vector_size(count))) bytes; \
        memcpy(&bytes, from, count); \
        bytes ^= (int8_t)(offset); \
        memcpy(to, &bytes, count); \
    } while (0)

INLINE void store_piece_by_copy(int8_t *p, ivec v, int size, int index, int64_t n)
{
    const int8_t *piece = (const int8_t *)&v + index * size;
    if (n >= size)
        memcpy(p, piece, (size_t)size);
    else
        copy_few_bytes(p, piece, n, size / 2);
}

#define HAS_INT16_MOVES
#include TIML_SIMD_HEADER

INLINE ivec ivec_clamp(ivec x, ivec low, ivec high) { return ivec_min(high, ivec_max(low, x)); }

/* For x > 0. */
INLINE int leading_zeros(uint64_t x) { return __builtin_clzll(x); }

/* Sums and shifts that wrap, as the instructions do. */
INLINE ivec ivec_add(ivec a, ivec b) { return (ivec)((uvec)a + (uvec)b); }
INLINE ivec ivec_shift_left(ivec a, ivec bits) { return (ivec)((uvec)a << (uvec)bits); }

/* What ivec_packed gives, with the bytes of each of its four vectors together. */
INLINE ivec ivec_in_order(ivec packed)
{
    const ivec words = ivec_lane_numbers();
    return VEC_LANES == 4 ? packed
                          : (ivec)vec_permute((vec)packed, words % (VEC_LANES / 4) * 4 + words / (VEC_LANES / 4));
}
