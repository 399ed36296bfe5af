#include "activating.h"

#include "kernels/pointwise/activation.h"
#include "kernels/pointwise/special_functions.h"

/* `function` is a constant where it is worth a loop of its own. Without `offsets`, the pixels are `step` apart. */
INLINE void activate_each(dim function, const activation *a, float *pixels, const dim *offsets, dim count, dim step,
                          range channels)
{
    const float alpha = a->alpha, *slopes = a->slopes;
    for (dim i = 0; i < count; i++) {
        float *y = pixels + (offsets ? offsets[i] : i * step);
        EACH_VECTOR(channels.begin, channels.end)
        {
            vec x = vec_load_n(y + c, n);
            if (function == TIML_GELU)
                x *= normal_share(x);
            else if (function > TIML_GELU)
                x = activate_special(function, x, alpha);
            else
                x = activate(function, x, load_or(slopes, c, n, alpha));
            vec_store_n(y + c, x, n);
        }
    }
}

static void activate_any(const activation *a, float *pixels, const dim *offsets, dim count, dim step, range channels)
{
    /* Pixels with no gaps between them are one run, which wastes no lanes. */
    const dim beyond_first = offsets ? offsets[count - 1] - offsets[0] : (count - 1) * step;
    if (beyond_first == (count - 1) * length(channels) && !a->slopes) {
        channels.end += beyond_first;
        count = 1;
    }
    if (a->function == TIML_SILU)
        activate_each(TIML_SILU, a, pixels, offsets, count, step, channels);
    else if (a->function == TIML_HARD_SWISH)
        activate_each(TIML_HARD_SWISH, a, pixels, offsets, count, step, channels);
    else if (a->function == TIML_GELU)
        activate_each(TIML_GELU, a, pixels, offsets, count, step, channels);
    else if (a->function == TIML_LEAKY_RELU || a->function == TIML_PRELU)
        activate_each(TIML_PRELU, a, pixels, offsets, count, step, channels);
    else
        activate_each(a->function, a, pixels, offsets, count, step, channels);
}

void activate_pixels(const activation *a, float *pixels, dim count, dim step, range channels)
{
    activate_any(a, pixels, NULL, count, step, channels);
}

void activate_listed(const activation *a, float *pixels, const dim *offsets, dim count, range channels)
{
    activate_any(a, pixels, offsets, count, 0, channels);
}
