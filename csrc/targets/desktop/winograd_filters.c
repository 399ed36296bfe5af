/* Transforms all of a convolution's weights, for predictions to share. */
#include "kernels/conv/winograd.h"

KERNEL(winograd_filters)
{
    const layout l = layout_of_filters(&op->window, &op->blocking, op->inputs, op->outputs);
    const values weights = map_of(&op->weights, frame).values;
    float *kept = address(&op->output, frame);
    const range strips = shard_of(op->groups * l.strips, frame);
    for (dim strip = strips.begin; strip < strips.end; strip++) {
        const filter_bank bank =
            bank_of(weights, op->window.rows * op->window.cols, l.inputs, l.outputs, strip / l.strips);
        const dim column = strip % l.strips * l.width;
        for (dim block = 0; block < l.blocks; block++) {
            const float *from = (const float *)bank.values.data + weight_at(&bank, 0, block * l.depth, column);
            SIZED(spread_filters, &l, from, l.inputs * TIML_PANEL, bank.panel, 0,
                  min(l.depth, l.inputs - block * l.depth), min(l.width, l.outputs - column),
                  kept + kept_at(&l, strip, block));
        }
    }
}
