/* Sources and clamps, a quad at a time. */
#pragma once

#include "float/quad.h"

/* Calls STEP(c, n) for the first channel and the length of each quad among `count`. For a whole one, n is a constant.
 */
#define EACH_QUAD(count, STEP) \
    do { \
        dim c = 0; \
        ROLLED for (; c + 4 <= (count); c += 4) STEP(c, 4); \
        ROLLED for (; c < (count); c += lanes_for((count) - c)) STEP(c, lanes_for((count) - c)); \
    } while (0)

typedef struct {
    float low, high;
    bool has_low, has_high;
} float_bounds;

ALWAYS_INLINE float_bounds float_bounds_of(float low, float high)
{
    return (float_bounds){low, high, !isinf(low), !isinf(high)};
}

ALWAYS_INLINE quad quad_clamp(quad x, const float_bounds *bounds)
{
    if (bounds->has_low) x = quad_at_least(x, bounds->low);
    if (bounds->has_high) x = quad_at_most(x, bounds->high);
    return x;
}

/* `address`, compiled once. */
NOINLINE float *floats_of(const timl_view *view, const timl_frame *frame) { return address(view, frame); }

/* What a source applies. */
typedef struct {
    const float *center, *scale, *shift; /* all or none */
    float_bounds bounds;
    bool plain; /* nothing */
} pending_affine;

ALWAYS_INLINE void find_pending(pending_affine *p, const timl_source *s, const timl_frame *frame)
{
    p->center = floats_of(&s->center, frame);
    p->scale = floats_of(&s->scale, frame);
    p->shift = floats_of(&s->shift, frame);
    p->bounds = float_bounds_of(s->low, s->high);
    p->plain = !p->scale && !p->bounds.has_low && !p->bounds.has_high;
}

ALWAYS_INLINE void stage_quad(const pending_affine *p, dim channel, const float *from, float *to, dim n)
{
    quad x = quad_load(from, n);
    if (p->scale) {
        x = quad_subtract(x, quad_load(p->center + channel, n));
        x = quad_fma(x, quad_load(p->scale + channel, n), quad_load(p->shift + channel, n), n);
    }
    quad_store(to, quad_clamp(x, &p->bounds), n);
}

/* Copies `count` values of a pixel, the first of which is `channel`, and applies what is pending. */
NOINLINE void stage_floats(const pending_affine *p, dim channel, const float *from, float *to, dim count)
{
    keep_this_call();
#define STAGE_QUAD(c, n) stage_quad(p, channel + c, from + c, to + c, n)
    EACH_QUAD(count, STAGE_QUAD);
}
