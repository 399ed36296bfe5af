/* A Linear layer of many inputs and at most MOST_OUTPUTS outputs. Panels would be mostly
 * empty, so its weights are [output][input], and vectors run along the inputs. */
#include "thin_linear.h"

enum { PIECE = 1024, PAIR = VEC_LANES > 1 ? 2 : 1 };

/* Adds one output's products for a constant number of `samples`, which lie `apart` and share each load of weights. */
INLINE void add_dots(int samples, const float *x, dim apart, values weights, dim count, float *totals)
{
    enum { CHAINS = 4 };
    vec sums[PAIR][CHAINS] = {0};
    dim i = 0;
    for (; i + CHAINS * VEC_LANES <= count; i += CHAINS * VEC_LANES)
        UNROLL for (int k = 0; k < CHAINS; k++) {
            const vec factors = load(weights, i + k * VEC_LANES, VEC_LANES);
            UNROLL for (int m = 0; m < samples; m++)
                sums[m][k] = vec_fma(vec_load(x + m * apart + i + k * VEC_LANES), factors, sums[m][k]);
        }
    UNROLL for (int m = 0; m < samples; m++) {
        for (dim j = i; j < count; j += VEC_LANES)
            sums[m][0] = vec_fma(vec_load_n(x + m * apart + j, count - j), load(weights, j, count - j), sums[m][0]);
        totals[m * TIML_PANEL] += vec_sum((sums[m][0] + sums[m][1]) + (sums[m][2] + sums[m][3]));
    }
}

/* Adds the products of `count` inputs, which stay in cache for all outputs. `weights` start with theirs.
 * A second sample lies `apart`, unless that is zero. */
static void add_piece(const float *x, dim apart, dim count, values weights, dim inputs, dim outputs, float *totals)
{
    for (dim o = 0; o < outputs; o++, weights = advance(weights, inputs))
        if (weights.half)
            add_dots(1, x, 0, (values){weights.data, true}, count, totals + o);
        else if (VEC_LANES > 1 && apart)
            add_dots(PAIR, x, apart, (values){weights.data, false}, count, totals + o);
        else
            add_dots(1, x, 0, (values){weights.data, false}, count, totals + o);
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
    for (span s = first_pixel(&out.map, frame); s.left > 0;) {
        span next = s;
        next_span(&next, &out.map);
        const values x = at(&in.map, &s);
        const bool are_two = PAIR > 1 && is_readable && !weights.half && next.left > 0;
        const dim apart = are_two ? (dim)((const float *)at(&in.map, &next).data - (const float *)x.data) : 0;
        float totals[PAIR * TIML_PANEL] = {0}, piece[PIECE];
        for (dim first = 0; first < inputs; first += PIECE) {
            const dim count = min(PIECE, inputs - first);
            for (dim i = 0; i < count && !is_readable; i += VEC_LANES)
                vec_store(piece + i, read_source(&in, x, first + i, count - i));
            add_piece(is_readable ? advance(x, first).data : piece, apart, count, advance(weights, first), inputs,
                      out.map.channels, totals);
        }
        for (int m = 0; m < (apart ? PAIR : 1); m++, next_span(&s, &out.map))
            for (dim c = 0; c < out.map.channels; c += VEC_LANES) {
                const epilogue e = epilogue_at(&out, c, out.map.channels - c);
                finish(&e, offset_in(&out.map, s.sample, s.row, s.col), vec_load(totals + m * TIML_PANEL + c));
            }
    }
}
