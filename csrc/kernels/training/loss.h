/* What the losses share: a prediction, and its score. */
#pragma once

#include "lent.h"
#include "run.h"

typedef struct {
    _Alignas(8) timl_real loss, hits; /* the plan has 16 bytes for these, also where they are floats */
} score;

/* Times this, a value that is not finite gives NaN. Under -ffast-math, a product with a plain 0 is left out. */
INLINE float opaque_zero(void)
{
    const volatile float zero = 0;
    return zero;
}

typedef struct {
    values x;
    dim channels;
    const char *target; /* this pixel, in the caller's array */
    const timl_format *format;
    const float *class_weight;
    float *gradient; /* NULL when only evaluating */
    float scale, smoothing;
} prediction;

/* Of a loss that takes each value by itself. */
typedef score value_loss(dim function, const prediction *p);

DECLARE_KERNEL(loss)
