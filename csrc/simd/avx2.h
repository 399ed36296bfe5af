/* AVX2 with FMA and F16C. */
#include "x86.h"

INLINE vec vec_fma(vec a, vec b, vec c) { return _mm256_fmadd_ps(a, b, c); }
INLINE vec vec_sqrt(vec a) { return _mm256_sqrt_ps(a); }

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

INLINE vec vec_load_part(const float *p, int n)
{
    return _mm256_maskload_ps(p, (__m256i)((ivec){0, 1, 2, 3, 4, 5, 6, 7} < ivec_splat(n)));
}

/* In pieces of 4, 2 and 1: a masked store is microcoded on AMD's processors. */
INLINE void vec_store_part(float *p, vec v, int n)
{
    __m128 rest = _mm256_castps256_ps128(v);
    if (n & 4) {
        _mm_storeu_ps(p, rest);
        rest = _mm256_extractf128_ps(v, 1);
        p += 4;
    }
    if (n & 2) {
        memcpy(p, &rest, 8);
        rest = _mm_movehl_ps(rest, rest);
        p += 2;
    }
    if (n & 1) _mm_store_ss(p, rest);
}

INLINE vec vec_load_half(const half *p) { return _mm256_cvtph_ps(_mm_loadu_si128((const __m128i *)p)); }

INLINE void vec_store_half(half *p, vec v)
{
    _mm_storeu_si128((__m128i *)p, _mm256_cvtps_ph(v, _MM_FROUND_TO_NEAREST_INT));
}

INLINE ivec ivec_load_bytes(const uint8_t *p)
{
    int64_t bytes;
    memcpy(&bytes, p, 8);
    return (ivec)_mm256_cvtepu8_epi32(_mm_cvtsi64_si128(bytes));
}

INLINE void ivec_store_bytes(uint8_t *p, ivec v)
{
    const __m128i words = _mm_packus_epi32(_mm256_castsi256_si128((__m256i)v), _mm256_extracti128_si256((__m256i)v, 1));
    const int64_t bytes = _mm_cvtsi128_si64(_mm_packus_epi16(words, words));
    memcpy(p, &bytes, 8);
}

INLINE uint64_t vec_nonzero_bits(vec a) { return (unsigned)_mm256_movemask_ps((__m256)(a != 0)); }

INLINE vec vec_load_once(const float *p)
{
    vec v = vec_load(p);
    __asm__("" : "+v"(v));
    return v;
}

INLINE vec vec_permute(vec a, ivec lanes) { return _mm256_permutevar8x32_ps(a, (__m256i)lanes); }

INLINE vec vec_repeat(const float *p, int count)
{
    double pair;
    if (count == 2) return memcpy(&pair, p, sizeof pair), (vec)_mm256_set1_pd(pair);
    if (count == 4) return _mm256_set_m128(_mm_loadu_ps(p), _mm_loadu_ps(p));
    return vec_load(p);
}

INLINE vec vec_add_pairs(vec a, vec b) { return (vec)_mm256_permute4x64_pd((__m256d)_mm256_hadd_ps(a, b), 0xd8); }

INLINE void vec_transpose(vec rows[8])
{
    vec pairs[8], quads[8];
    UNROLL for (int i = 0; i < 8; i += 2) {
        pairs[i] = _mm256_unpacklo_ps(rows[i], rows[i + 1]);
        pairs[i + 1] = _mm256_unpackhi_ps(rows[i], rows[i + 1]);
    }
    UNROLL for (int i = 0; i < 4; i++) {
        const int from = i / 2 * 4 + i % 2;
        quads[2 * i] = _mm256_shuffle_ps(pairs[from], pairs[from + 2], 0x44);
        quads[2 * i + 1] = _mm256_shuffle_ps(pairs[from], pairs[from + 2], 0xee);
    }
    UNROLL for (int i = 0; i < 4; i++) {
        rows[i] = _mm256_permute2f128_ps(quads[i], quads[i + 4], 0x20);
        rows[i + 4] = _mm256_permute2f128_ps(quads[i], quads[i + 4], 0x31);
    }
}
