/* The gradient of a float convolution's weights, with no scratch. */
#include "kernels/kernel.h"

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
