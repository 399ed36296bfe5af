/* int16 depthwise convolution, with weights as [tap][output channel]. It reads its input where it lies. */
#include "long_requantizer.h"
#include "nibbles.h"

#include "kernels/windows/inside.h"

/* A vector of channels takes about this many pixels at a time. They pay for its factors, and stay in cache. */
enum { BAND_PIXELS = 96 };

/* One vector of channels, of which the layer has `n` or more. */
typedef struct {
    timl_window window;
    map in, out;
    const int8_t *weights;
    dim channel, n, repeat; /* each input makes `repeat` outputs */
    long_requantizer requantizer;
    limits limits;
} int16_depthwise_task;

/* Where the dot product takes two halves, a weight's upper half is zero. */
INLINE ivec tap_weights(const int16_depthwise_task *t, dim tap, dim n)
{
    const ivec weights = ivec_load_int8(t->weights + tap * t->out.channels + t->channel, n);
    return DOT_TERMS == 2 ? weights & 0xffff : weights;
}

INLINE ivec plus_tap(ivec sums, ivec weights, ivec x)
{
    return DOT_TERMS == 2 ? ivec_dot(sums, weights, x) : sums + weights * x;
}

INLINE ivec tap_inputs(const int16_depthwise_task *t, const int16_t *pixel, dim repeat, dim n)
{
    if (repeat == 1) return ivec_load_int16(pixel + t->channel, n);
    int32_t lanes[VEC_LANES] = {0};
    for (dim lane = 0; lane < min(n, VEC_LANES); lane++) lanes[lane] = pixel[(t->channel + lane) / repeat];
    return ivec_load(lanes);
}

/* Any window, a row of outputs at a time. Unless it `is_quick`, it keeps totals of 64 bits. */
INLINE void convolve_row(bool is_quick, dim repeat, dim n, const int16_depthwise_task *t, dim sample, dim row)
{
    const timl_window *w = &t->window;
    const inside_taps down = rows_under(w, row, t->in.rows);
    const dim row_step = w->row_dilation * t->in.row_stride, col_step = w->col_dilation * t->in.col_stride;
    for (dim col = 0; col < t->out.cols; col++) {
        const inside_taps across = cols_under(w, col, t->in.cols);
        const int16_t *x = integers_at(true, &t->in, sample, down.input, across.input);
        int64_t totals[VEC_LANES];
        if (!is_quick) start_totals(totals, t->requantizer.table, t->channel);
        ivec sums = is_quick ? t->requantizer.bias : ivec_splat(0);
        for (dim i = 0, terms = 0; i < down.count; i++)
            for (dim j = 0; j < across.count; j++) {
                const ivec weights = tap_weights(t, (down.tap + i) * w->cols + across.tap + j, n);
                sums = plus_tap(sums, weights, tap_inputs(t, x + i * row_step + j * col_step, repeat, n));
                if (is_quick || ++terms % SAFE_TERMS) continue;
                add_to_totals(totals, sums);
                sums = ivec_splat(0);
            }
        if (!is_quick) add_to_totals(totals, sums);
        const ivec y = is_quick ? scaled_total(sums, &t->requantizer, t->requantizer.long_sums)
                                : requantize_any_totals(totals, &t->requantizer);
        store_halves((int16_t *)integers_at(true, &t->out, sample, row, col) + t->channel, y, &t->limits, n);
    }
}

/* The weights stay in registers. A row of taps that lies outside the map reads the nearest row, with no weight. */
INLINE void convolve_row_3x3(dim n, const int16_depthwise_task *t, dim sample, dim row)
{
    const timl_window w = t->window;
    const long_requantizer r = t->requantizer;
    const limits l = t->limits;
    const dim cols = t->in.cols, step = t->in.col_stride, output_step = t->out.col_stride, count = t->out.cols;
    const int16_t *lines[3];
    ivec weights[3][3];
    UNROLL for (int i = 0; i < 3; i++) {
        const dim line = row * w.row_stride - w.top + i * w.row_dilation, nearest = min(max(line, 0), t->in.rows - 1);
        lines[i] = (const int16_t *)integers_at(true, &t->in, sample, nearest, 0) + t->channel;
        UNROLL for (int j = 0; j < 3; j++) weights[i][j] = tap_weights(t, 3 * i + j, n) & -(line == nearest);
    }
    int16_t *y = (int16_t *)integers_at(true, &t->out, sample, row, 0) + t->channel;
    for (dim col = 0; col < count; col++) {
        ivec sums = r.bias;
        UNROLL for (int j = 0; j < 3; j++) {
            const dim under = col * w.col_stride - w.left + j * w.col_dilation;
            if (under < 0 || under >= cols) continue;
            ivec column = ivec_splat(0);
            UNROLL for (int i = 0; i < 3; i++)
                column = plus_tap(column, weights[i][j], ivec_load_int16(lines[i] + under * step, n));
            sums += column;
        }
        store_halves(y + col * output_step, scaled_total(sums, &r, r.long_sums), &l, n);
    }
}

NOINLINE void convolve_lines(const int16_depthwise_task *t, range lines)
{
    keep_this_call();
    const bool is_quick = t->requantizer.is_quick && t->window.rows * t->window.cols <= SAFE_TERMS && t->repeat == 1;
    const bool is_3x3 = t->window.rows == 3 && t->window.cols == 3;
    for (dim left = length(lines), sample = lines.begin / t->out.rows, row = lines.begin % t->out.rows; left > 0;
         left--) {
        if (!is_quick)
            convolve_row(false, t->repeat, t->n, t, sample, row);
        else if (is_3x3 && t->n >= VEC_LANES)
            convolve_row_3x3(VEC_LANES, t, sample, row);
        else if (is_3x3)
            convolve_row_3x3(t->n, t, sample, row);
        else if (t->n >= VEC_LANES)
            convolve_row(true, 1, VEC_LANES, t, sample, row);
        else
            convolve_row(true, 1, t->n, t, sample, row);
        if (++row < t->out.rows) continue;
        row = 0;
        sample++;
    }
}

KERNEL(int16_depthwise)
{
    int16_depthwise_task t;
    t.window = op->window;
    t.in = map_of(&op->input, frame);
    t.out = map_of(&op->output, frame);
    t.weights = as_bytes(&op->weights, scratch(&op->unpacked, frame), frame);
    t.repeat = t.out.channels / t.in.channels;
    t.limits = limits_of(0, op->low, op->high);
    const scalers table = scalers_of(&op->scalers, frame);
    const range lines = shard_of_rows(t.out.rows, 1, frame);
    const dim at_once = ceil_div(BAND_PIXELS, t.out.cols);
    for (dim first = lines.begin; first < lines.end; first += at_once)
        for (dim c = 0; c < t.out.channels; c += VEC_LANES) {
            t.channel = max(min(c, t.out.channels - VEC_LANES), 0); /* the last vector may overlap the one before it */
            t.n = t.out.channels - t.channel;
            t.requantizer = long_requantizer_of(table, t.channel, op->long_sums);
            convolve_lines(&t, within(first, at_once, lines.end));
        }
}
