#include "depthwise_row.h"

enum { ROW_RUN = 8, SLICE_WEIGHTS = 2400, PIECE_ROWS = 4, PIECE_INPUTS = 1536 };

/* Those i below `count` for which first + i * step is inside 0 .. size. */
INLINE range inside_of(dim first, dim step, dim count, dim size)
{
    range inside = {0, count};
    while (inside.begin < inside.end && first + inside.begin * step < 0) inside.begin++;
    while (inside.begin < inside.end && first + (inside.end - 1) * step >= size) inside.end--;
    return inside;
}

INLINE unsigned bits_inside(dim first, dim step, dim count, dim size)
{
    const range inside = inside_of(first, step, count, size);
    return (1u << inside.end) - (1u << inside.begin);
}

/* sums[i] += x[i * stride + tap] * weights[tap], where `present` has a bit for each x that is not padding.
 * The constant `certain` has those that never are.
 * The address of x is a number, as padding may lie outside the buffer. */
INLINE void add_taps(int taps, int stride, vec sums[ROW_RUN], uintptr_t x_at, dim step, uintptr_t present,
                     unsigned certain, const float *weights, dim weight_step)
{
    vec factors[ROW_RUN];
    present = unforeseen(present);
    UNROLL for (int tap = 0; tap < taps; tap++) factors[tap] = vec_load(weights + tap * weight_step);
    UNROLL for (int index = 0; index < (ROW_RUN - 1) * stride + taps;
                index++, x_at += (uintptr_t)step * sizeof(float)) {
        x_at = unforeseen(x_at);
        if (!(certain >> index & 1) && __builtin_expect(!(present & (uintptr_t)1 << index), 0)) continue;
        const vec x = vec_load_once((const float *)x_at);
        UNROLL for (int tap = 0; tap < taps; tap++) {
            const int place = index - tap;
            if (place >= 0 && place % stride == 0 && place / stride < ROW_RUN)
                sums[place / stride] = vec_fma(x, factors[tap], sums[place / stride]);
        }
    }
}

/* The same for so many rows of taps. */
INLINE void add_rows(int taps, int stride, vec sums[ROW_RUN], const filtering *f, dim rows, uintptr_t x_at, dim step,
                     uintptr_t present, dim weight)
{
    for (; rows > 0; rows--, weight += f->down.weight_step, x_at += (uintptr_t)f->down.tap_step * sizeof(float))
        add_taps(taps, stride, sums, x_at, step, present, 0, f->weights + weight, f->across.weight_step);
}

/* A row of taps that no one count divides goes in MIXED counts. */
enum { MIXED = 0 };

INLINE dim taps_at_once(int taps, dim left) { return taps != MIXED ? taps : left >= 7 ? 7 : left >= 3 ? 3 : 1; }

/* Takes any sink, and sums that start `skipped` lanes before `channel`. */
NOINLINE void finish_slowly(const sink *out, const vec *sums, dim count, dim offset, dim step, dim channel, dim n,
                            dim skipped)
{
    const epilogue e = epilogue_at(out, channel, n);
    const ivec lanes = (ivec_lane_numbers() + (int32_t)skipped) & (VEC_LANES - 1);
    for (dim i = 0; i < count; i++) finish(&e, offset + i * step, vec_permute(sums[i], lanes));
}

