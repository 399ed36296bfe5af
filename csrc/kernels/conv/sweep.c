#include "sweep.h"

#include "tile.h"
#include "transpose.h"

/* Inputs phase, phase + stride, ... are reached only by every `step`-th tap, last tap first. */
static axis backward_axis(axis forward, dim phase)
{
    const dim divisor = common_divisor(forward.stride, forward.dilation), step = forward.stride / divisor;
    dim last = forward.taps - 1;
    while (last >= 0 && (phase + forward.padding - last * forward.dilation) % forward.stride) last--;
    return (axis){
        .outputs = ceil_div(max(forward.outputs - phase, 0), forward.stride),
        .taps = last < 0 ? 0 : last / step + 1,
        .stride = 1,
        .dilation = forward.dilation / divisor,
        .padding = last < 0 ? 0 : (last * forward.dilation - phase - forward.padding) / forward.stride,
        .first_weight = last,
        .weight_step = -step,
    };
}

sweep sweep_of(const timl_window *w, const map *output, bool backward, dim phase)
{
    sweep s = {
        {output->rows, w->rows, w->row_stride, w->row_dilation, w->top, 0, 1},
        {output->cols, w->cols, w->col_stride, w->col_dilation, w->left, 0, 1},
        w->rows, w->cols, 0, output->row_stride, output->col_stride,
    };
    if (backward) {
        const dim across = min(w->col_stride, output->cols);
        s.row = backward_axis(s.row, phase / across);
        s.col = backward_axis(s.col, phase % across);
        s.output_offset = offset_in(output, 0, phase / across, phase % across);
        s.output_row_stride *= w->row_stride;
        s.output_col_stride *= w->col_stride;
    }
    return s;
}

INLINE dim boxes_along(dim size, dim most) { return size <= most ? size > 0 : quotient(size + most - 1, most); }

INLINE range box_along(dim size, dim index, dim boxes) { return (range){quotient(size * index, boxes), quotient(size * (index + 1), boxes)}; }

dim count_boxes(const sweep *s, const timl_blocking *most, dim samples)
{
    return boxes_along(samples, most->samples) * boxes_along(s->row.outputs, most->rows) * boxes_along(s->col.outputs, most->cols);
}

box box_at(const sweep *s, const timl_blocking *most, dim samples, dim index)
{
    const dim down = boxes_along(s->row.outputs, most->rows), across = boxes_along(s->col.outputs, most->cols);
    const dim line = quotient(index, across), part = quotient(line, down);
    return (box){box_along(samples, part, boxes_along(samples, most->samples)),
                 box_along(s->row.outputs, line - part * down, down), box_along(s->col.outputs, index - line * across, across)};
}

static void clear(float *staged, dim count)
{
    EACH_VECTOR(0, count) vec_store_n(staged + c, vec_zero(), n);
}

static void stage_fanned(const source *input, values from, dim count, range channels, fan f, float *to, dim pitch)
{
    const source in = *input;
    EACH_VECTOR(channels.begin, channels.end) {
        const dim group = c / f.repeat, groups = (c + min(n, VEC_LANES) - 1) / f.repeat - group + 1;
        const dim first = group * f.step + f.first, read = (groups - 1) * f.step + 1;
        const dim second = (group + 1) * f.repeat - c; /* the lane where the next group starts */
        ivec lanes = {0};
        for (dim i = 0; i < groups - 1; i++) lanes += ivec_not(ivec_first_n(second + i * f.repeat)) & (int32_t)f.step;
        for (dim skipped = 0; skipped < read; skipped += VEC_LANES) {
            const prologue p = prologue_at(&in, first + skipped, read - skipped);
            for (dim i = 0; i < count; i++) {
                const vec x = load(from, i * in.map.col_stride + first + skipped, read - skipped);
                const vec picked = vec_permute(in.plain ? x : apply(&p, x), lanes & (VEC_LANES - 1));
                float *place = to + i * pitch + c - channels.begin;
                vec_store(place, skipped ? vec_select(lanes >= (int32_t)skipped, picked, vec_load(place)) : picked);
            }
        }
    }
}

INLINE void stage_line(const source *input, values from, dim count, range channels, float *to, dim pitch)
{
    const source in = *input;
    const dim width = length(channels), step = in.map.col_stride;
    if (in.plain && width == step && width == pitch) {
        EACH_VECTOR(0, count * width) vec_store(to + c, load(from, c, n));
    } else if (in.plain) {
        for (dim i = 0; i < count; i++, from = advance(from, step), to += pitch)
            EACH_VECTOR(0, width) vec_store(to + c, load(from, channels.begin + c, n));
    } else {
        for (dim i = 0; i < count; i++, from = advance(from, step), to += pitch)
            EACH_VECTOR(0, width) {
                const prologue p = prologue_at(&in, channels.begin + c, n);
                vec_store(to + c, apply(&p, load(from, channels.begin + c, n)));
            }
    }
}

