/* The gradient of a float convolution's weights, with no scratch. */
#include "outer_products.h"
#include "pixel_lines.h"

NOINLINE void add_line_of_products(const pixel_line *line)
{
    const dim group = line->channel / line->inputs, input = line->channel % line->inputs;
    const dim end = (group + 1) * line->outputs;
    outer_products o;
    o.pitch = line->output_step;
    o.a_step = line->dy_step;
    o.b = line->x;
    o.b_step = line->x_step;
    o.cols = line->channels;
    o.count = line->pixels;
    for (dim output = group * line->outputs; output < end; output += FLOAT_ROWS) {
        o.rows = min(end - output, FLOAT_ROWS);
        o.sums = line->sums + output * o.pitch + input;
        UNROLL for (int r = 0; r < FLOAT_ROWS; r++) o.a[r] = line->dy + min(output + r, end - 1);
        add_outer_products(&o);
    }
}

/* sums(o, t, i) += sum over pixels of dy[pixel][o] * x[pixel + t][i] */
KERNEL(direct_conv_gradient)
{
    sum_along_lines(FLOAT_CONV_GRADIENT_OF(op, frame, op->groups, op->groups == 1), frame, add_line_of_products);
}
