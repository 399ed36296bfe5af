/* A quad as one of Helium's vectors, on a core that has them for floats. float/plain_quad.h explains the functions. */
#pragma once

#include "kernels/kernel.h"

#if __ARM_FEATURE_MVE & 2
#define HAS_QUAD_VECTORS

typedef float32x4_t quad;

ALWAYS_INLINE dim lanes_for(dim left) { return left; }
ALWAYS_INLINE quad quad_splat(float x) { return vdupq_n_f32(x); }
ALWAYS_INLINE quad quad_load(const float *p, dim n)
{
    return n == 4 ? vldrwq_f32(p) : vldrwq_z_f32(p, vctp32q((uint32_t)n));
}

ALWAYS_INLINE void quad_store(float *p, quad x, dim n)
{
    if (n == 4)
        vstrwq_f32(p, x);
    else
        vstrwq_p_f32(p, x, vctp32q((uint32_t)n));
}

ALWAYS_INLINE quad quad_add(quad x, quad y) { return vaddq_f32(x, y); }
ALWAYS_INLINE quad quad_subtract(quad x, quad y) { return vsubq_f32(x, y); }
ALWAYS_INLINE quad quad_multiply(quad x, quad y) { return vmulq_f32(x, y); }
ALWAYS_INLINE quad quad_fma(quad x, quad y, quad sum, dim n) { return (void)n, vfmaq_f32(sum, x, y); }
ALWAYS_INLINE quad quad_fma_by(quad x, float y, quad sum, dim n) { return (void)n, vfmaq_n_f32(sum, x, y); }

/* `limited`, but for the lanes where x is NaN. The test is on its bits, so that it survives -ffast-math. */
ALWAYS_INLINE quad with_nans_of(quad x, quad limited)
{
    return vpselq_f32(x, limited, vcmphiq_n_u32(vshlq_n_u32(vreinterpretq_u32_f32(x), 1), 2u * INFINITY_BITS));
}

ALWAYS_INLINE quad quad_at_least(quad x, float low) { return with_nans_of(x, vmaxnmq_f32(x, quad_splat(low))); }
ALWAYS_INLINE quad quad_at_most(quad x, float high) { return with_nans_of(x, vminnmq_f32(x, quad_splat(high))); }

#endif

#include "float/plain_quad.h"
