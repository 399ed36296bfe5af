/* AVX-512 BW, and VNNI where the processor has it. */
#define DOT_TERMS 2
#define BYTE_OFFSET 128
#define HAS_DOT_EXTENSION 1

INLINE ivec ivec_max(ivec a, ivec b) { return (ivec)_mm512_max_epi32((__m512i)a, (__m512i)b); }
INLINE ivec ivec_min(ivec a, ivec b) { return (ivec)_mm512_min_epi32((__m512i)a, (__m512i)b); }

INLINE ivec ivec_high_product(ivec x, ivec m)
{
    const __m512i half = _mm512_set1_epi64(1 << 30);
    const __m512i even = _mm512_add_epi64(_mm512_mul_epi32((__m512i)x, (__m512i)m), half);
    const __m512i odd_x = _mm512_shuffle_epi32((__m512i)x, _MM_PERM_DDBB);
    const __m512i odd =
        _mm512_add_epi64(_mm512_mul_epi32(odd_x, _mm512_shuffle_epi32((__m512i)m, _MM_PERM_DDBB)), half);
    return (ivec)_mm512_mask_blend_epi32(0xaaaa, _mm512_srli_epi64(even, 31), _mm512_add_epi64(odd, odd));
}

INLINE ivec ivec_load_int8(const int8_t *p, int64_t n)
{
    if (__builtin_expect(n >= VEC_LANES, 1)) return (ivec)_mm512_cvtepi8_epi32(_mm_loadu_si128((const __m128i *)p));
    return (ivec)_mm512_cvtepi8_epi32(_mm_maskz_loadu_epi8((__mmask16)((1u << n) - 1), p));
}

INLINE void ivec_store_int8(int8_t *p, ivec v, int64_t n)
{
    const __m128i bytes = _mm512_cvtepi32_epi8((__m512i)v);
    if (__builtin_expect(n >= VEC_LANES, 1))
        _mm_storeu_si128((__m128i *)p, bytes);
    else
        _mm_mask_storeu_epi8(p, (__mmask16)((1u << n) - 1), bytes);
}

/* The empty statement keeps the compiler from making all of a tile's products before it adds any. */
INLINE ivec ivec_dot(ivec sums, ivec weights, ivec terms)
{
    sums = (ivec)_mm512_add_epi32((__m512i)sums, _mm512_madd_epi16((__m512i)weights, (__m512i)terms));
    __asm__("" : "+v"(sums));
    return sums;
}

/* In assembly, so that the compiler puts VNNI nowhere else. The unsigned bytes are the middle operand. */
INLINE ivec ivec_dot_extended(ivec sums, ivec weights, ivec terms)
{
    __asm__("vpdpbusd %[weights], %[terms], %[sums]" : [sums] "+v"(sums) : [terms] "v"(terms), [weights] "v"(weights));
    return sums;
}

INLINE ivec ivec_pair(ivec weights, int pair)
{
    const ivec words = (ivec){0, 1, 2, 3, 0, 1, 2, 3, 0, 1, 2, 3, 0, 1, 2, 3} * 0x04040404;
    const ivec doubled = ivec_splat(pair ? 0x03030202 : 0x01010000);
    return (ivec)_mm512_srai_epi16(_mm512_shuffle_epi8((__m512i)weights, (__m512i)(words + doubled)), 8);
}

INLINE void widen_bytes(const int8_t *from, int16_t *to, int64_t count)
{
    for (; count >= 32; count -= 32, from += 32, to += 32)
        _mm512_storeu_si512(to, _mm512_cvtepi8_epi16(_mm256_loadu_si256((const __m256i *)from)));
    const __mmask32 rest = (__mmask32)((1u << count) - 1);
    if (count) _mm512_mask_storeu_epi16(to, rest, _mm512_cvtepi8_epi16(_mm256_maskz_loadu_epi8(rest, from)));
}