/* The floats from one channel to the next in a map that lies in planes; otherwise 0. */
static dim plane_of(const map *m) { return m->col_stride == 1 && m->channels > 1 && m->cols > 1 ? m->sample_stride / m->channels : 0; }

void stage(const source *input, const box *b, range channels, const fan *fanned, float *staged, dim pitch)
{
    const map *m = &input->map;
    const dim cols = length(b->cols);
    const dim plane = plane_of(m);
    const dim before = min(max(-b->cols.begin, 0), cols);
    const dim inside = max(min(b->cols.end, m->cols) - max(b->cols.begin, 0), 0);
    for (dim sample = b->samples.begin; sample < b->samples.end; sample++)
        for (dim row = b->rows.begin; row < b->rows.end; row++, staged += cols * pitch) {
            if (row < 0 || row >= m->rows || !inside) {
                clear(staged, cols * pitch);
                continue;
            }
            const values from = pixel(m, sample, row, b->cols.begin + before);
            float *to = staged + before * pitch;
            clear(staged, before * pitch);
            if (fanned)
                stage_fanned(input, from, inside, channels, *fanned, to, pitch);
            else if (plane)
                transpose((const float *)from.data + channels.begin * plane, plane, to, pitch, length(channels), inside);
            else if (from.half)
                stage_line(input, (values){from.data, true}, inside, channels, to, pitch);
            else
                stage_line(input, (values){from.data, false}, inside, channels, to, pitch);
            clear(to + inside * pitch, (cols - before - inside) * pitch);
        }
}

static range reach(const axis *a, range outputs)
{
    return (range){outputs.begin * a->stride - a->padding,
                   (outputs.end - 1) * a->stride + (a->taps - 1) * a->dilation + 1 - a->padding};
}

box box_under(const sweep *s, const box *b) { return (box){b->samples, reach(&s->row, b->rows), reach(&s->col, b->cols)}; }

static stretch stretch_of(const box *b, const map *m)
{
    const range rows = {max(b->rows.begin, 0), min(b->rows.end, m->rows)}, cols = {max(b->cols.begin, 0), min(b->cols.end, m->cols)};
    if (length(rows) <= 0 || length(cols) <= 0 || (length(rows) > 1 && 2 * length(cols) < m->cols)) return (stretch){0};
    const char *first = pixel(m, b->samples.begin, rows.begin, cols.begin).data;
    const char *last = advance(pixel(m, b->samples.end - 1, rows.end - 1, cols.end - 1), m->channels).data;
    return m->col_stride == m->channels ? (stretch){first, (dim)(last - first)} : (stretch){0};
}

stretch input_of_box(const sweep *s, const timl_blocking *most, dim samples, dim index, const map *input)
{
    if (index >= count_boxes(s, most, samples)) return (stretch){0};
    const box b = box_at(s, most, samples, index), under = box_under(s, &b);
    if (!plane_of(input)) return stretch_of(&under, input);
    /* Planes take turns, each with the rows of as many boxes as there are planes. */
    map plane = *input;
    plane.values = advance(plane.values, index % input->channels * plane_of(input));
    plane.channels = 1;
    const range rows = {under.rows.begin, under.rows.end + (input->channels - 1) * length(b.rows) * s->row.stride};
    return stretch_of(&(box){b.samples, rows, under.cols}, &plane);
}

stretch output_of_box(const sweep *s, const timl_blocking *most, dim samples, dim index, const map *output)
{
    if (index >= count_boxes(s, most, samples)) return (stretch){0};
    const box b = box_at(s, most, samples, index);
    return stretch_of(&b, output);
}

/* Where taps lie farther apart than a box is long, each has a band of its own, and what lies between is left out. */
typedef struct {
    range first;
    dim count;
} tap_bands;

static tap_bands bands_of(const axis *a, range outputs)
{
    const range all = reach(a, outputs);
    const dim own = (length(outputs) - 1) * a->stride + 1;
    return own < a->dilation ? (tap_bands){{all.begin, all.begin + own}, a->taps} : (tap_bands){all, 1};
}

static range moved(range r, dim by) { return (range){r.begin + by, r.end + by}; }

