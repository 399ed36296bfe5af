/* AVX2, and AVX-VNNI where the processor has it. vpmaddubsw would take bytes, but it saturates. */
#define DOT_TERMS 2
#define BYTE_OFFSET 128
#define HAS_FLOAT_FACTOR 0

#if !defined(TIML_EXPORTED) && (__GNUC__ >= 11 || (defined(__clang__) && __clang_major__ >= 14))
#define HAS_DOT_EXTENSION 1
#define has_dot_extension timl_has_avx_vnni
#else
#define HAS_DOT_EXTENSION 0
#define has_dot_extension() false
#endif

INLINE ivec ivec_max(ivec a, ivec b) { return (ivec)_mm256_max_epi32((__m256i)a, (__m256i)b); }
INLINE ivec ivec_min(ivec a, ivec b) { return (ivec)_mm256_min_epi32((__m256i)a, (__m256i)b); }

/* For the even lanes, and for the odd ones. */
typedef struct {
    __m256i multipliers[2], addends[2];
    ivec bits;
} wide_factor;

INLINE ivec ivec_wide_product(ivec x, const wide_factor *f, int bits)
{
    const __m256i odd_x = _mm256_shuffle_epi32((__m256i)x, 0xf5);
    const __m256i even = _mm256_add_epi64(_mm256_mul_epi32((__m256i)x, f->multipliers[0]), f->addends[0]);
    const __m256i odd = _mm256_add_epi64(_mm256_mul_epi32(odd_x, f->multipliers[1]), f->addends[1]);
    if (bits == 32) return (ivec)_mm256_blend_epi32(_mm256_shuffle_epi32(even, 0xf5), odd, 0xaa);
    return (ivec)_mm256_blend_epi32(_mm256_srli_epi64(even, 31), _mm256_add_epi64(odd, odd), 0xaa);
}

/* Both roundings join the 64-bit product. */
INLINE wide_factor wide_factor_of(ivec m, ivec right, rounding_rule how)
{
    const __m256i one_half = _mm256_set1_epi64x(1 << 30), first = _mm256_set1_epi64x(how == ONCE_UP ? 0 : 1 << 30);
    const __m256i even = (__m256i)right & _mm256_set1_epi64x(UINT32_MAX), odd = _mm256_srli_epi64((__m256i)right, 32);
    return (wide_factor){{(__m256i)m, _mm256_shuffle_epi32((__m256i)m, 0xf5)},
                         {_mm256_add_epi64(first, _mm256_sllv_epi64(one_half, even)),
                          _mm256_add_epi64(first, _mm256_sllv_epi64(one_half, odd))},
                         right - (how != TWICE)};
}

INLINE ivec ivec_scaled(ivec x, const wide_factor *f, rounding_rule how)
{
    if (how == TWICE) return (ivec)((uvec)ivec_wide_product(x, f, 31) + (uvec)(x >> 31)) >> f->bits;
    return ivec_wide_product(x, f, 32) >> f->bits;
}

INLINE ivec ivec_high_product(ivec x, ivec m)
{
    const __m256i one_half = _mm256_set1_epi64x(1 << 30);
    return ivec_wide_product(x,
                             &(wide_factor){.multipliers = {(__m256i)m, _mm256_shuffle_epi32((__m256i)m, 0xf5)},
                                            .addends = {one_half, one_half}},
                             31);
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

INLINE ivec ivec_load_int16(const int16_t *p, int64_t n)
{
    if (__builtin_expect(n >= VEC_LANES, 1)) return (ivec)_mm256_cvtepi16_epi32(_mm_loadu_si128((const __m128i *)p));
    int32_t lanes[VEC_LANES] = {0};
    while (n-- > 0) lanes[n] = p[n];
    return ivec_load(lanes);
}

INLINE void ivec_store_int16(int16_t *p, ivec v, int64_t n)
{
    const __m128i halves = _mm_packs_epi32(_mm256_castsi256_si128((__m256i)v), _mm256_extracti128_si256((__m256i)v, 1));
    if (__builtin_expect(n >= VEC_LANES, 1))
        _mm_storeu_si128((__m128i *)p, halves);
    else
        copy_few_bytes((int8_t *)p, (const int8_t *)&halves, 2 * (n & (VEC_LANES - 1)), 8);
}

INLINE ivec ivec_load_once(const void *p)
{
    ivec v = ivec_load(p);
    __asm__("" : "+x"(v));
    return v;
}

INLINE ivec ivec_zip(ivec a, ivec b, int size, bool upper)
{
    const __m256i x = (__m256i)a, y = (__m256i)b;
    if (size == 1) return (ivec)(upper ? _mm256_unpackhi_epi8(x, y) : _mm256_unpacklo_epi8(x, y));
    return (ivec)(upper ? _mm256_unpackhi_epi16(x, y) : _mm256_unpacklo_epi16(x, y));
}

INLINE ivec ivec_packed(const ivec v[4], byte_limits l)
{
    const __m256i zeros = _mm256_set1_epi16((int16_t)l.zero);
    const __m256i first = _mm256_adds_epi16(_mm256_packs_epi32((__m256i)v[0], (__m256i)v[1]), zeros);
    const __m256i second = _mm256_adds_epi16(_mm256_packs_epi32((__m256i)v[2], (__m256i)v[3]), zeros);
    const __m256i bytes = _mm256_max_epi8(_mm256_packs_epi16(first, second), _mm256_set1_epi8((char)l.low));
    return (ivec)_mm256_min_epi8(bytes, _mm256_set1_epi8((char)l.high));
}

INLINE ivec ivec_widened(const int8_t *p) { return (ivec)_mm256_cvtepi8_epi16(_mm_loadu_si128((const __m128i *)p)); }

INLINE void ivec_store_piece(int8_t *p, ivec v, int size, int index, int64_t n)
{
    store_piece_by_copy(p, v, size, index, n);
}

/* The empty statement keeps the compiler from making all of a tile's products before it adds any. */
INLINE ivec ivec_dot(ivec sums, ivec weights, ivec terms)
{
    sums = (ivec)_mm256_add_epi32((__m256i)sums, _mm256_madd_epi16((__m256i)weights, (__m256i)terms));
    __asm__("" : "+x"(sums));
    return sums;
}

#if HAS_DOT_EXTENSION
/* In assembly, so that the compiler puts VNNI nowhere else. The unsigned bytes are the middle operand. */
INLINE ivec ivec_dot_extended(ivec sums, ivec weights, ivec terms)
{
    __asm__("%{vex%} vpdpbusd %[weights], %[terms], %[sums]"
            : [sums] "+x"(sums)
            : [terms] "x"(terms), [weights] "x"(weights));
    return sums;
}

INLINE ivec ivec_dot_halves_extended(ivec sums, ivec weights, ivec terms)
{
    __asm__("%{vex%} vpdpwssd %[weights], %[terms], %[sums]"
            : [sums] "+x"(sums)
            : [terms] "x"(terms), [weights] "x"(weights));
    return sums;
}
#endif

INLINE ivec ivec_join_halves(ivec a, ivec b, bool upper) { return ivec_zip(a, b, 2, upper); }
INLINE ivec ivec_dot_halves(ivec sums, ivec weights, ivec terms) { return ivec_dot(sums, weights, terms); }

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
