/* A matrix times one vector, as in a Linear layer or a recurrent step. The output may be the addend. */
#include "weight_rows.h"

/* The last one to three outputs. */
NOINLINE void multiply_last_rows(const float *x, const float *weights, const float *addend, float *y, dim inputs,
                                 dim count)
{
    keep_this_call();
    const float *rows[4];
    float sums[4];
    find_four_rows(rows, weights, inputs, count);
    quad_store(sums, four_dots(quad_splat(0), x, rows, inputs), 4);
    for (dim o = 0; o < count; o++) y[o] = sums[o] + (addend ? addend[o] : 0);
}

NOINLINE void multiply_rows(const float *x, const float *weights, const float *addend, float *y, dim inputs, dim count)
{
    keep_this_call();
    for (const float *end = y + count; y != end; y += 4, weights += 4 * inputs) {
        const float *rows[4];
        quad sums = quad_splat(0);
        if (__builtin_expect(addend != NULL, 1)) {
            sums = quad_load(addend, 4);
            addend += 4;
        }
        find_four_rows(rows, weights, (dim)unforeseen((uintptr_t)inputs), 4);
        quad_store(y, four_dots(sums, x, rows, inputs), 4);
    }
}

KERNEL(direct_matvec)
{
    assert(frame->samples == 1);
    const float *x = address(&op->input, frame), *addend = address(&op->addend, frame);
    const float *weights = start_of(op->weights, frame);
    float *y = address(&op->output, frame);
    const dim inputs = op->input.channels, outputs = op->output.channels, rest = outputs & 3, whole = outputs - rest;
    multiply_rows(x, weights, addend, y, inputs, whole);
    if (rest) multiply_last_rows(x, weights + whole * inputs, addend ? addend + whole : NULL, y + whole, inputs, rest);
    if (isinf(op->low) && isinf(op->high)) return;
    for (dim o = 0; o < outputs; o++) y[o] = vec_clamp(y[o], op->low, op->high);
}
