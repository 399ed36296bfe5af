/* Any processor. Its terms are unsigned bytes, so the tests that run it also run the path that VNNI takes. */
#define DOT_TERMS 4
#define BYTE_OFFSET 128
#define HAS_FLOAT_FACTOR 0
#define HAS_DOT_EXTENSION 0
#define has_dot_extension() false

INLINE ivec ivec_max(ivec a, ivec b) { return ivec_select(a > b, a, b); }
INLINE ivec ivec_min(ivec a, ivec b) { return ivec_select(a < b, a, b); }

NOINLINE ivec ivec_high_product(ivec x, ivec m)
{
    for (int lane = 0; lane < VEC_LANES; lane++) x[lane] = (int32_t)(((int64_t)x[lane] * m[lane] + (1 << 30)) >> 31);
    return x;
}

INLINE bool ivec_any(ivec mask)
{
    int32_t any = 0;
    for (int lane = 0; lane < VEC_LANES; lane++) any |= mask[lane];
    return any != 0;
}

typedef struct {
    ivec multiplier, right;
} wide_factor;

INLINE wide_factor wide_factor_of(ivec m, ivec right, rounding_rule how) { return (void)how, (wide_factor){m, right}; }

NOINLINE ivec ivec_scaled(ivec x, const wide_factor *f, rounding_rule how)
{
    for (int lane = 0; lane < VEC_LANES; lane++) {
        const int64_t high = ((int64_t)x[lane] * f->multiplier[lane] + (how == ONCE_UP ? 0 : 1 << 30)) >> 31;
        const int64_t one_half = INT64_C(1) << (f->right[lane] - 1);
        x[lane] = (int32_t)((high + one_half - (how == TWICE && high < 0)) >> f->right[lane]);
    }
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

typedef int8_t byte_vec __attribute__((vector_size(4 * VEC_LANES)));
typedef int16_t short_vec __attribute__((vector_size(4 * VEC_LANES)));

NOINLINE ivec ivec_packed(const ivec v[4], byte_limits l)
{
    byte_vec bytes = {0};
    for (int i = 0; i < 4; i++) {
        const ivec y = ivec_min(ivec_max(v[i], ivec_splat(l.low - l.zero)), ivec_splat(l.high - l.zero)) + l.zero;
        for (int lane = 0; lane < VEC_LANES; lane++) bytes[lane / 4 * 16 + 4 * i + lane % 4] = (int8_t)y[lane];
    }
    return (ivec)bytes;
}

INLINE ivec ivec_load_int16(const int16_t *p, int64_t n)
{
    ivec v = {0};
    for (int lane = 0; lane < VEC_LANES && lane < n; lane++) v[lane] = p[lane];
    return v;
}

NOINLINE void ivec_store_int16(int16_t *p, ivec v, int64_t n)
{
    for (int lane = 0; lane < VEC_LANES && lane < n; lane++) p[lane] = (int16_t)v[lane];
}

INLINE ivec ivec_load_once(const void *p) { return ivec_load(p); }

INLINE ivec ivec_widened(const int8_t *p)
{
    short_vec halves = {0};
    for (int i = 0; i < 2 * VEC_LANES; i++) halves[i] = p[i];
    return (ivec)halves;
}

NOINLINE void ivec_store_piece(int8_t *p, ivec v, int size, int index, int64_t n)
{
    store_piece_by_copy(p, v, size, index, n);
}

INLINE ivec ivec_join_halves(ivec a, ivec b, bool upper)
{
    short_vec joined = {0};
    UNROLL for (int lane = 0; lane < VEC_LANES; lane++) {
        joined[2 * lane] = ((short_vec)a)[lane / 4 * 8 + 4 * upper + lane % 4];
        joined[2 * lane + 1] = ((short_vec)b)[lane / 4 * 8 + 4 * upper + lane % 4];
    }
    return (ivec)joined;
}

INLINE ivec ivec_dot_halves(ivec sums, ivec weights, ivec terms)
{
    UNROLL for (int shift = 0; shift < 32; shift += 16)
        sums =
            (ivec)((uvec)sums + (uvec)(((ivec)((uvec)weights << shift) >> 16) * ((ivec)((uvec)terms << shift) >> 16)));
    return sums;
}

INLINE ivec ivec_dot(ivec sums, ivec weights, ivec terms)
{
    UNROLL for (int shift = 0; shift < 32; shift += 8)
        sums = (ivec)((uvec)sums + (uvec)(((ivec)((uvec)weights << shift) >> 24) * (ivec)((uvec)terms << shift >> 24)));
    return sums;
}
