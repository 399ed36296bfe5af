/* The gradient of a float depthwise convolution's weights. */
#include "pixel_lines.h"

ALWAYS_INLINE void add_quad_of_line(const pixel_line *line, dim c, dim n)
{
    const float *x = line->x + c, *dy = line->dy + line->channel + c;
    quad total = quad_splat(0);
    ROLLED for (dim p = 0; p < line->pixels; p++)
        total = quad_fma(quad_load(x + p * line->x_step, n), quad_load(dy + p * line->dy_step, n), total, n);
    float *sums = line->sums + line->channel + c;
    quad_store(sums, quad_add(quad_load(sums, n), total), n);
}

NOINLINE void add_line_by_channel(const pixel_line *line)
{
    keep_this_call();
#define ADD_QUAD_OF_LINE(c, n) add_quad_of_line(line, c, n)
    EACH_QUAD(line->channels, ADD_QUAD_OF_LINE);
}

/* sums[t][c] += sum over pixels of dy[pixel][c] * x[pixel + t][c]. All channels count as one group. */
KERNEL(direct_depthwise_gradient)
{
    sum_along_lines(FLOAT_CONV_GRADIENT_OF(op, frame, 1, false), frame, add_line_by_channel);
}
