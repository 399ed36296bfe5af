/* The vector layer with one lane, in plain C. A comparison gives 1, where a vector's gives all ones. */
#pragma once

#include "target.h"
#include "targets/exported/finite.h"

#define VEC_LANES 1
#define FOR_ISA(name) name
#define INLINE static inline MAYBE_UNUSED

typedef float vec;
typedef int32_t ivec;
typedef uint32_t uvec;
typedef uint16_t half;

ALWAYS_INLINE vec vec_load(const float *p) { return *p; }
ALWAYS_INLINE void vec_store(float *p, vec v) { *p = v; }

/* `n` counts the values that are left, which is at least this one. */
ALWAYS_INLINE vec vec_load_n(const float *p, dim n) { return (void)n, *p; }
ALWAYS_INLINE void vec_store_n(float *p, vec v, dim n) { (void)n, *p = v; }
ALWAYS_INLINE vec vec_zero(void) { return 0; }
ALWAYS_INLINE vec vec_splat(float x) { return x; }
ALWAYS_INLINE ivec ivec_splat(int32_t x) { return x; }
ALWAYS_INLINE ivec ivec_not(ivec mask) { return !mask; }
ALWAYS_INLINE ivec ivec_select(ivec mask, ivec yes, ivec no) { return mask ? yes : no; }
ALWAYS_INLINE vec vec_select(ivec mask, vec yes, vec no) { return mask ? yes : no; }
ALWAYS_INLINE vec vec_where(ivec mask, vec yes) { return mask ? yes : 0; }
ALWAYS_INLINE vec vec_nan_where(ivec mask, vec v) { return mask ? NAN : v; }
ALWAYS_INLINE float vec_lane(vec v, dim lane) { return (void)lane, v; }
ALWAYS_INLINE vec vec_from(ivec v) { return (float)v; }
ALWAYS_INLINE ivec ivec_from(vec v) { return (int32_t)v; }
ALWAYS_INLINE ivec ivec_lane_numbers(void) { return 0; }
ALWAYS_INLINE ivec ivec_first_n(dim n) { return n > 0; }

ALWAYS_INLINE ivec bits_of(vec v)
{
    ivec bits;
    memcpy(&bits, &v, sizeof bits);
    return bits;
}

ALWAYS_INLINE vec vec_with_bits(ivec bits)
{
    vec v;
    memcpy(&v, &bits, sizeof v);
    return v;
}

ALWAYS_INLINE vec vec_fma(vec a, vec b, vec c) { return a * b + c; }

/* A NaN in b comes through. Under -ffast-math that takes a test, and a kernel's own test of a is lost as well. */
#if defined(__FINITE_MATH_ONLY__) && __FINITE_MATH_ONLY__
ALWAYS_INLINE vec vec_max(vec a, vec b) { return IS_NAN(a) ? a : IS_NAN(b) ? b : a > b ? a : b; }
ALWAYS_INLINE vec vec_min(vec a, vec b) { return IS_NAN(a) ? a : IS_NAN(b) ? b : a < b ? a : b; }
#else
ALWAYS_INLINE vec vec_max(vec a, vec b) { return a > b ? a : b; }
ALWAYS_INLINE vec vec_min(vec a, vec b) { return a < b ? a : b; }
#endif

ALWAYS_INLINE vec vec_clamp(vec x, vec low, vec high) { return vec_min(high, vec_max(low, x)); }
ALWAYS_INLINE vec vec_permute(vec v, ivec lanes) { return (void)lanes, v; }
ALWAYS_INLINE void vec_transpose(vec rows[1]) { (void)rows; }
ALWAYS_INLINE float vec_sum(vec v) { return v; }
ALWAYS_INLINE float vec_largest(vec v, dim n) { return (void)n, v; }
ALWAYS_INLINE vec vec_abs(vec x) { return fabsf(x); }
ALWAYS_INLINE vec vec_sqrt(vec x) { return sqrtf(x); }

ALWAYS_INLINE ivec ivec_load_bytes(const uint8_t *p) { return *p; }
ALWAYS_INLINE void ivec_store_bytes(uint8_t *p, ivec v) { *p = (uint8_t)v; }
