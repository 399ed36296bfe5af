/* AVX-512 BW, and VNNI where the processor has it. */
#define DOT_TERMS 2
#define BYTE_OFFSET 128
#define HAS_FLOAT_FACTOR 1
#define HAS_DOT_EXTENSION 1
#define has_dot_extension timl_has_dot_extension

INLINE ivec ivec_max(ivec a, ivec b) { return (ivec)_mm512_max_epi32((__m512i)a, (__m512i)b); }
INLINE ivec ivec_min(ivec a, ivec b) { return (ivec)_mm512_min_epi32((__m512i)a, (__m512i)b); }

/* For the even lanes, and for the odd ones. */
typedef struct {
    __m512i multipliers[2], addends[2];
    ivec bits;
} wide_factor;

INLINE ivec ivec_wide_product(ivec x, const wide_factor *f, int bits)
{
    const __m512i odd_x = _mm512_shuffle_epi32((__m512i)x, _MM_PERM_DDBB);
    const __m512i even = _mm512_add_epi64(_mm512_mul_epi32((__m512i)x, f->multipliers[0]), f->addends[0]);
    const __m512i odd = _mm512_add_epi64(_mm512_mul_epi32(odd_x, f->multipliers[1]), f->addends[1]);
    if (bits == 32) return (ivec)_mm512_mask_shuffle_epi32(odd, 0x5555, even, _MM_PERM_DDBB);
    return (ivec)_mm512_mask_blend_epi32(0xaaaa, _mm512_srli_epi64(even, 31), _mm512_add_epi64(odd, odd));
}

/* Both roundings join the 64-bit product. */
INLINE wide_factor wide_factor_of(ivec m, ivec right, rounding_rule how)
{
    const __m512i one_half = _mm512_set1_epi64(1 << 30), first = _mm512_set1_epi64(how == ONCE_UP ? 0 : 1 << 30);
    const __m512i even = (__m512i)right & _mm512_set1_epi64(UINT32_MAX), odd = _mm512_srli_epi64((__m512i)right, 32);
    return (wide_factor){{(__m512i)m, _mm512_shuffle_epi32((__m512i)m, _MM_PERM_DDBB)},
                         {_mm512_add_epi64(first, _mm512_sllv_epi64(one_half, even)),
                          _mm512_add_epi64(first, _mm512_sllv_epi64(one_half, odd))},
                         right - (how != TWICE)};
}

INLINE ivec ivec_scaled(ivec x, const wide_factor *f, rounding_rule how)
{
    if (how == TWICE) return (ivec)((uvec)ivec_wide_product(x, f, 31) + (uvec)(x >> 31)) >> f->bits;
    return ivec_wide_product(x, f, 32) >> f->bits;
}

INLINE ivec ivec_high_product(ivec x, ivec m)
{
    const __m512i one_half = _mm512_set1_epi64(1 << 30);
    return ivec_wide_product(
        x,
        &(wide_factor){.multipliers = {(__m512i)m, _mm512_shuffle_epi32((__m512i)m, _MM_PERM_DDBB)},
                       .addends = {one_half, one_half}},
        31);
}

/* The result is floor(x * upper + (x * lower + offset)), where `upper` has the multiplier's first 7 bits and `lower`
 * its last 24. The offset is a half, plus or minus the first rounding's half.
 *
 * Every step rounds down, and that loses nothing. A result of up to 256 comes from an x of up to 2^23, which a float
 * holds. In units of the multiplier's last bit, the inner sum is then below 2^48, so it keeps all its multiples of
 * 2^24; and both x * upper and each whole result are such multiples. */
typedef struct {
    vec upper, lower, offset, negative_offset;
} float_factor;

enum { FLOAT_FACTOR_SHIFT = 14 };
#define ROUNDING_DOWN (_MM_FROUND_TO_NEG_INF | _MM_FROUND_NO_EXC)

INLINE float_factor float_factor_of(ivec m, ivec right)
{
    const vec unit = vec_with_bits((127 - 31 - right) << 23), first_half = unit * 0x1p30f;
    return (float_factor){vec_from(m & 0x7f000000) * unit, vec_from(m & 0xffffff) * unit, 0.5f + first_half,
                          0.5f - first_half};
}

