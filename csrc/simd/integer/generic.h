/* Any processor. Its terms are unsigned bytes, so the tests that run it also run the path that VNNI takes. */
#define DOT_TERMS 4
#define BYTE_OFFSET 128
#define HAS_WIDE_FACTOR 0
#define HAS_DOT_EXTENSION 0

INLINE ivec ivec_max(ivec a, ivec b) { return ivec_select(a > b, a, b); }
INLINE ivec ivec_min(ivec a, ivec b) { return ivec_select(a < b, a, b); }

NOINLINE ivec ivec_high_product(ivec x, ivec m)
{
    for (int lane = 0; lane < VEC_LANES; lane++) x[lane] = (int32_t)(((int64_t)x[lane] * m[lane] + (1 << 30)) >> 31);
    return x;
}

NOINLINE ivec ivec_load_int8(const int8_t *p, int64_t n)
{
    ivec v = {0};
    for (int lane = 0; lane < VEC_LANES && lane < n; lane++) v[lane] = p[lane];
    return v;
}

NOINLINE void ivec_store_int8(int8_t *p, ivec v, int64_t n)
{
    for (int lane = 0; lane < VEC_LANES && lane < n; lane++) p[lane] = (int8_t)v[lane];
}

INLINE ivec ivec_dot(ivec sums, ivec weights, ivec terms)
{
    UNROLL for (int shift = 0; shift < 32; shift += 8)
        sums = (ivec)((uvec)sums + (uvec)(((ivec)((uvec)weights << shift) >> 24) * (ivec)((uvec)terms << shift >> 24)));
    return sums;
}
