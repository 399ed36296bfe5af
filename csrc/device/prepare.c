/* The Input's own work: pad, crop and mirror, and then for floats (x - mean) * scale. */

typedef struct {
    timl_view raw, output, means, scales; /* the last two may be absent, for the numbers below */
    timl_real mean, scale;
    timl_window border; /* only its padding */
    timl_flag random_crop, random_mirror;
    timl_int padding; /* the value of an int8 border */
} timl_prepare_op;

KERNEL(prepare)
{
    const timl_view *raw = &op->raw, *by_pixel = &op->means;
    const map out = map_of(&op->output, frame);
    const void *x = address(raw, frame);
    const float *means = address(&op->means, frame), *scales = address(&op->scales, frame);
    const dim spare_rows = op->border.top + raw->rows + op->border.bottom - out.rows;
    const dim spare_cols = op->border.left + raw->cols + op->border.right - out.cols;
    const range rows = band_of(out.rows, frame);
    for (dim sample = 0; sample < frame->samples; sample++) {
        const uint64_t key = op->random_crop || op->random_mirror ? sample_key(frame, 0, sample) : 0;
        const dim top = op->random_crop ? (dim)(timl_keyed_hash(key, 0) % (uint64_t)(spare_rows + 1)) : spare_rows / 2;
        const dim left = op->random_crop ? (dim)(timl_keyed_hash(key, 1) % (uint64_t)(spare_cols + 1)) : spare_cols / 2;
        const bool mirrored = op->random_mirror && timl_keyed_hash(key, 2) % 2;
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
                    const float value = !inside                      ? 0
                                        : raw->element == TIML_UINT8 ? (float)((const uint8_t *)x)[from + c]
                                                                     : ((const float *)x)[from + c];
                    /* A mean image has a border of zeros too. */
                    const float mean = !means ? op->mean : inside || !by_pixel->row_stride ? means[mean_at + c] : 0;
                    ((float *)out.values.data)[to + c] = (value - mean) * (scales ? scales[c] : op->scale);
                }
            }
    }
}
