/* A Linear layer of many inputs and at most MOST_OUTPUTS outputs, in all three directions. Panels would be mostly
 * empty, so its weights are [output][input], and vectors run along the inputs. */
#include "sums.h"

enum { MOST_OUTPUTS = TIML_PANEL / 2, PIECE = 1024 };

INLINE vec dot(const float *x, values weights, dim count)
{
    enum { CHAINS = 4 };
    vec sums[CHAINS] = {0};
    dim i = 0;
    for (; i + CHAINS * VEC_LANES <= count; i += CHAINS * VEC_LANES)
        UNROLL for (int k = 0; k < CHAINS; k++)
            sums[k] = vec_fma(vec_load(x + i + k * VEC_LANES), load(weights, i + k * VEC_LANES, VEC_LANES), sums[k]);
    for (; i < count; i += VEC_LANES)
        sums[0] = vec_fma(vec_load_n(x + i, count - i), load(weights, i, count - i), sums[0]);
    return (sums[0] + sums[1]) + (sums[2] + sums[3]);
}

/* Adds the products of `count` inputs, which stay in cache for all outputs. `weights` start with theirs. */
static void add_piece(const float *x, dim count, values weights, dim inputs, dim outputs, float *totals)
{
    for (dim o = 0; o < outputs; o++, weights = advance(weights, inputs))
        totals[o] += vec_sum(weights.half ? dot(x, (values){weights.data, true}, count)
                                          : dot(x, (values){weights.data, false}, count));
}

/* y[o] = sum over i of x[i] * weights[o][i] */
KERNEL(thin_linear)
{
    const source in = source_of(&op->input, frame);
    const sink out = sink_of(&op->output, frame);
    const values weights = values_of(&op->weights, frame);
    const dim inputs = in.map.channels;
    const bool is_readable = in.plain && !in.map.values.half;
    assert(out.map.channels <= MOST_OUTPUTS);
    for (span s = first_pixel(&out.map, frame); s.left > 0; next_span(&s, &out.map)) {
        const values x = at(&in.map, &s);
        float totals[TIML_PANEL] = {0}, piece[PIECE];
        for (dim first = 0; first < inputs; first += PIECE) {
            const dim count = min(PIECE, inputs - first);
            for (dim i = 0; i < count && !is_readable; i += VEC_LANES)
                vec_store(piece + i, read_source(&in, x, first + i, count - i));
            add_piece(is_readable ? advance(x, first).data : piece, count, advance(weights, first), inputs,
                      out.map.channels, totals);
        }
        for (dim o = 0; o < out.map.channels; o += VEC_LANES) {
            const epilogue e = epilogue_at(&out, o, out.map.channels - o);
            finish(&e, offset_in(&out.map, s.sample, s.row, s.col), vec_load(totals + o));
        }
    }
}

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
        for (; count < CHUNK_PIXELS && s.left > 0; count++, next_span(&s, &gradient))
            x[count] = at(&in.map, &s), dy[count] = at(&gradient, &s).data;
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