patch input_under(const sweep *s, const box *b, const source *input, range channels, const fan *fanned, float *staged, dim pitch)
{
    const map *m = &input->map;
    if (!taps_of(s)) return (patch){.data = m->values.data};
    if (!staged) {
        const range rows = reach(&s->row, b->rows), cols = reach(&s->col, b->cols);
        assert(input->plain && !m->values.half && rows.begin >= 0 && rows.end <= m->rows);
        return (patch){(const float *)pixel(m, b->samples.begin, rows.begin, cols.begin).data + channels.begin, m->sample_stride,
                       s->row.stride * m->row_stride, s->col.stride * m->col_stride,
                       s->row.dilation * m->row_stride, s->col.dilation * m->col_stride};
    }
    const tap_bands down = bands_of(&s->row, b->rows), across = bands_of(&s->col, b->cols);
    const dim line = length(across.first) * pitch, sample = length(down.first) * line, band = length(b->samples) * sample;
    for (dim row = 0; row < down.count; row++)
        for (dim col = 0; col < across.count; col++) {
            const box part = {b->samples, moved(down.first, row * s->row.dilation), moved(across.first, col * s->col.dilation)};
            stage(input, &part, channels, fanned, staged + (row * across.count + col) * band, pitch);
        }
    return (patch){staged, sample, s->row.stride * line, s->col.stride * pitch,
                   down.count > 1 ? across.count * band : s->row.dilation * line, across.count > 1 ? band : s->col.dilation * pitch};
}

static void list_box(const box *b, dim first, dim sample_step, dim row_step, dim col_step, dim *offsets)
{
    const dim samples = length(b->samples), rows = length(b->rows), cols = length(b->cols);
    if (cols == 1 && samples * rows > 1) { /* the innermost loop must be a long one */
        list_box(&(box){{0, 1}, b->samples, b->rows}, first, 0, sample_step, row_step, offsets);
        return;
    }
    for (dim sample = 0; sample < samples; sample++)
        for (dim row = 0; row < rows; row++)
            for (dim col = 0; col < cols; col++) *offsets++ = first + sample * sample_step + row * row_step + col * col_step;
}

void list_windows(const box *b, const patch *under, dim *offsets)
{
    list_box(b, 0, under->sample_stride, under->row_stride, under->col_stride, offsets);
}

void list_outputs(const sweep *s, const box *b, const map *output, dim *offsets)
{
    list_box(b, outputs_of(s, b, output).first, output->sample_stride, s->output_row_stride, s->output_col_stride, offsets);
}

void list_taps(const sweep *s, const patch *under, dim channels, dim *offsets)
{
    const box taps = {{0, s->row.taps}, {0, s->col.taps}, {0, channels}};
    list_box(&taps, 0, under->row_tap, under->col_tap, 1, offsets);
}

static void pack_transposed(const filter_bank *bank, dim tap, range terms, range columns, float *packed, dim panel)
{
    const values weights = advance(bank->values, (tap * bank->inputs + columns.begin) * TIML_PANEL);
    for (dim term = terms.begin, next; term < terms.end; term = next) {
        const dim lane = term % VEC_LANES;
        next = min(terms.end, term - lane + VEC_LANES);
        EACH_VECTOR(0, length(columns)) {
            const values from = advance(weights, in_panels(term - lane, bank->panel) + c * TIML_PANEL);
            float *to = packed + in_panels(c, panel) + (term - terms.begin) * TIML_PANEL;
            vec square[VEC_LANES];
            UNROLL for (int i = 0; i < VEC_LANES; i++) {
                square[i] = i < n ? load(from, i * TIML_PANEL, VEC_LANES) : vec_zero();
                /* The next strip's weights lie just beyond these, too far apart for the hardware to guess. */
                __builtin_prefetch((const void *)((uintptr_t)from.data + sizeof(float) * (size_t)(i + TILE_WIDTH) * TIML_PANEL), 0, 2);
            }
            vec_transpose(square);
            UNROLL for (int i = 0; i < VEC_LANES; i++)
                if (i >= lane && i < lane + next - term) vec_store(to + (i - lane) * TIML_PANEL, square[i]);
        }
    }
}

void pack_weights(const filter_bank *bank, bool transposed, dim tap, range terms, range columns, float *packed, dim panel)
{
    if (transposed) {
        pack_transposed(bank, tap, terms, columns, packed, panel);
        return;
    }
    const dim count = length(terms) * TIML_PANEL;
    for (dim column = columns.begin; column < columns.end; column += TIML_PANEL, packed += panel) {
        const values from = advance(bank->values, in_panels(column, bank->panel) + (tap * bank->inputs + terms.begin) * TIML_PANEL);
        for (dim i = 0; i < count; i += VEC_LANES) vec_store(packed + i, load(from, i, VEC_LANES));
    }
}
