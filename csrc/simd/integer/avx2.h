/* AVX2. vpmaddubsw would take bytes, but it saturates. */
#define DOT_TERMS 2
#define BYTE_OFFSET 0
#define HAS_WIDE_FACTOR 1
#define HAS_DOT_EXTENSION 0

INLINE ivec ivec_max(ivec a, ivec b) { return (ivec)_mm256_max_epi32((__m256i)a, (__m256i)b); }
INLINE ivec ivec_min(ivec a, ivec b) { return (ivec)_mm256_min_epi32((__m256i)a, (__m256i)b); }

/* For the even lanes, and for the odd ones. */
typedef struct {
    __m256i multipliers[2], addends[2];
} wide_factor;

INLINE ivec ivec_wide_product(ivec x, const wide_factor *f, int bits)
{
    const __m256i odd_x = _mm256_shuffle_epi32((__m256i)x, 0xf5);
    const __m256i even = _mm256_add_epi64(_mm256_mul_epi32((__m256i)x, f->multipliers[0]), f->addends[0]);
    const __m256i odd = _mm256_add_epi64(_mm256_mul_epi32(odd_x, f->multipliers[1]), f->addends[1]);
    if (bits == 32) return (ivec)_mm256_blend_epi32(_mm256_shuffle_epi32(even, 0xf5), odd, 0xaa);
    return (ivec)_mm256_blend_epi32(_mm256_srli_epi64(even, 31), _mm256_add_epi64(odd, odd), 0xaa);
}

INLINE wide_factor wide_factor_of(ivec m, ivec right)
{
    const __m256i rounding = _mm256_set1_epi64x(1 << 30), even = (__m256i)right & _mm256_set1_epi64x(UINT32_MAX),
                  odd = _mm256_srli_epi64((__m256i)right, 32);
    return (wide_factor){{(__m256i)m, _mm256_shuffle_epi32((__m256i)m, 0xf5)},
                         {_mm256_add_epi64(rounding, _mm256_sllv_epi64(rounding, even)),
                          _mm256_add_epi64(rounding, _mm256_sllv_epi64(rounding, odd))}};
}

INLINE ivec ivec_high_product(ivec x, ivec m)
{
    const __m256i rounding = _mm256_set1_epi64x(1 << 30);
    return ivec_wide_product(
        x, &(wide_factor){{(__m256i)m, _mm256_shuffle_epi32((__m256i)m, 0xf5)}, {rounding, rounding}}, 31);
}

INLINE bool ivec_any(ivec mask) { return _mm256_movemask_epi8((__m256i)mask) != 0; }

INLINE ivec ivec_load_int8(const int8_t *p, int64_t n)
{
    uint64_t bytes = 0;
    if (__builtin_expect(n >= VEC_LANES, 1))
        memcpy(&bytes, p, VEC_LANES);
    else
        while (n-- > 0) bytes = bytes << 8 | (uint8_t)p[n];
    return (ivec)_mm256_cvtepi8_epi32(_mm_cvtsi64_si128((int64_t)bytes));
}

INLINE void ivec_store_int8(int8_t *p, ivec v, int64_t n)
{
    const __m128i halves = _mm_packs_epi32(_mm256_castsi256_si128((__m256i)v), _mm256_extracti128_si256((__m256i)v, 1));
    int64_t bytes = _mm_cvtsi128_si64(_mm_packs_epi16(halves, halves));
    if (__builtin_expect(n >= VEC_LANES, 1))
        memcpy(p, &bytes, VEC_LANES);
    else
        for (; n > 0; n--, bytes >>= 8) *p++ = (int8_t)bytes;
}

INLINE void ivec_store_four(int8_t *const to[4], const ivec v[4], int32_t zero, bool adjoin)
{
    const __m256i zeros = _mm256_set1_epi16((int16_t)zero);
    const __m256i first = _mm256_adds_epi16(_mm256_packs_epi32((__m256i)v[0], (__m256i)v[1]), zeros);
    const __m256i second = _mm256_adds_epi16(_mm256_packs_epi32((__m256i)v[2], (__m256i)v[3]), zeros);
    const __m256i bytes = _mm256_packs_epi16(first, second);
    const __m128i low = _mm256_castsi256_si128(bytes), high = _mm256_extracti128_si256(bytes, 1);
    const __m128i pairs[2] = {_mm_unpacklo_epi32(low, high), _mm_unpackhi_epi32(low, high)};
    UNROLL for (int i = 0; i < 2; i++) {
        if (adjoin) {
            _mm_storeu_si128((__m128i *)to[0] + i, pairs[i]);
            continue;
        }
        _mm_storel_epi64((__m128i *)to[2 * i], pairs[i]);
        _mm_storeh_pi((__m64 *)to[2 * i + 1], _mm_castsi128_ps(pairs[i]));
    }
}

/* The empty statement keeps the compiler from making all of a tile's products before it adds any. */
INLINE ivec ivec_dot(ivec sums, ivec weights, ivec terms)
{
    sums = (ivec)_mm256_add_epi32((__m256i)sums, _mm256_madd_epi16((__m256i)weights, (__m256i)terms));
    __asm__("" : "+x"(sums));
    return sums;
}

INLINE ivec ivec_pair(ivec weights, int pair)
{
    const ivec words = (ivec){0, 1, 2, 3, 0, 1, 2, 3} * 0x04040404,
               doubled = ivec_splat(pair ? 0x03030202 : 0x01010000);
    return (ivec)_mm256_srai_epi16(_mm256_shuffle_epi8((__m256i)weights, (__m256i)(words + doubled)), 8);
}

INLINE void widen_bytes(const int8_t *from, int16_t *to, int64_t count)
{
    for (; count >= 16; count -= 16, from += 16, to += 16)
        _mm256_storeu_si256((__m256i *)to, _mm256_cvtepi8_epi16(_mm_loadu_si128((const __m128i *)from)));
    while (count-- > 0) *to++ = *from++;
}
