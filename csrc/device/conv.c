/* Float convolution for microcontrollers, in all three directions and with no scratch. A Linear layer is a 1x1 one.
 *
 * The weight of output o, tap t and a group's input i is at o * output_step + t * tap_step + i. */

typedef struct {
    timl_source input;
    timl_sink output;
    timl_place weights;
    timl_window window;
    timl_int groups, output_step, tap_step;
} timl_direct_conv_op;

typedef timl_direct_conv_op timl_direct_depthwise_op;
typedef timl_direct_conv_op timl_direct_conv_backward_op;

typedef struct {
    timl_source input;
    timl_view gradient;
    timl_place sums;
    timl_window window;
    timl_int groups, output_step, tap_step;
} timl_direct_conv_gradient_op;

enum { OUTPUTS_AT_ONCE = 4 };

/* Adds `count` terms of x, the first of which is `channel`, times each output's weights. */
INLINE void add_run(const source *in, values x, dim channel, dim count, const float *const *weights, dim first,
                    vec *sums)
{
    if (in->plain) {
        for (dim i = 0; i < count; i += VEC_LANES) {
            const vec terms = load(x, channel + i, count - i);
            UNROLL for (int o = 0; o < OUTPUTS_AT_ONCE; o++)
                sums[o] = vec_fma(terms, vec_load_n(weights[o] + first + i, count - i), sums[o]);
        }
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
            count = min(OUTPUTS_AT_ONCE, outputs - first % outputs);
            UNROLL for (int o = 0; o < OUTPUTS_AT_ONCE; o++) {
                weights[o] = stored + (first + min(o, count - 1)) * op->output_step;
                sums[o] = vec_zero();
            }
            for (dim i = 0; i < down.count; i++)
                for (dim j = 0; j < across.count; j += run) {
                    const values x =
                        pixel(&in.map, s.sample, down.input + i * w->row_dilation, across.input + j * w->col_dilation);
                    const dim tap = (down.tap + i) * w->cols + across.tap + j;
                    add_run(&in, x, first / outputs * inputs, run * inputs, weights, tap * op->tap_step, sums);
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

/* The same where each output has one input of its own. */
KERNEL(direct_depthwise)
{
    const source in = source_of(&op->input, frame);
    const sink out = sink_of(&op->output, frame);
    const timl_window *w = &op->window;
    const float *stored = start_of(op->weights, frame);
    assert(op->output_step == 1 && in.map.channels == out.map.channels);
    for (span s = first_pixel(&out.map, frame); s.left > 0; next_span(&s, &out.map)) {
        const inside_taps down = rows_under(w, s.row, in.map.rows), across = cols_under(w, s.col, in.map.cols);
        for (dim c = 0; c < out.map.channels; c += VEC_LANES) {
            const dim n = out.map.channels - c;
            vec sum = vec_zero();
            for (dim i = 0; i < down.count; i++) {
                values x = pixel(&in.map, s.sample, down.input + i * w->row_dilation, across.input);
                const float *weights = stored + ((down.tap + i) * w->cols + across.tap) * op->tap_step + c;
                for (dim j = 0; j < across.count; j++, x = advance(x, w->col_dilation * in.map.col_stride))
                    sum = vec_fma(read_source(&in, x, c, n), vec_load_n(weights + j * op->tap_step, n), sum);
            }
            const epilogue e = epilogue_at(&out, c, n);
            finish(&e, offset_in(&out.map, s.sample, s.row, s.col), sum);
        }
    }
}

/* The output whose `tap` lies over `input`, or -1. */
INLINE dim output_over(dim input, dim tap, dim stride, dim dilation, dim padding, dim outputs)
{
    const dim place = input + padding - tap * dilation;
    return place >= 0 && place % stride == 0 && place / stride < outputs ? place / stride : -1;
}

/* dx[pixel][i] = sum over taps t and outputs o of dy[pixel - t][o] * weight(o, t, i). It reads dy, and writes dx. */
KERNEL(direct_conv_backward)
{
    const source in = source_of(&op->input, frame);
    const sink out = sink_of(&op->output, frame);
    const timl_window *w = &op->window;
    const float *stored = start_of(op->weights, frame);
    const dim inputs = out.map.channels / op->groups, outputs = in.map.channels / op->groups;
    for (span s = first_pixel(&out.map, frame); s.left > 0; next_span(&s, &out.map))
        for (dim c = 0, n; c < out.map.channels; c += min(n, VEC_LANES)) {
            const dim first = c / inputs * outputs;
            vec sum = vec_zero();
            n = inputs - c % inputs;
            for (dim i = 0; i < w->rows; i++) {
                const dim row = output_over(s.row, i, w->row_stride, w->row_dilation, w->top, in.map.rows);
                for (dim j = 0; row >= 0 && j < w->cols; j++) {
                    const dim col = output_over(s.col, j, w->col_stride, w->col_dilation, w->left, in.map.cols);
                    if (col < 0) continue;
                    const values dy = pixel(&in.map, s.sample, row, col);
                    const float *weights = stored + (i * w->cols + j) * op->tap_step + c % inputs;
                    for (dim o = first; o < first + outputs; o++)
                        sum = vec_fma(vec_splat(vec_lane(read_source(&in, dy, o, 1), 0)),
                                      vec_load_n(weights + o * op->output_step, n), sum);
                }
            }
            const epilogue e = epilogue_at(&out, c, n);
            finish(&e, offset_in(&out.map, s.sample, s.row, s.col), sum);
        }
}

/* The outputs along one axis whose `tap` lies inside the map. */
INLINE range outputs_with(dim tap, dim stride, dim dilation, dim padding, dim inputs, dim outputs)
{
    const dim origin = tap * dilation - padding;
    return (range){ceil_div(max(-origin, 0), stride), min(ceil_div(max(inputs - origin, 0), stride), outputs)};
}

/* sums(o, t, i) += sum over pixels of dy[pixel][o] * x[pixel + t][i] */
KERNEL(direct_conv_gradient)
{
    const source in = source_of(&op->input, frame);
    const map gradient = map_of(&op->gradient, frame);
    const timl_window *w = &op->window;
    float *sums = start_of(op->sums, frame);
    const dim inputs = in.map.channels / op->groups, outputs = gradient.channels / op->groups;
    for (dim tap = 0; tap < w->rows * w->cols; tap++) {
        const dim i = tap / w->cols, j = tap % w->cols;
        const range rows = outputs_with(i, w->row_stride, w->row_dilation, w->top, in.map.rows, gradient.rows);
        const range cols = outputs_with(j, w->col_stride, w->col_dilation, w->left, in.map.cols, gradient.cols);
        for (dim o = 0; o < gradient.channels; o++)
            for (dim c = 0; c < inputs; c += VEC_LANES) {
                vec total = vec_zero();
                for (dim sample = 0; sample < frame->samples; sample++)
                    for (dim row = rows.begin; row < rows.end; row++) {
                        const dim y = row * w->row_stride + i * w->row_dilation - w->top;
                        vec line = vec_zero();
                        for (dim col = cols.begin; col < cols.end; col++) {
                            const values x =
                                pixel(&in.map, sample, y, col * w->col_stride + j * w->col_dilation - w->left);
                            const float dy = ((const float *)pixel(&gradient, sample, row, col).data)[o];
                            line =
                                vec_fma(vec_splat(dy), read_source(&in, x, o / outputs * inputs + c, inputs - c), line);
                        }
                        total += line;
                    }
                accumulate(sums + o * op->output_step + tap * op->tap_step + c, total, inputs - c);
            }
    }
}
