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
