/* An activation that a convolution applies to its own outputs, while they are in cache. */
#pragma once

#include "kernels/kernel.h"

typedef struct {
    dim function;
    float alpha;
    const float *slopes; /* one a channel, in place of alpha */
} activation;

/* NULL where the op has none. */
#define ACTIVATION_OF(op, frame) \
    ((op)->activates ? &(const activation){(op)->function, (float)(op)->alpha, address(&(op)->slopes, frame)} : NULL)

/* For some channels of `count` pixels of floats, which are `step` apart from `pixels` on. */
#define activate_pixels FOR_ISA(timl_activate_pixels)
SHARED void activate_pixels(const activation *a, float *pixels, dim count, dim step, range channels);

/* The same for pixels at these rising offsets. */
#define activate_listed FOR_ISA(timl_activate_listed)
SHARED void activate_listed(const activation *a, float *pixels, const dim *offsets, dim count, range channels);
