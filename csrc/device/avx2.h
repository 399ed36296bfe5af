/* Turns AVX2 and FMA on for this file alone. */

#if defined(__clang__)
#include <immintrin.h>
#pragma clang attribute push(__attribute__((target("avx2,fma"))), apply_to = function)
#else
#pragma GCC target("avx2,fma")
#include <immintrin.h>
#endif

#define INLINE static inline __attribute__((always_inline, unused))
#define KERNEL static __attribute__((noinline))

INLINE bool timl_has_dot_extension(void) { return false; }

/* Keeps -ffast-math from regrouping a sum across this value. */
INLINE vec as_written(vec x)
{
    __asm__("" : "+x"(x));
    return x;
}

/* A NaN in b comes through. Under -ffast-math that takes a test, and a kernel's own test of a is lost as well. */
#if defined(__FINITE_MATH_ONLY__) && __FINITE_MATH_ONLY__
INLINE vec nan_where_either(vec a, vec b, vec otherwise)
{
    vec unordered;
    __asm__("vcmpunordps %2, %1, %0" : "=x"(unordered) : "x"(a), "x"(b));
    return _mm256_or_ps(unordered, otherwise);
}
INLINE vec vec_max(vec a, vec b) { return nan_where_either(a, b, _mm256_max_ps(a, b)); }
INLINE vec vec_min(vec a, vec b) { return nan_where_either(a, b, _mm256_min_ps(a, b)); }
#else
INLINE vec vec_max(vec a, vec b) { return _mm256_max_ps(a, b); }
INLINE vec vec_min(vec a, vec b) { return _mm256_min_ps(a, b); }
#endif