INLINE void finish_run(const sink *out, vec sums[ROW_RUN], dim count, dim offset, dim step, dim channel, dim n,
                       dim skipped)
{
    if (out->map.values.half || out->addend.data) {
        vec spilled[ROW_RUN];
        UNROLL for (int i = 0; i < ROW_RUN; i++) spilled[i] = sums[i];
        finish_slowly(out, spilled, count, offset, step, channel, n, skipped);
        return;
    }
    /* Skipped lanes only store again what the vector before has stored. */
    channel -= skipped;
    n += skipped;
    const vec shift = load_or(out->shift, channel, n, 0);
    if (out->scale) {
        const vec scale = vec_load_n(out->scale + channel, n);
        UNROLL for (int i = 0; i < ROW_RUN; i++) sums[i] = vec_fma(sums[i], scale, shift);
    } else {
        UNROLL for (int i = 0; i < ROW_RUN; i++) sums[i] += shift;
    }
    if (out->low > -INFINITY)
        UNROLL for (int i = 0; i < ROW_RUN; i++) sums[i] = vec_max(vec_splat(out->low), sums[i]);
    if (out->high < INFINITY)
        UNROLL for (int i = 0; i < ROW_RUN; i++) sums[i] = vec_min(vec_splat(out->high), sums[i]);
    float *output = (float *)out->map.values.data + offset + channel;
    step = (dim)unforeseen((uintptr_t)step);
    UNROLL for (int i = 0; i < ROW_RUN; i++)
        if (i < count) vec_store_n(output + i * step, sums[i], n);
}

/* One row of a usual job, which `is_usual` describes. Every run and every vector is whole, as the last of each steps
 * back and makes some outputs again. Only a run's outermost inputs can then be padding. */
INLINE void filter_usual_row(const filtering *f, int stride, dim row, range cols, range rows, fetcher *next)
{
    const int reads = (ROW_RUN - 1) * stride + 3;
    const unsigned all = (1u << reads) - 1, inner = all >> 1 & all << 1;
    const course across = f->across;
    const dim channels = f->channels, row_step = f->down.tap_step, weight_row = f->down.weight_step;
    const dim first_input = f->input_offset + row * f->down.window_step + rows.begin * row_step;
    const float *weights = f->weights + rows.begin * weight_row;
    const sink *out = f->output;
    const float *scale = out->scale ? out->scale + f->output_channel : NULL;
    const float *shift = out->shift ? out->shift + f->output_channel : NULL;
    const vec low = vec_splat(out->low), high = vec_splat(out->high);
    const bool has_high = out->high < INFINITY;
    float *line = (float *)out->map.values.data + f->output_offset + row * f->down.output_step + f->output_channel;
    for (dim done = cols.begin; done < cols.end; done += ROW_RUN) {
        const dim col = min(done, across.outputs - ROW_RUN), first = across.first + col * stride;
        const unsigned present = all << max(-first, 0) & all >> max(first + reads - across.size, 0);
        const uintptr_t corner =
            (uintptr_t)f->input + (uintptr_t)(first_input + col * across.window_step) * sizeof(float);
        for (dim made = 0; made < channels; made += VEC_LANES) {
            const dim c = min(made, channels - VEC_LANES);
            vec sums[ROW_RUN] = {0};
            fetch_more(next);
            uintptr_t x_at = corner + (uintptr_t)c * sizeof(float);
            const float *w = weights + c;
            for (dim left = length(rows); left > 0;
                 left--, w += weight_row, x_at += (uintptr_t)row_step * sizeof(float))
                add_taps(3, stride, sums, x_at, across.tap_step, present, inner, w, across.weight_step);
            const vec added = load_or(shift, c, VEC_LANES, 0);
            if (scale)
                UNROLL for (int i = 0; i < ROW_RUN; i++) sums[i] = vec_fma(sums[i], vec_load(scale + c), added);
            else
                UNROLL for (int i = 0; i < ROW_RUN; i++) sums[i] += added;
            UNROLL for (int i = 0; i < ROW_RUN; i++) sums[i] = vec_max(low, sums[i]);
            if (has_high)
                UNROLL for (int i = 0; i < ROW_RUN; i++) sums[i] = vec_min(high, sums[i]);
            float *y = line + col * across.output_step + c;
            const dim step = (dim)unforeseen((uintptr_t)across.output_step);
            UNROLL for (int i = 0; i < ROW_RUN; i++) vec_store(y + i * step, sums[i]);
        }
    }
}