INLINE ivec ivec_scaled_in_floats(ivec x, const float_factor *f, rounding_rule how)
{
    const vec value = vec_from(x),
              offset = how == TWICE ? vec_select(x >> 31, f->negative_offset, f->offset) : f->offset;
    const vec inner = _mm512_fmadd_round_ps(value, f->lower, offset, ROUNDING_DOWN);
    return (ivec)_mm512_cvt_roundps_epi32(_mm512_fmadd_round_ps(value, f->upper, inner, ROUNDING_DOWN), ROUNDING_DOWN);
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

INLINE ivec ivec_load_int16(const int16_t *p, int64_t n)
{
    if (__builtin_expect(n >= VEC_LANES, 1)) return (ivec)_mm512_cvtepi16_epi32(_mm256_loadu_si256((const __m256i *)p));
    return (ivec)_mm512_cvtepi16_epi32(_mm256_maskz_loadu_epi16((__mmask16)((1u << n) - 1), p));
}

INLINE void ivec_store_int16(int16_t *p, ivec v, int64_t n)
{
    const __m256i halves = _mm512_cvtepi32_epi16((__m512i)v);
    if (__builtin_expect(n >= VEC_LANES, 1))
        _mm256_storeu_si256((__m256i *)p, halves);
    else
        _mm256_mask_storeu_epi16(p, (__mmask16)((1u << n) - 1), halves);
}

INLINE ivec ivec_load_once(const void *p)
{
    ivec v = ivec_load(p);
    __asm__("" : "+v"(v));
    return v;
}

INLINE ivec ivec_zip(ivec a, ivec b, int size, bool upper)
{
    const __m512i x = (__m512i)a, y = (__m512i)b;
    if (size == 1) return (ivec)(upper ? _mm512_unpackhi_epi8(x, y) : _mm512_unpacklo_epi8(x, y));
    return (ivec)(upper ? _mm512_unpackhi_epi16(x, y) : _mm512_unpacklo_epi16(x, y));
}

INLINE ivec ivec_packed(const ivec v[4], byte_limits l)
{
    const __m512i zeros = _mm512_set1_epi16((int16_t)l.zero);
    const __m512i first = _mm512_adds_epi16(_mm512_packs_epi32((__m512i)v[0], (__m512i)v[1]), zeros);
    const __m512i second = _mm512_adds_epi16(_mm512_packs_epi32((__m512i)v[2], (__m512i)v[3]), zeros);
    const __m512i bytes = _mm512_max_epi8(_mm512_packs_epi16(first, second), _mm512_set1_epi8((char)l.low));
    return (ivec)_mm512_min_epi8(bytes, _mm512_set1_epi8((char)l.high));
}

INLINE ivec ivec_widened(const int8_t *p) { return (ivec)_mm512_cvtepi8_epi16(_mm256_loadu_si256((const __m256i *)p)); }

INLINE void ivec_store_piece(int8_t *p, ivec v, int size, int index, int64_t n)
{
    const __m512i x = (__m512i)v;
    const __m256i side = index * size < 32 ? _mm512_castsi512_si256(x) : _mm512_extracti64x4_epi64(x, 1);
    const __m128i quarter = index % 2 ? _mm256_extracti128_si256(side, 1) : _mm256_castsi256_si128(side);
    if (size < 16 || n >= size)
        store_piece_by_copy(p, v, size, index, n);
    else if (size == 16)
        _mm_mask_storeu_epi8(p, (__mmask16)((1u << n) - 1), quarter);
    else if (size == 32)
        _mm256_mask_storeu_epi8(p, (1u << n) - 1, side);
    else
        _mm512_mask_storeu_epi8(p, (UINT64_C(1) << n) - 1, x);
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

INLINE ivec ivec_dot_halves_extended(ivec sums, ivec weights, ivec terms)
{
    __asm__("vpdpwssd %[weights], %[terms], %[sums]" : [sums] "+v"(sums) : [terms] "v"(terms), [weights] "v"(weights));
    return sums;
}

INLINE ivec ivec_join_halves(ivec a, ivec b, bool upper) { return ivec_zip(a, b, 2, upper); }
INLINE ivec ivec_dot_halves(ivec sums, ivec weights, ivec terms) { return ivec_dot(sums, weights, terms); }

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
