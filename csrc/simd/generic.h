/* Any processor, any number of lanes: plain C a lane at a time, for the compiler to vectorise. */
#include <math.h>

#define EACH_LANE for (int lane = 0; lane < VEC_LANES; lane++)

INLINE vec vec_fma(vec a, vec b, vec c) { return a * b + c; }
INLINE vec vec_max(vec a, vec b) { return vec_select(a > b, a, b); }
INLINE vec vec_min(vec a, vec b) { return vec_select(a < b, a, b); }

INLINE vec vec_sqrt(vec a)
{
    EACH_LANE a[lane] = sqrtf(a[lane]);
    return a;
}

NOINLINE vec vec_load_part(const float *p, int n)
{
    vec v = {0};
    EACH_LANE if (lane < n) v[lane] = p[lane];
    return v;
}

NOINLINE void vec_store_part(float *p, vec v, int n)
{
    EACH_LANE if (lane < n) p[lane] = v[lane];
}

NOINLINE vec vec_load_half(const half *p)
{
    ivec bits = {0};
    EACH_LANE bits[lane] = p[lane];
    const ivec magnitude = bits & 0x7fff;
    const vec normal = (vec)((magnitude << 13) + (112 << 23));
    const vec not_finite = (vec)((magnitude << 13) | 0x7f800000);
    const vec tiny = __builtin_convertvector(magnitude, vec) * 0x1p-24f;
    const vec value = vec_select(magnitude < 0x400, tiny, vec_select(magnitude >= 0x7c00, not_finite, normal));
    return (vec)((uvec)value | (((uvec)bits & 0x8000) << 16));
}

/* Rounds to nearest, ties to even. */
NOINLINE void vec_store_half(half *p, vec v)
{
    const ivec magnitude = (ivec)v & 0x7fffffff;
    const uvec rebased = (uvec)magnitude - (112u << 23);
    const ivec normal = (ivec)((rebased + 0xfff + ((rebased >> 13) & 1)) >> 13);
    /* Adding 0.5 leaves a multiple of 2^-24 in the low bits, rounded by the adder itself. */
    const ivec tiny = (ivec)((vec)magnitude + 0.5f) - 0x3f000000;
    const ivec not_finite = ivec_select(magnitude > 0x7f800000, ivec_splat(0x7e00), ivec_splat(0x7c00));
    ivec bits = ivec_select(magnitude < (113 << 23), tiny, normal);
    bits = ivec_select(magnitude >= (143 << 23), not_finite, bits) | (ivec)(((uvec)v >> 16) & 0x8000);
    EACH_LANE p[lane] = (half)bits[lane];
}

INLINE ivec ivec_load_bytes(const uint8_t *p)
{
    ivec v = {0};
    EACH_LANE v[lane] = p[lane];
    return v;
}

INLINE void ivec_store_bytes(uint8_t *p, ivec v) { EACH_LANE p[lane] = (uint8_t)v[lane]; }

INLINE uint64_t vec_nonzero_bits(vec a)
{
    uint64_t bits = 0;
    EACH_LANE bits |= (uint64_t)(a[lane] != 0) << lane;
    return bits;
}

INLINE vec vec_load_once(const float *p) { return vec_load(p); }

INLINE vec vec_permute(vec a, ivec lanes)
{
    vec v = {0};
    EACH_LANE v[lane] = a[lanes[lane]];
    return v;
}

INLINE vec vec_repeat(const float *p, int count)
{
    vec v = {0};
    EACH_LANE v[lane] = p[lane % count];
    return v;
}

INLINE vec vec_add_pairs(vec a, vec b)
{
    vec v = {0};
    for (int pair = 0; pair < VEC_LANES / 2; pair++) {
        v[pair] = a[2 * pair] + a[2 * pair + 1];
        v[VEC_LANES / 2 + pair] = b[2 * pair] + b[2 * pair + 1];
    }
    return v;
}

INLINE void vec_transpose(vec rows[VEC_LANES])
{
    float square[VEC_LANES][VEC_LANES];
    for (int row = 0; row < VEC_LANES; row++) EACH_LANE square[lane][row] = rows[row][lane];
    EACH_LANE rows[lane] = vec_load(square[lane]);
}
