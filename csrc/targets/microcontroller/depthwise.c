/* Float convolution in which each output has one input of its own, with no scratch. */
#include "kernels/windows/inside.h"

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
