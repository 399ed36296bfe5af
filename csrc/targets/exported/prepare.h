/* The Input's own work: pad, crop and mirror, and then for floats (x - mean) * scale. */
#pragma once

#include "kernels/converts_floats.h"
#include "kernels/kernel.h"

/* How many more rows and cols the padded image has than its crop. */
INLINE dim spare_rows_of(const timl_prepare_op *op)
{
    return op->border.top + op->raw.rows + op->border.bottom - op->output.rows;
}
INLINE dim spare_cols_of(const timl_prepare_op *op)
{
    return op->border.left + op->raw.cols + op->border.right - op->output.cols;
}

/* The crop starts at `top` and `left` in the padded image. */
INLINE void prepare_sample(const timl_prepare_op *op, const timl_frame *frame, dim sample, dim top, dim left,
                           bool mirrored)
{
    keep_this_call();
    const timl_view *raw = &op->raw, *by_pixel = &op->means;
    const map out = map_of(&op->output, frame);
    const void *x = address(raw, frame);
    const float *means = address(&op->means, frame), *scales = address(&op->scales, frame);
    const range rows = band_of(out.rows, frame);
    for (dim row = rows.begin; row < rows.end; row++)
        for (dim col = 0; col < out.cols; col++) {
            const dim i = top + row - op->border.top,
                      j = left + (mirrored ? out.cols - 1 - col : col) - op->border.left;
            const bool inside = i >= 0 && i < raw->rows && j >= 0 && j < raw->cols;
            const dim from = sample * raw->sample_stride + i * raw->row_stride + j * raw->col_stride;
            const dim to = offset_in(&out, sample, row, col),
                      mean_at = i * by_pixel->row_stride + j * by_pixel->col_stride;
            for (dim c = 0; c < out.channels; c++) {
                if (op->output.element == TIML_INT8) {
                    ((int8_t *)out.values.data)[to + c] =
                        (int8_t)(inside ? ((const int8_t *)x)[from + c] : op->padding);
                    continue;
                }
                if (TIML_HAS_INT16 && op->output.element == TIML_INT16) {
                    ((int16_t *)out.values.data)[to + c] = inside ? ((const int16_t *)x)[from + c] : 0;
                    continue;
                }
                if (!TIML_CONVERTS_FLOATS) continue;
                const float value = !inside                      ? 0
                                    : raw->element == TIML_UINT8 ? (float)((const uint8_t *)x)[from + c]
                                    : raw->element == TIML_INT16 ? (float)((const int16_t *)x)[from + c]
                                                                 : ((const float *)x)[from + c];
                /* A mean image has a border of zeros too. */
                const float mean = !means ? op->mean : inside || !by_pixel->row_stride ? means[mean_at + c] : 0;
                ((float *)out.values.data)[to + c] = (value - mean) * (scales ? scales[c] : op->scale);
            }
        }
}
