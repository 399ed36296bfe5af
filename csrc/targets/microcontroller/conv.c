/* Float convolution for microcontrollers, with no scratch. A Linear layer is a 1x1 one.
 *
 * The weight of output o, tap t and a group's input i is at o * output_step + t * tap_step + i. */
#include "kernels/windows/inside.h"

enum { OUTPUTS_AT_ONCE = 4 };

/* Adds `count` terms of x, the first of which is `channel`, times each output's weights. */
INLINE void add_run(const source *in, values x, dim channel, dim count, const float *const *weights, dim first,
                    vec *sums)
{
    if (__builtin_expect(in->plain, 1)) {
        dim i = 0;
        do {
            const vec terms = load(x, channel + i, count - i);
            UNROLL for (int o = 0; o < OUTPUTS_AT_ONCE; o++)
                sums[o] = vec_fma(terms, vec_load_n(weights[o] + first + i, count - i), sums[o]);
        } while (++i != count);
        return;
    }
    for (dim i = 0; i < count; i += VEC_LANES) {
        const vec terms = read_source(in, x, channel + i, count - i);
        UNROLL for (int o = 0; o < OUTPUTS_AT_ONCE; o++)
            sums[o] = vec_fma(terms, vec_load_n(weights[o] + first + i, count - i), sums[o]);
    }
}

/* y[pixel][o] = sum over taps t and inputs i of x[pixel + t][i] * weight(o, t, i) */
KERNEL(direct_conv)
{
    const source in = source_of(&op->input, frame);
    const sink out = sink_of(&op->output, frame);
    const timl_window *w = &op->window;
    const float *stored = start_of(op->weights, frame);
    const dim inputs = in.map.channels / op->groups, outputs = out.map.channels / op->groups;
    const bool taps_adjoin = in.plain && w->col_dilation == 1 && in.map.col_stride == inputs && op->tap_step == inputs;
    for (span s = first_pixel(&out.map, frame); s.left > 0; next_span(&s, &out.map)) {
        const inside_taps down = rows_under(w, s.row, in.map.rows), across = cols_under(w, s.col, in.map.cols);
        const dim run = taps_adjoin ? max(across.count, 1) : 1;
        for (dim first = 0, count; first < out.map.channels; first += count) {
            const float *weights[OUTPUTS_AT_ONCE];
            vec sums[OUTPUTS_AT_ONCE];
            const dim group = first / outputs;
            count = min(OUTPUTS_AT_ONCE, (group + 1) * outputs - first);
            const float *next = stored + first * op->output_step;
            UNROLL for (int o = 0; o < OUTPUTS_AT_ONCE; o++) {
                weights[o] = next;
                sums[o] = vec_zero();
                if (o + 1 < count) next += op->output_step;
            }
            for (dim i = 0; i < down.count; i++)
                for (dim j = 0; j < across.count; j += run) {
                    const values x =
                        pixel(&in.map, s.sample, down.input + i * w->row_dilation, across.input + j * w->col_dilation);
                    const dim tap = (down.tap + i) * w->cols + across.tap + j;
                    add_run(&in, x, group * inputs, run * inputs, weights, tap * op->tap_step, sums);
                }
            float totals[OUTPUTS_AT_ONCE];
            UNROLL for (int o = 0; o < OUTPUTS_AT_ONCE; o++) totals[o] = vec_sum(sums[o]);
            for (dim o = 0; o < count; o += VEC_LANES) {
                const epilogue e = epilogue_at(&out, first + o, count - o);
                finish(&e, offset_in(&out.map, s.sample, s.row, s.col), vec_load(totals + o));
            }
        }
    }
}
