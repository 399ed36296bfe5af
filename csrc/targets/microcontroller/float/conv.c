/* Float convolution for microcontrollers, with no scratch. A Linear layer is a 1x1 one. */
#include "tiles.h"
#include "weight_rows.h"

/* Adds `terms` products that lie side by side, for each of `count` outputs. */
ALWAYS_INLINE void add_run_of_dots(float_tile *t, const float *const *x, const float *weights, dim terms, dim count)
{
    /* Without an FPU, products cost too much to fill a last block with spare ones. */
    for (; FLOAT_ROWS == 1 && count % 4; count--) {
        const float *w = weights + (count - 1) * t->output_step;
        float sum = t->sums[count - 1];
        for (dim k = 0; k < terms; k++) sum += x[0][k] * w[k];
        t->sums[count - 1] = sum;
    }
    for (dim o = 0; o < count; o += 4) {
        const float *rows[4];
        t = read_again(t);
        find_four_rows(rows, weights + o * t->output_step, t->output_step, count - o);
        add_tile_of_dots(t->sums + o, x, t->pixels, rows, terms);
    }
}

NOINLINE void add_dots(float_tile *t, dim group, dim first, dim count)
{
    keep_this_call();
    const bool taps_adjoin = t->pending.plain && t->x_across == t->inputs && t->weights_across == t->inputs;
    const dim runs = taps_adjoin ? 1 : t->across.taps, terms = taps_adjoin ? t->across.taps * t->inputs : t->inputs;
    const float *weights = t->weights + (group * t->outputs + first) * t->output_step;
    for (dim i = 0; i < t->down.taps; i++)
        for (dim j = 0; j < runs; j++)
            for (dim done = 0, taken; done < terms; done += taken) {
                const float *x[FLOAT_ROWS];
                t = read_again(t);
                taken = t->pending.plain ? terms : min(terms - done, STAGED_FLOATS);
                find_terms(t, i * t->x_down + j * t->x_across, group * t->inputs + done, taken, x);
                add_run_of_dots(t, x, weights + i * t->weights_down + j * t->weights_across + done, taken, count);
            }
}

/* y[pixel][o] = sum over taps t and inputs i of x[pixel + t][i] * weight(o, t, i) */
KERNEL(direct_conv) { convolve_in_tiles(FLOAT_CONV_OF(op, frame, op->groups), frame, next_stretch, add_dots); }
