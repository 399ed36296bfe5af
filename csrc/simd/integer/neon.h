/* NEON, and its dot product where the processor has that. */
#define DOT_TERMS 4
#define BYTE_OFFSET 0
#define HAS_FLOAT_FACTOR 0
#define HAS_DOT_EXTENSION 1
#define has_dot_extension timl_has_dot_extension

INLINE ivec ivec_max(ivec a, ivec b) { return vmaxq_s32(a, b); }
INLINE ivec ivec_min(ivec a, ivec b) { return vminq_s32(a, b); }
INLINE ivec ivec_high_product(ivec x, ivec m) { return vqrdmulhq_s32(x, m); }
INLINE bool ivec_any(ivec mask) { return vmaxvq_u32(vreinterpretq_u32_s32(mask)) != 0; }

typedef struct {
    ivec multiplier, shift;
} wide_factor;

INLINE wide_factor wide_factor_of(ivec m, ivec right, rounding_rule how) { return (void)how, (wide_factor){m, -right}; }

INLINE ivec ivec_scaled(ivec x, const wide_factor *f, rounding_rule how)
{
    const int32x4_t high = how == ONCE_UP ? vqdmulhq_s32(x, f->multiplier) : vqrdmulhq_s32(x, f->multiplier);
    return vrshlq_s32(how == TWICE ? vsraq_n_s32(high, high, 31) : high, f->shift);
}

INLINE ivec ivec_load_int8(const int8_t *p, int64_t n)
{
    uint32_t bytes = 0;
    if (__builtin_expect(n >= VEC_LANES, 1))
        memcpy(&bytes, p, VEC_LANES);
    else
        while (n-- > 0) bytes = bytes << 8 | (uint8_t)p[n];
    return vmovl_s16(vget_low_s16(vmovl_s8(vcreate_s8(bytes))));
}

INLINE void ivec_store_int8(int8_t *p, ivec v, int64_t n)
{
    const int16x4_t halves = vmovn_s32(v);
    int32_t bytes = vget_lane_s32(vreinterpret_s32_s8(vmovn_s16(vcombine_s16(halves, halves))), 0);
    if (__builtin_expect(n >= VEC_LANES, 1))
        memcpy(p, &bytes, VEC_LANES);
    else
        for (; n > 0; n--, bytes >>= 8) *p++ = (int8_t)bytes;
}

INLINE ivec ivec_zip(ivec a, ivec b, int size, bool upper)
{
    if (size == 1) return (ivec)(upper ? vzip2q_s8((int8x16_t)a, (int8x16_t)b) : vzip1q_s8((int8x16_t)a, (int8x16_t)b));
    return (ivec)(upper ? vzip2q_s16((int16x8_t)a, (int16x8_t)b) : vzip1q_s16((int16x8_t)a, (int16x8_t)b));
}

INLINE ivec ivec_packed(const ivec v[4], byte_limits l)
{
    const int16x8_t zeros = vdupq_n_s16((int16_t)l.zero);
    const int16x8_t first = vqaddq_s16(vqmovn_high_s32(vqmovn_s32(v[0]), v[1]), zeros);
    const int16x8_t second = vqaddq_s16(vqmovn_high_s32(vqmovn_s32(v[2]), v[3]), zeros);
    const int8x16_t bytes = vmaxq_s8(vqmovn_high_s16(vqmovn_s16(first), second), vdupq_n_s8((int8_t)l.low));
    return (ivec)vminq_s8(bytes, vdupq_n_s8((int8_t)l.high));
}

INLINE ivec ivec_load_int16(const int16_t *p, int64_t n)
{
    if (__builtin_expect(n >= VEC_LANES, 1)) return vmovl_s16(vld1_s16(p));
    return (ivec){p[0], n > 1 ? p[1] : 0, n > 2 ? p[2] : 0, 0};
}

INLINE void ivec_store_int16(int16_t *p, ivec v, int64_t n)
{
    if (__builtin_expect(n >= VEC_LANES, 1))
        vst1_s16(p, vmovn_s32(v));
    else
        UNROLL for (int lane = 0; lane < VEC_LANES - 1; lane++)
            if (lane < n) p[lane] = (int16_t)v[lane];
}

INLINE ivec ivec_load_once(const void *p) { return ivec_load(p); }

INLINE ivec ivec_widened(const int8_t *p) { return (ivec)vmovl_s8(vld1_s8(p)); }

INLINE void ivec_store_piece(int8_t *p, ivec v, int size, int index, int64_t n)
{
    store_piece_by_copy(p, v, size, index, n);
}

INLINE ivec ivec_join_halves(ivec a, ivec b, bool upper)
{
    return (ivec)(upper ? vzip2q_s64((int64x2_t)a, (int64x2_t)b) : vzip1q_s64((int64x2_t)a, (int64x2_t)b));
}

INLINE ivec ivec_dot_halves(ivec sums, ivec weights, ivec terms)
{
    const int16x8_t w = (int16x8_t)weights, x = (int16x8_t)terms;
    return vmlal_high_s16(vmlal_s16(sums, vget_low_s16(w), vget_low_s16(x)), w, x);
}

/* A product of two bytes fits 16 bits, but a sum of two such may not. */
INLINE ivec ivec_dot(ivec sums, ivec weights, ivec terms)
{
    const int8x16_t w = vreinterpretq_s8_s32(weights), x = vreinterpretq_s8_s32(terms);
    const int16x8_t low = vmull_s8(vget_low_s8(w), vget_low_s8(x)), high = vmull_high_s8(w, x);
    return vpadalq_s16(vpadalq_s16(sums, vuzp1q_s16(low, high)), vuzp2q_s16(low, high));
}

/* In assembly, so that the compiler puts it nowhere else. */
INLINE ivec ivec_dot_extended(ivec sums, ivec weights, ivec terms)
{
    __asm__(".arch armv8.2-a+dotprod\n\tsdot %[sums].4s, %[weights].16b, %[terms].16b"
            : [sums] "+w"(sums)
            : [terms] "w"(terms), [weights] "w"(weights));
    return sums;
}
