/* AVX-512 F, with DQ, BW and VL. */
#include "x86.h"

INLINE vec vec_fma(vec a, vec b, vec c) { return _mm512_fmadd_ps(a, b, c); }
INLINE vec vec_max(vec a, vec b) { return _mm512_max_ps(a, b); }
INLINE vec vec_min(vec a, vec b) { return _mm512_min_ps(a, b); }
INLINE vec vec_sqrt(vec a) { return _mm512_sqrt_ps(a); }

INLINE vec vec_load_part(const float *p, int n) { return _mm512_maskz_loadu_ps((__mmask16)((1u << n) - 1), p); }
INLINE void vec_store_part(float *p, vec v, int n) { _mm512_mask_storeu_ps(p, (__mmask16)((1u << n) - 1), v); }

INLINE vec vec_load_half(const half *p) { return _mm512_cvtph_ps(_mm256_loadu_si256((const __m256i *)p)); }

INLINE void vec_store_half(half *p, vec v)
{
    _mm256_storeu_si256((__m256i *)p, _mm512_cvtps_ph(v, _MM_FROUND_TO_NEAREST_INT));
}

INLINE ivec ivec_load_bytes(const uint8_t *p) { return (ivec)_mm512_cvtepu8_epi32(_mm_loadu_si128((const __m128i *)p)); }
INLINE void ivec_store_bytes(uint8_t *p, ivec v) { _mm_storeu_si128((__m128i *)p, _mm512_cvtepi32_epi8((__m512i)v)); }

/* Left to widen the mask itself, GCC 12 may store only its 16 bits in a 64-bit variable on the stack. */
INLINE uint64_t vec_nonzero_bits(vec a)
{
    uint64_t bits;
    __asm__("kmovw %1, %k0" : "=r"(bits) : "k"(_mm512_cmp_ps_mask(a, vec_zero(), _CMP_NEQ_UQ)));
    return bits;
}

INLINE vec vec_load_once(const float *p)
{
    vec v = vec_load(p);
    __asm__("" : "+v"(v));
    return v;
}

INLINE vec vec_permute(vec a, ivec lanes) { return _mm512_permutexvar_ps((__m512i)lanes, a); }

INLINE vec vec_repeat(const float *p, int count)
{
    double pair;
    if (count == 2) return memcpy(&pair, p, sizeof pair), (vec)_mm512_set1_pd(pair);
    if (count == 4) return _mm512_broadcast_f32x4(_mm_loadu_ps(p));
    return count == 8 ? (vec)_mm512_broadcast_f64x4((__m256d)_mm256_loadu_ps(p)) : vec_load(p);
}

INLINE vec vec_add_pairs(vec a, vec b)
{
    const ivec even = {0, 2, 4, 6, 8, 10, 12, 14, 16, 18, 20, 22, 24, 26, 28, 30};
    return _mm512_permutex2var_ps(a, (__m512i)even, b) + _mm512_permutex2var_ps(a, (__m512i)(even + 1), b);
}

/* Interleaving row i with row i + 8, four times over, is a transposition. */
INLINE void vec_transpose(vec rows[16])
{
    const ivec low = {0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22, 7, 23};
    UNROLL for (int round = 0; round < 4; round++) {
        vec mixed[16];
        UNROLL for (int i = 0; i < 8; i++) {
            mixed[2 * i] = _mm512_permutex2var_ps(rows[i], (__m512i)low, rows[i + 8]);
            mixed[2 * i + 1] = _mm512_permutex2var_ps(rows[i], (__m512i)(low + 8), rows[i + 8]);
        }
        UNROLL for (int i = 0; i < 16; i++) rows[i] = mixed[i];
    }
}
