/* A float convolution turned round, with no scratch. */
#include "outer_products.h"
#include "tiles.h"
#include "turned_stretches.h"

NOINLINE void add_turned_products(float_tile *t, dim group, dim first, dim count)
{
    keep_this_call();
    const dim most = t->pending.plain ? t->inputs : STAGED_FLOATS;
    outer_products o;
    o.sums = t->sums;
    o.pitch = SUMS_PITCH;
    o.a_step = 1;
    o.b_step = t->output_step;
    o.rows = t->pixels;
    o.cols = count;
    for (dim i = 0; i < t->down.taps; i++)
        for (dim j = 0; j < t->across.taps; j++)
            for (dim done = 0; done < t->inputs; done += most) {
                t = read_again(t);
                const dim channel = group * t->inputs + done;
                o.count = min(t->inputs - done, most);
                o.b = t->weights + i * t->weights_down + j * t->weights_across + channel * o.b_step + first;
                find_terms(t, i * t->x_down + j * t->x_across, channel, o.count, o.a);
                add_outer_products(&o);
            }
}

/* dx[pixel][i] = sum over taps t and outputs o of dy[pixel - t][o] * weight(o, t, i). It reads dy, and writes dx. */
KERNEL(direct_conv_backward)
{
    convolve_in_tiles(FLOAT_CONV_OF(op, frame, op->groups), frame, next_turned_stretch, add_turned_products);
}
