/* NEON, and its dot product where the processor has that. */
#define DOT_TERMS 4
#define BYTE_OFFSET 0
#define HAS_WIDE_FACTOR 0
#define HAS_DOT_EXTENSION 1

INLINE ivec ivec_max(ivec a, ivec b) { return vmaxq_s32(a, b); }
INLINE ivec ivec_min(ivec a, ivec b) { return vminq_s32(a, b); }
INLINE ivec ivec_high_product(ivec x, ivec m) { return vqrdmulhq_s32(x, m); }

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