/* Whether it has floats, a whole run and a whole vector, and a plain kernel of 3 cols with at most one of padding.
 * With so few taps, the general way spends as long on its tests as on the sums. */
static bool is_usual(const filtering *f)
{
    const course a = f->across;
    const dim beyond = a.first + (a.outputs - 1) * a.stride + a.taps - a.size;
    const bool is_plain = a.taps == 3 && a.stride <= 2 && a.dilation == 1 && f->planes == 1;
    return is_plain && max(-a.first, beyond) <= 1 && a.outputs >= ROW_RUN && f->channels >= VEC_LANES &&
           !f->output->map.values.half && !f->output->addend.data;
}

INLINE void activate_row(const filtering *f, dim row)
{
    if (!f->activation) return;
    float *line = (float *)f->output->map.values.data + f->output_offset + row * f->down.output_step;
    const range channels = {f->output_channel, f->output_channel + f->channels};
    activate_pixels(f->activation, line, f->across.outputs, f->across.output_step, channels);
}

INLINE fetcher fetcher_for(const filtering *f)
{
    const dim runs = f->down.outputs * ceil_div(f->across.outputs, ROW_RUN);
    return fetcher_of(f->upcoming, runs * ceil_div(f->channels, VEC_LANES));
}

NOINLINE void filter_usual(const filtering *f)
{
    const course down = f->down;
    fetcher next = fetcher_for(f);
    /* A few rows go together, in pieces whose inputs stay in the first cache from one row to the next. */
    const dim width = round_up(max(PIECE_INPUTS / (f->channels * f->across.stride), 1), ROW_RUN);
    for (dim top = 0; top < down.outputs; top += PIECE_ROWS) {
        const dim bottom = min(top + PIECE_ROWS, down.outputs);
        for (dim first = 0; first < f->across.outputs; first += width)
            for (dim row = top; row < bottom; row++) {
                const range cols = {first, min(first + width, f->across.outputs)};
                const range rows = inside_of(down.first + row * down.stride, down.dilation, down.taps, down.size);
                if (f->across.stride == 1)
                    filter_usual_row(f, 1, row, cols, rows, &next);
                else
                    filter_usual_row(f, 2, row, cols, rows, &next);
            }
        for (dim row = top; row < bottom; row++) activate_row(f, row);
    }
}

/* The outputs of a run are `spacing` apart, and so `stride` taps apart in the input. One tap at a time, any stride
 * will do. */
