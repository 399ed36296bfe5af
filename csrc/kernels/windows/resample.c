/* y[r][c] = sum over i, j of row_taps[r][i] * col_taps[c][j] * x[i][j], for each channel.
 *
 * That is a Resize, or a Pad that repeats values. */
#include "taps.h"

/* The counts are constants in the common cases, so that the loops over them unroll. */
INLINE void blend_pixel(const map *in, dim sample, const weighted_tap *rows, dim row_count, const weighted_tap *cols,
                        dim col_count, range channels, values output)
{
    keep_this_call();
    for (dim c = channels.begin; c < channels.end; c += VEC_LANES) {
        const dim n = channels.end - c;
        vec sum = vec_zero();
        for (dim i = 0; i < row_count; i++) {
            vec line = vec_zero();
            for (dim j = 0; j < col_count; j++)
                line += cols[j].weight * load(pixel(in, sample, rows[i].index, cols[j].index), c, n);
            sum += rows[i].weight * line;
        }
        store(output, c, sum, n);
    }
}

/* Some pixels of an output row. */
INLINE void blend_pixels(const map *in, const map *out, const span *s, dim pixels, tap_list rows,
                         const int32_t *col_table)
{
    keep_this_call();
    const range channels = {s->begin, s->end};
    values output = at(out, s);
    for (dim col = s->col; col < s->col + pixels; col++, output = advance(output, out->col_stride)) {
        const tap_list cols = taps_for(col_table, out->cols, col);
        if (rows.count == 1 && cols.count == 1)
            blend_pixel(in, s->sample, rows.first, 1, cols.first, 1, channels, output);
        else if (rows.count == 2 && cols.count == 2)
            blend_pixel(in, s->sample, rows.first, 2, cols.first, 2, channels, output);
        else
            blend_pixel(in, s->sample, rows.first, rows.count, cols.first, cols.count, channels, output);
    }
}

INLINE map as_floats(map m)
{
    m.values.half = false;
    return m;
}

KERNEL(resample)
{
    const map in = map_of(&op->input, frame), out = map_of(&op->output, frame);
    const map floats_in = as_floats(in), floats_out = as_floats(out);
    const int32_t *row_table = address(&op->row_taps, frame), *col_table = address(&op->col_taps, frame);
    assert(in.channels == out.channels && op->row_taps.channels > out.rows && op->col_taps.channels > out.cols);
    for (span s = first_span(&out, frame); s.left > 0; next_span(&s, &out)) {
        const tap_list rows = taps_for(row_table, out.rows, s.row);
        const dim pixels = pixels_ahead(&s, &out);
        if (VEC_LANES > 1 && !in.values.half && !out.values.half && (rows.count == 1 || rows.count == 2)) {
            /* Copies stay in registers, whatever is stored meanwhile. */
            const weighted_tap own[] = {rows.first[0], rows.first[rows.count - 1]};
            if (rows.count == 1)
                blend_pixels(&floats_in, &floats_out, &s, pixels, (tap_list){own, 1}, col_table);
            else
                blend_pixels(&floats_in, &floats_out, &s, pixels, (tap_list){own, 2}, col_table);
        } else {
            blend_pixels(&in, &out, &s, pixels, rows, col_table);
        }
        pass_over(&s, &out, pixels);
    }
}
