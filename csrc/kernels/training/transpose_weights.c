/* The panels of a matrix's transpose, for weights that a loop reads backward many times. */
#include "kernels/conv/sweep.h"

KERNEL(transpose_weights)
{
    const filter_bank bank = bank_of(map_of(&op->weights, frame).values, 1, op->inputs, op->outputs, 0);
    const range panels = shard_of(ceil_div(op->inputs, TIML_PANEL), frame);
    const range columns = {panels.begin * TIML_PANEL, min(panels.end * TIML_PANEL, op->inputs)};
    const dim panel = op->outputs * TIML_PANEL;
    float *output = address(&op->output, frame);
    pack_weights(&bank, true, 0, (range){0, op->outputs}, columns, output + panels.begin * panel, panel);
}
