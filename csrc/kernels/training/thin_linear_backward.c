/* Backward through a Linear layer of many inputs and few outputs. */
#include "chunks.h"
#include "kernels/conv/thin_linear.h"

/* dx[i] = sum over o of dy[o] * weights[o][i]. It reads dy, and writes dx. */
KERNEL(thin_linear_backward)
{
    const source in = source_of(&op->input, frame);
    const sink out = sink_of(&op->output, frame);
    const float *weights = address(&op->weights, frame);
    assert(in.plain && !in.map.values.half && op->weights.element == TIML_FLOAT32);
    for (span s = first_span(&out.map, frame); s.left > 0; next_span(&s, &out.map)) {
        const float *dy = at(&in.map, &s).data;
        const dim offset = offset_in(&out.map, s.sample, s.row, s.col);
        for (dim i = s.begin; i < s.end; i += VEC_LANES) {
            vec sum = vec_zero();
            for (dim o = 0; o < in.map.channels; o++)
                sum = vec_fma(vec_splat(dy[o]), vec_load_n(weights + o * out.map.channels + i, s.end - i), sum);
            const epilogue e = epilogue_at(&out, i, s.end - i);
            finish(&e, offset, sum);
        }
    }
}

/* sums[o][i] += sum over pixels of dy[o] * x[i] */
KERNEL(thin_linear_gradient)
{
    const source in = source_of(&op->input, frame);
    const map gradient = map_of(&op->gradient, frame);
    const dim inputs = in.map.channels, outputs = gradient.channels;
    const range panels = shard_of(ceil_div(inputs, TIML_PANEL), frame);
    const dim end = min(panels.end * TIML_PANEL, inputs);
    float *sums = address(&op->sums, frame);
    assert(outputs <= MOST_OUTPUTS);
    for (span s = span_at(&gradient, 0, 0, frame->samples * gradient.rows * gradient.cols * outputs); s.left > 0;) {
        values x[CHUNK_PIXELS];
        const float *dy[CHUNK_PIXELS];
        dim count = 0;
        for (; count < CHUNK_PIXELS && s.left > 0; count++, next_span(&s, &gradient)) {
            x[count] = at(&in.map, &s);
            dy[count] = at(&gradient, &s).data;
        }
        for (dim i = panels.begin * TIML_PANEL; i < end; i += VEC_LANES) {
            vec totals[MOST_OUTPUTS] = {0};
            for (dim p = 0; p < count; p++) {
                const vec terms = read_source(&in, x[p], i, end - i);
                UNROLL for (int o = 0; o < MOST_OUTPUTS; o++)
                    if (o < outputs) totals[o] = vec_fma(terms, vec_splat(dy[p][o]), totals[o]);
            }
            UNROLL for (int o = 0; o < MOST_OUTPUTS; o++)
                if (o < outputs) accumulate(sums + o * inputs + i, totals[o], end - i);
        }
    }
}