INLINE void filter_runs(const filtering *job, int taps, int stride, dim spacing)
{
    const filtering f = *job;
    const course down = f.down, across = f.across;
    const sink out = *f.output;
    const dim step = taps == 1 ? across.window_step : across.tap_step;
    const dim distance = taps == 1 ? across.stride : across.dilation;
    fetcher next = fetcher_for(job);
    const bool is_one_pass = f.planes == 1 && across.taps == taps;
    for (dim row = 0; row < down.outputs; row++) {
        const range rows =
            inside_of(down.first + row * down.stride, down.dilation, across.taps ? down.taps : 0, down.size);
        const dim first_input = f.input_offset + row * down.window_step + rows.begin * down.tap_step;
        const dim first_weight = rows.begin * down.weight_step;
        for (dim phase = 0; phase < spacing; phase++) {
            dim left = spacing == 1 ? across.outputs : ceil_div(across.outputs - phase, spacing);
            for (dim col = phase; left > 0; col += ROW_RUN * spacing, left -= ROW_RUN) {
                const dim count = min(left, ROW_RUN), first = across.first + col * across.stride;
                const dim corner = first_input + col * across.window_step;
                const dim pixel = f.output_offset + row * down.output_step + col * across.output_step;
                const dim reads = (count - 1) * stride + taps_at_once(taps, across.taps);
                const unsigned leftmost = bits_inside(first, distance, reads, across.size);
                for (dim c = 0; c < f.channels; c += VEC_LANES) {
                    const dim read = min(c, f.readable - VEC_LANES);
                    vec sums[ROW_RUN] = {0};
                    fetch_more(&next);
                    dim tap = 0, plane = 0, input = corner + read, weight = first_weight + read;
                    for (unsigned present = leftmost;;) {
                        uintptr_t x_at = (uintptr_t)f.input + (uintptr_t)input * sizeof(float);
                        const dim now = taps_at_once(taps, across.taps - tap);
                        if (taps != MIXED)
                            add_rows(taps, stride, sums, &f, length(rows), x_at, step, present, weight);
                        else if (now == 7)
                            add_rows(7, stride, sums, &f, length(rows), x_at, step, present, weight);
                        else if (now == 3)
                            add_rows(3, stride, sums, &f, length(rows), x_at, step, present, weight);
                        else
                            add_rows(1, stride, sums, &f, length(rows), x_at, step, present, weight);
                        if (__builtin_expect(is_one_pass, 1)) break;
                        if (++plane == f.planes) {
                            plane = 0;
                            tap += now;
                            if (tap >= across.taps) break;
                            const dim next_reads = (count - 1) * stride + taps_at_once(taps, across.taps - tap);
                            present = bits_inside(first + tap * across.dilation, distance, next_reads, across.size);
                        }
                        input = corner + read + plane * f.input_plane + tap * across.tap_step;
                        weight = first_weight + read + plane * f.weight_plane + tap * across.weight_step;
                    }
                    finish_run(&out, sums, count, pixel, spacing * across.output_step, f.output_channel + c,
                               f.channels - c, c - read);
                }
            }
        }
        activate_row(job, row);
    }
}

#define DEFINE_FILTER(taps, stride) \
    NOINLINE void filter_##taps##_by_##stride(const filtering *f, dim spacing) \
    { \
        filter_runs(f, taps, stride, spacing); \
    }
#define EACH_FILTER(X) X(1, 1) X(3, 1) X(3, 2) X(5, 1) X(5, 2) X(7, 1) X(MIXED, 1)
EACH_FILTER(DEFINE_FILTER)

static void filter_slice(const filtering *f)
{
    assert(f->readable >= VEC_LANES && f->readable >= f->channels);
    const dim divisor = common_divisor(f->across.stride, f->across.dilation), taps = f->across.taps;
    const dim stride = f->across.stride / divisor, spacing = f->across.dilation / divisor;
    /* Taps that are far apart leave a box too few outputs that share any. */
    const bool shares = stride <= 2 && f->across.outputs >= 2 * spacing;
    if (is_usual(f))
        filter_usual(f);
    else if (shares && taps % 7 == 0 && stride == 1)
        filter_7_by_1(f, spacing);
    else if (shares && taps % 5 == 0)
        (stride == 1 ? filter_5_by_1 : filter_5_by_2)(f, spacing);
    else if (shares && taps % 3 == 0)
        (stride == 1 ? filter_3_by_1 : filter_3_by_2)(f, spacing);
    else if (shares && taps > 3 && stride == 1)
        filter_MIXED_by_1(f, spacing);
    else
        filter_1_by_1(f, 1);
}

/* Channels go in slices whose weights stay in the first cache, beside the inputs under a run. The last slice takes
 * the remainder, so that each has a whole vector to read. */
void filter_box(const filtering *f)
{
    const dim weights = max(f->down.taps * f->across.taps * f->planes, 1);
    const dim line = CACHE_LINE / sizeof(float), width = max(SLICE_WEIGHTS / weights / line, 1) * line;
    const dim slices = max(f->channels / width, 1);
    for (dim index = 0; index < slices; index++) {
        const dim first = index * width;
        filtering slice = *f;
        slice.input_offset += first;
        slice.weights += first;
        slice.output_channel += first;
        slice.readable -= first;
        slice.channels = index + 1 < slices ? width : f->channels - first;
        slice.upcoming = part_of_stretch(f->upcoming, index, slices);
        filter_slice(&slice);
    }
}
