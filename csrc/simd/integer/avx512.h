/* AVX-512 BW, and VNNI where the processor has it. */
#define DOT_TERMS 2
#define BYTE_OFFSET 128
#define HAS_WIDE_FACTOR 1
#define HAS_DOT_EXTENSION 1

INLINE ivec ivec_max(ivec a, ivec b) { return (ivec)_mm512_max_epi32((__m512i)a, (__m512i)b); }
INLINE ivec ivec_min(ivec a, ivec b) { return (ivec)_mm512_min_epi32((__m512i)a, (__m512i)b); }

/* For the even lanes, and for the odd ones. */
typedef struct {
    __m512i multipliers[2], addends[2];
} wide_factor;

INLINE ivec ivec_wide_product(ivec x, const wide_factor *f, int bits)
{
    const __m512i odd_x = _mm512_shuffle_epi32((__m512i)x, _MM_PERM_DDBB);
    const __m512i even = _mm512_add_epi64(_mm512_mul_epi32((__m512i)x, f->multipliers[0]), f->addends[0]);
    const __m512i odd = _mm512_add_epi64(_mm512_mul_epi32(odd_x, f->multipliers[1]), f->addends[1]);
    if (bits == 32) return (ivec)_mm512_mask_shuffle_epi32(odd, 0x5555, even, _MM_PERM_DDBB);
    return (ivec)_mm512_mask_blend_epi32(0xaaaa, _mm512_srli_epi64(even, 31), _mm512_add_epi64(odd, odd));
}

INLINE wide_factor wide_factor_of(ivec m, ivec right)
{
    const __m512i half = _mm512_set1_epi64(1 << 30), even = (__m512i)right & _mm512_set1_epi64(UINT32_MAX),
                  odd = _mm512_srli_epi64((__m512i)right, 32);
    return (wide_factor){
        {(__m512i)m, _mm512_shuffle_epi32((__m512i)m, _MM_PERM_DDBB)},
        {_mm512_add_epi64(half, _mm512_sllv_epi64(half, even)), _mm512_add_epi64(half, _mm512_sllv_epi64(half, odd))}};
}

INLINE ivec ivec_high_product(ivec x, ivec m)
{
    const __m512i half = _mm512_set1_epi64(1 << 30);
    return ivec_wide_product(
        x, &(wide_factor){{(__m512i)m, _mm512_shuffle_epi32((__m512i)m, _MM_PERM_DDBB)}, {half, half}}, 31);
}

INLINE bool ivec_any(ivec mask) { return _mm512_test_epi32_mask((__m512i)mask, (__m512i)mask) != 0; }

INLINE ivec ivec_load_int8(const int8_t *p, int64_t n)
{
    if (__builtin_expect(n >= VEC_LANES, 1)) return (ivec)_mm512_cvtepi8_epi32(_mm_loadu_si128((const __m128i *)p));
    return (ivec)_mm512_cvtepi8_epi32(_mm_maskz_loadu_epi8((__mmask16)((1u << n) - 1), p));
}

INLINE void ivec_store_int8(int8_t *p, ivec v, int64_t n)
{
    const __m128i bytes = _mm512_cvtsepi32_epi8((__m512i)v);
    if (__builtin_expect(n >= VEC_LANES, 1))
        _mm_storeu_si128((__m128i *)p, bytes);
    else
        _mm_mask_storeu_epi8(p, (__mmask16)((1u << n) - 1), bytes);
}

INLINE void ivec_store_four(int8_t *const to[4], const ivec v[4], int32_t zero, bool adjoin)
{
    const __m512i zeros = _mm512_set1_epi16((int16_t)zero);
    const __m512i first = _mm512_adds_epi16(_mm512_packs_epi32((__m512i)v[0], (__m512i)v[1]), zeros);
    const __m512i second = _mm512_adds_epi16(_mm512_packs_epi32((__m512i)v[2], (__m512i)v[3]), zeros);
    const ivec order = {0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15};
    const __m512i bytes = _mm512_permutexvar_epi32((__m512i)order, _mm512_packs_epi16(first, second));
    if (adjoin) {
        _mm512_storeu_si512(to[0], bytes);
        return;
    }
    _mm_storeu_si128((__m128i *)to[0], _mm512_castsi512_si128(bytes));
    _mm_storeu_si128((__m128i *)to[1], _mm512_extracti32x4_epi32(bytes, 1));
    _mm_storeu_si128((__m128i *)to[2], _mm512_extracti32x4_epi32(bytes, 2));
    _mm_storeu_si128((__m128i *)to[3], _mm512_extracti32x4_epi32(bytes, 3));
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
