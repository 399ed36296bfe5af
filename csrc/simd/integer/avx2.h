/* AVX2. vpmaddubsw would take bytes, but it saturates. */
#define DOT_TERMS 2
#define BYTE_OFFSET 0
#define HAS_DOT_EXTENSION 0

INLINE ivec ivec_max(ivec a, ivec b) { return (ivec)_mm256_max_epi32((__m256i)a, (__m256i)b); }
INLINE ivec ivec_min(ivec a, ivec b) { return (ivec)_mm256_min_epi32((__m256i)a, (__m256i)b); }

INLINE ivec ivec_high_product(ivec x, ivec m)
{
    const __m256i half = _mm256_set1_epi64x(1 << 30);
    const __m256i even = _mm256_add_epi64(_mm256_mul_epi32((__m256i)x, (__m256i)m), half);
    const __m256i odd_x = _mm256_shuffle_epi32((__m256i)x, 0xf5), odd_m = _mm256_shuffle_epi32((__m256i)m, 0xf5);
    const __m256i odd = _mm256_add_epi64(_mm256_mul_epi32(odd_x, odd_m), half);
    return (ivec)_mm256_blend_epi32(_mm256_srli_epi64(even, 31), _mm256_add_epi64(odd, odd), 0xaa);
}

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
