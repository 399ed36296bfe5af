/* The vector layer: kernels are written once over `vec`, and compiled once an instruction set.
 *
 * Arithmetic and comparisons are the compiler's own vector operators. Each instruction set's header
 * adds the few operations that have no operator:
 *
 *   vec_fma(a, b, c)                       a * b + c
 *   vec_max(a, b), vec_min(a, b)           a NaN in b comes through
 *   vec_sqrt(a)
 *   vec_load_part, vec_store_part          the first n < VEC_LANES floats; other lanes load as 0
 *   vec_load_half, vec_store_half          VEC_LANES float16 values
 *   ivec_load_bytes, ivec_store_bytes      VEC_LANES bytes
 *   vec_transpose(rows)                    a square of VEC_LANES vectors, in place
 *   vec_nonzero_bits(a)                    bit i is set unless lane i is zero
 *   vec_load_once(p)                       a load for several instructions, which the compiler must not repeat in each
 *   vec_permute(a, lanes)                  lane i is a[lanes[i]]; lanes[i] is below VEC_LANES
 *   vec_repeat(p, count)                   `count` floats, over and over; it is a power of two from 2 to VEC_LANES
 *   vec_add_pairs(a, b)                    the sums of neighbouring lanes: a's, then b's
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <string.h>

#include "geometry.h"
#include "target.h"

#define INLINE ALWAYS_INLINE

#define TIML_PASTE(a, b) a##_##b
#define TIML_JOIN(a, b) TIML_PASTE(a, b)
/* TIML_ISA is generic, avx2, avx512 or neon; every external name ends in it. */
#define FOR_ISA(name) TIML_JOIN(name, TIML_ISA)
#define VEC_LANES FOR_ISA(TIML_LANES)
#define TILE_VECTORS FOR_ISA(TIML_TILE_VECTORS)
#define TILE_ROWS(vectors) FOR_ISA(TIML_TILE_ROWS)(vectors)

typedef float vec __attribute__((vector_size(4 * VEC_LANES)));
typedef int32_t ivec __attribute__((vector_size(4 * VEC_LANES)));
typedef uint32_t uvec __attribute__((vector_size(4 * VEC_LANES)));
typedef float unaligned_vec __attribute__((vector_size(4 * VEC_LANES), aligned(4)));
typedef uint16_t half;

INLINE vec vec_load(const float *p) { return *(const unaligned_vec *)p; }
INLINE void vec_store(float *p, vec v) { *(unaligned_vec *)p = v; }
INLINE vec vec_zero(void) { return (vec){0}; }
INLINE vec vec_splat(float x) { return x - (vec){0}; }
INLINE ivec ivec_splat(int32_t x) { return x + (ivec){0}; }
INLINE ivec ivec_select(ivec mask, ivec yes, ivec no) { return (mask & yes) | (~mask & no); }
INLINE vec vec_select(ivec mask, vec yes, vec no) { return (vec)ivec_select(mask, (ivec)yes, (ivec)no); }
INLINE vec vec_where(ivec mask, vec yes) { return (vec)(mask & (ivec)yes); }

/* Exported C also runs kernels with a plain float for a vector, which has no operator for these. */
INLINE ivec ivec_not(ivec mask) { return ~mask; }
INLINE float vec_lane(vec v, int64_t lane) { return v[lane]; }
INLINE vec vec_from(ivec v) { return __builtin_convertvector(v, vec); }
INLINE ivec ivec_from(vec v) { return __builtin_convertvector(v, ivec); }
INLINE ivec bits_of(vec v) { return (ivec)v; }
INLINE vec vec_with_bits(ivec bits) { return (vec)bits; }
INLINE vec vec_nan_where(ivec mask, vec v) { return (vec)((ivec)v | mask); }

#include TIML_SIMD_HEADER

INLINE ivec ivec_lane_numbers(void)
{
    ivec numbers = {0};
    UNROLL for (int lane = 0; lane < VEC_LANES; lane++) numbers[lane] = lane;
    return numbers;
}

/* In the `_n` forms, n counts the values that are left: from VEC_LANES up, the vector is whole. */
INLINE ivec ivec_first_n(int64_t n)
{
    return ivec_lane_numbers() < ivec_splat(n < VEC_LANES ? (int32_t)n : VEC_LANES);
}

INLINE vec vec_load_n(const float *p, int64_t n)
{
    return __builtin_expect(n >= VEC_LANES, 1) ? vec_load(p) : vec_load_part(p, (int)n);
}

INLINE void vec_store_n(float *p, vec v, int64_t n)
{
    if (__builtin_expect(n >= VEC_LANES, 1))
        vec_store(p, v);
    else
        vec_store_part(p, v, (int)n);
}

NOINLINE vec vec_load_half_part(const half *p, int n)
{
    half whole[VEC_LANES] = {0};
    for (int lane = 0; lane < n && lane < VEC_LANES; lane++) whole[lane] = p[lane];
    return vec_load_half(whole);
}

NOINLINE void vec_store_half_part(half *p, vec v, int n)
{
    half whole[VEC_LANES];
    vec_store_half(whole, v);
    for (int lane = 0; lane < n && lane < VEC_LANES; lane++) p[lane] = whole[lane];
}

/* Sums across lanes go four at a time, which every instruction set can do at once. */
typedef float quad __attribute__((vector_size(16)));

INLINE quad quad_of(vec v, int index) { return (quad){v[4 * index], v[4 * index + 1], v[4 * index + 2], v[4 * index + 3]}; }

INLINE float vec_sum(vec v)
{
    quad sum = quad_of(v, 0);
    UNROLL for (int i = 1; i < VEC_LANES / 4; i++) sum += quad_of(v, i);
    return (sum[0] + sum[2]) + (sum[1] + sum[3]);
}

/* Of the first n lanes. */
INLINE float vec_largest(vec v, int64_t n)
{
    v = vec_select(ivec_first_n(n), v, vec_splat(v[0]));
    UNROLL for (int apart = VEC_LANES / 2; apart; apart /= 2) v = vec_max(vec_permute(v, ivec_lane_numbers() ^ apart), v);
    return v[0];
}

INLINE vec vec_clamp(vec x, vec low, vec high) { return vec_min(high, vec_max(low, x)); }
INLINE vec vec_abs(vec x) { return (vec)((ivec)x & 0x7fffffff); }
