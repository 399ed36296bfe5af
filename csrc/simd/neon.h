/* NEON on 64-bit Arm. */
#include <arm_neon.h>

INLINE vec vec_fma(vec a, vec b, vec c) { return vfmaq_f32(c, a, b); }
INLINE vec vec_max(vec a, vec b) { return vmaxq_f32(a, b); }
INLINE vec vec_min(vec a, vec b) { return vminq_f32(a, b); }
INLINE vec vec_sqrt(vec a) { return vsqrtq_f32(a); }

INLINE vec vec_load_part(const float *p, int n) { return (vec){p[0], n > 1 ? p[1] : 0, n > 2 ? p[2] : 0, 0}; }

INLINE void vec_store_part(float *p, vec v, int n)
{
    p[0] = v[0];
    if (n > 1) p[1] = v[1];
    if (n > 2) p[2] = v[2];
}

INLINE vec vec_load_half(const half *p) { return vcvt_f32_f16(vreinterpret_f16_u16(vld1_u16(p))); }
INLINE void vec_store_half(half *p, vec v) { vst1_u16(p, vreinterpret_u16_f16(vcvt_f16_f32(v))); }

INLINE ivec ivec_load_bytes(const uint8_t *p)
{
    uint32_t bytes;
    memcpy(&bytes, p, 4);
    return (ivec)vmovl_u16(vget_low_u16(vmovl_u8(vcreate_u8(bytes))));
}

INLINE void ivec_store_bytes(uint8_t *p, ivec v)
{
    const uint16x4_t words = vmovn_u32((uint32x4_t)v);
    const uint32_t bytes = vget_lane_u32(vreinterpret_u32_u8(vmovn_u16(vcombine_u16(words, words))), 0);
    memcpy(p, &bytes, 4);
}

INLINE uint64_t vec_nonzero_bits(vec a) { return vaddvq_u32((uint32x4_t)((a != 0) & (ivec){1, 2, 4, 8})); }
INLINE vec vec_load_once(const float *p) { return vec_load(p); }

INLINE vec vec_permute(vec a, ivec lanes)
{
    const ivec bytes = lanes * 0x04040404 + 0x03020100;
    return vreinterpretq_f32_u8(vqtbl1q_u8(vreinterpretq_u8_f32(a), vreinterpretq_u8_s32((int32x4_t)bytes)));
}

INLINE vec vec_repeat(const float *p, int count) { return count == 2 ? vcombine_f32(vld1_f32(p), vld1_f32(p)) : vld1q_f32(p); }
INLINE vec vec_add_pairs(vec a, vec b) { return vpaddq_f32(a, b); }

INLINE void vec_transpose(vec rows[4])
{
    const float32x4x2_t even = vzipq_f32(rows[0], rows[2]), odd = vzipq_f32(rows[1], rows[3]);
    const float32x4x2_t low = vzipq_f32(even.val[0], odd.val[0]), high = vzipq_f32(even.val[1], odd.val[1]);
    rows[0] = low.val[0];
    rows[1] = low.val[1];
    rows[2] = high.val[0];
    rows[3] = high.val[1];
}
