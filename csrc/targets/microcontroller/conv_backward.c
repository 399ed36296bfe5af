/* A float convolution turned round, with no scratch. */
#include "kernels/kernel.h"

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
