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

enum { LINE_FLOATS = 1024, FEWEST_COLS = 4 };

/* Some cols of an input's row, resampled along it. The line is written up to a vector beyond them. */
static void blend_line(const map *in, dim sample, dim row, const int32_t *col_table, dim all_cols, range cols,
                       float *line)
{
    const float *x = pixel(in, sample, row, 0).data;
    const dim channels = in->channels, step = in->col_stride;
    for (dim col = cols.begin; col < cols.end; col++, line += channels) {
        const tap_list taps = taps_for(col_table, all_cols, col);
        EACH_VECTOR(0, channels)
        {
            vec sum = vec_zero();
            ROLLED for (dim j = 0; j < taps.count; j++)
                sum += taps.first[j].weight * vec_load_n(x + taps.first[j].index * step + c, n);
            vec_store(line + c, sum);
        }
    }
}

/* Where rows become more, each of the input's is resampled along the cols once, for all the outputs that read it. */
static void blend_lines(const map *in, const map *out, const int32_t *row_table, const int32_t *col_table, range rows)
{
    float lines[2][LINE_FLOATS + VEC_LANES];
    const dim channels = out->channels, together = LINE_FLOATS / channels;
    for (dim first = 0; first < out->cols; first += together) {
        const range cols = {first, min(first + together, out->cols)};
        const dim run = out->col_stride == channels ? length(cols) * channels : channels;
        dim held[2] = {-1, -1};
        for (dim index = rows.begin; index < rows.end; index++) {
            const dim sample = index / out->rows, row = index % out->rows;
            const tap_list taps = taps_for(row_table, out->rows, row);
            for (dim i = 0; i < max(taps.count, 1); i++) {
                const weighted_tap tap = i < taps.count ? taps.first[i] : (weighted_tap){0};
                const dim needed = sample * in->rows + tap.index;
                float *line = lines[needed % 2], *y = pixel(out, sample, row, first).data;
                if (held[needed % 2] != needed) blend_line(in, sample, tap.index, col_table, out->cols, cols, line);
                held[needed % 2] = needed;
                for (dim left = length(cols) * channels; left > 0; left -= run, line += run, y += out->col_stride)
                    EACH_VECTOR(0, run)
                    {
                        const vec sum = i ? vec_load_n(y + c, n) : vec_zero();
                        vec_store_n(y + c, taps.count ? sum + tap.weight * vec_load(line + c) : sum, n);
                    }
            }
        }
    }
}

KERNEL(resample)
{
    const map in = map_of(&op->input, frame), out = map_of(&op->output, frame);
    const map floats_in = as_floats(in), floats_out = as_floats(out);
    const int32_t *row_table = address(&op->row_taps, frame), *col_table = address(&op->col_taps, frame);
    assert(in.channels == out.channels && op->row_taps.channels > out.rows && op->col_taps.channels > out.cols);
    const bool grows = out.rows >= 2 * in.rows && out.cols >= FEWEST_COLS && out.channels <= LINE_FLOATS / FEWEST_COLS;
    if (HAS_THREADS && grows && !in.values.half && !out.values.half) {
        blend_lines(&floats_in, &floats_out, row_table, col_table, shard_of_rows(out.rows, 1, frame));
        return;
    }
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
