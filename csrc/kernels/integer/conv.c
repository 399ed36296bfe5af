/* Integer convolution, which a Linear layer and a recurrent one's products are too:
 *
 *   y[pixel][o] = clamp(requantize(bias[o] + sum over terms k of x[pixel][k] * weights[o][k]))
 *
 * The input's zero point is in the bias, and is the padding. A box of input is staged as the terms that the dot product
 * takes. A window is then a few runs of `run_taps` neighbouring pixels, each padded to four terms by zero weights.
 * The weights are [group][panel][run][four terms][16 outputs][4]. An int8 input may have an int16 output. */
#include "int16_strip.h"
#include "int8_strip.h"

#include "kernels/conv/sweep.h"

static void multiply_strip(const integer_strip *s, bool extended, int32_t *widened)
{
    if (is_int16(&s->op->input))
        multiply_int16_strip(s, extended);
    else
        multiply_int8_strip(s, extended, widened);
}

/* The bytes of a staged term. */
INLINE dim term_size_of(const timl_integer_conv_op *op, bool extended)
{
    return is_int16(&op->input) ? 2 : extended ? 1 : WORD / DOT_TERMS;
}

/* Terms take `size` bytes each. */
INLINE void stage_terms(bool int16, const int8_t *from, char *to, dim count, dim size)
{
    if (int16) {
        memcpy(to, from, (size_t)(count * size));
        return;
    }
#if DOT_TERMS == 2
    if (size == 2) {
        widen_bytes(from, (int16_t *)(void *)to, count);
        return;
    }
#endif
    const ivec offsets = ivec_splat((int32_t)(BYTE_OFFSET * UINT32_C(0x01010101)));
    dim i = 0;
    for (; i + (dim)sizeof(ivec) <= count; i += (dim)sizeof(ivec)) ivec_store(to + i, ivec_load(from + i) ^ offsets);
    if (i < count && count >= (dim)sizeof(ivec)) {
        ivec_store(to + count - sizeof(ivec), ivec_load(from + count - sizeof(ivec)) ^ offsets);
        return;
    }
    for (; i + 16 <= count; i += 16) MOVE_BYTES(16, from + i, to + i, BYTE_OFFSET);
    for (; i + 8 <= count; i += 8) MOVE_BYTES(8, from + i, to + i, BYTE_OFFSET);
    ROLLED for (; i < count; i++) to[i] = (char)(from[i] ^ BYTE_OFFSET);
}

static void stage_padding(int zero, char *to, dim count, dim size)
{
    if (size == 1) memset(to, zero ^ BYTE_OFFSET, (size_t)count);
    for (dim i = 0; size == 2 && i < count; i++) ((int16_t *)(void *)to)[i] = (int16_t)zero;
}

/* Copies some channels of the pixels in `under`, which may reach outside the map, `pitch` terms apart. */
static void stage_box(bool int16, const map *in, const box *under, range channels, dim pitch, int zero, dim size,
                      char *to)
{
    const dim width = length(channels), pixel_bytes = pitch * size, cols = length(under->cols);
    const dim before = min(max(-under->cols.begin, 0), cols);
    const dim inside = max(min(under->cols.end, in->cols) - max(under->cols.begin, 0), 0);
    for (dim sample = under->samples.begin; sample < under->samples.end; sample++)
        for (dim row = under->rows.begin; row < under->rows.end; row++, to += cols * pixel_bytes) {
            if (row < 0 || row >= in->rows || !inside) {
                stage_padding(zero, to, cols * pitch, size);
                continue;
            }
            const int8_t *from = integers_at(int16, in, sample, row, under->cols.begin + before);
            from += channels.begin << int16;
            if (in->col_stride == width && pitch == width)
                stage_terms(int16, from, to + before * pixel_bytes, inside * width, size);
            else
                for (dim i = 0; i < inside; i++)
                    stage_terms(int16, from + (i * in->col_stride << int16), to + (before + i) * pixel_bytes, width,
                                size);
            if (inside == cols) continue;
            stage_padding(zero, to, before * pitch, size);
            stage_padding(zero, to + (before + inside) * pixel_bytes, (cols - before - inside) * pitch, size);
        }
}

/* A Linear layer on one sample is over so soon that working out boxes would double its time. */
static void multiply_vector(const timl_integer_conv_op *op, const timl_frame *frame, bool extended)
{
    const dim term_size = term_size_of(op, extended), outputs = op->output.channels, start = 0;
    const dim words = ceil_div(op->input.channels, WORD);
    char *staged = scratch(&op->staged, frame);
    const char *weights = address(&op->weights, frame);
    integer_strip s = {staged,
                       &start,
                       &start,
                       &start,
                       1,
                       1,
                       words,
                       NULL,
                       is_int4(&op->weights),
                       words * TIML_PANEL,
                       scalers_of(&op->scalers, frame),
                       0,
                       0,
                       term_size == 1 ? BYTE_OFFSET : 0,
                       address(&op->output, frame),
                       op,
                       false,
                       NULL,
                       false};
    stage_terms(is_int16(&op->input), address(&op->input, frame), staged, op->input.channels, term_size);
    const range strips = shard_of(ceil_div(outputs, TILE_WIDTH), frame);
    for (s.channel = strips.begin * TILE_WIDTH; s.channel < strips.end * TILE_WIDTH; s.channel += TILE_WIDTH) {
        s.weights = word_of_weights(&s, weights, s.channel / TIML_PANEL * s.panel);
        s.width = min(TILE_WIDTH, outputs - s.channel);
        if (is_int16(&op->input))
            multiply_int16_strip(&s, extended);
        else
            multiply_few(&s, extended);
    }
}

/* Where a kernel of one tap has very many inputs, a box takes them a block at a time, so that its scratch stays small
 * and in cache. Here `s` may be several strips wide, and its terms are not staged yet. */
NOINLINE void multiply_in_blocks(integer_strip s, const timl_frame *frame, const box *under, range channels,
                                 bool extended)
{
    const timl_integer_conv_op *op = s.op;
    const map in = map_of(&op->input, frame);
    const dim term_size = term_size_of(op, extended), depth = op->blocking.depth;
    const dim strip_sums = (s.pixel_count + TIML_MOST_TILE_ROWS) * TILE_VECTORS;
    const dim first_channel = s.channel, count = s.width;
    const char *weights = s.weights;
    ivec *partial = scratch(&op->partial, frame);
    assert(!is_int16(&op->input));
    assert(depth % WORD == 0 && ceil_div(count, TILE_WIDTH) * strip_sums * VEC_LANES <= op->partial.channels);
    for (dim done = 0; done < length(channels); done += depth) {
        const range block = {channels.begin + done, min(channels.begin + done + depth, channels.end)};
        stage_box(false, &in, under, block, depth, (int)op->input_zero, term_size, scratch(&op->staged, frame));
        s.run_words = ceil_div(length(block), WORD);
        s.resumes = done > 0;
        for (dim column = 0; column < count; column += TILE_WIDTH) {
            s.weights = word_of_weights(&s, weights, column / TIML_PANEL * s.panel + done / WORD * TIML_PANEL);
            s.channel = first_channel + column;
            s.width = min(TILE_WIDTH, count - column);
            s.partial = partial + column / TILE_WIDTH * strip_sums;
            multiply_strip(&s, extended, scratch(&op->packed, frame));
            if (block.end == channels.end) requantize_pixels(&s, s.partial, 0, s.pixel_count);
        }
    }
}

INLINE void list_runs(const sweep *w, dim run_taps, dim line, dim pitch, dim *runs)
{
    for (dim row = 0, col = 0; row < w->row.taps;) {
        *runs++ = row * w->row.dilation * line + col * w->col.dilation * pitch;
        for (col += run_taps; col >= w->col.taps; col -= w->col.taps) row++;
    }
}

NOINLINE void multiply_boxes(const timl_integer_conv_op *op, const timl_frame *frame, bool extended)
{
    const timl_blocking *most = &op->blocking;
    const map in = map_of(&op->input, frame), out = map_of(&op->output, frame);
    const sweep w = within_band(sweep_of(&op->window, &out, false, 0), frame);
    const dim term_size = term_size_of(op, extended);
    const dim inputs = quotient(in.channels, op->groups), outputs = quotient(out.channels, op->groups);
    const dim strips = ceil_div(outputs, TILE_WIDTH);
    const dim most_pixels = most->samples * most->rows * most->cols + TIML_MOST_TILE_ROWS;
    dim *windows = scratch(&op->tables, frame), *pixels = windows + most_pixels, *runs = pixels + most_pixels;
    char *staged = scratch(&op->staged, frame);
    integer_strip s = {.staged = staged,
                       .windows = windows,
                       .runs = runs,
                       .pixels = pixels,
                       .run_count = quotient(taps_of(&w), op->run_taps),
                       .run_words = ceil_div(op->run_taps * inputs, WORD),
                       .nibbles = is_int4(&op->weights),
                       .scalers = scalers_of(&op->scalers, frame),
                       .byte_offset = term_size == 1 ? BYTE_OFFSET : 0,
                       .op = op};
    s.panel = s.run_count * s.run_words * TIML_PANEL;
    assert(op->tables.channels >= 2 * (2 * most_pixels + s.run_count) && taps_of(&w) % op->run_taps == 0);

    const char *weights = address(&op->weights, frame);
    const bool in_blocks = most->depth < inputs;
    const dim strips_at_once = in_blocks ? most->width / TILE_WIDTH : 1;
    const range units = shard_of(count_boxes(&w, most, frame->samples) * op->groups * strips, frame);
    box listed = {{0, 0}, {0, 0}, {0, 0}};
    for (dim unit = units.begin; unit < units.end;) {
        const dim turn = quotient(unit, strips), index = quotient(turn, op->groups), group = turn - index * op->groups;
        const box b = box_at(&w, most, frame->samples, index), under = box_under(&w, &b);
        const dim pitch = most->depth * term_size, line = length(under.cols) * pitch,
                  sample = length(under.rows) * line;
        assert(length(under.samples) * sample + 2 * WORD <= op->staged.channels * (dim)sizeof(float));
        const range channels = {group * inputs, (group + 1) * inputs};
        const box shape = {{0, length(b.samples)}, {0, length(b.rows)}, {0, length(b.cols)}};
        s.pixel_count = pixels_of(&b);
        /* The tables count from a box's corner, so they serve the next one of its shape. */
        if (shape.samples.end != listed.samples.end || shape.rows.end != listed.rows.end ||
            shape.cols.end != listed.cols.end) {
            list_windows(&shape,
                         &(patch){.sample_stride = sample,
                                  .row_stride = w.row.stride * line,
                                  .col_stride = w.col.stride * pitch},
                         windows);
            list_outputs(&w, &shape, &out, pixels);
            list_runs(&w, op->run_taps, line, pitch, runs);
            for (dim i = s.pixel_count; i < s.pixel_count + TIML_MOST_TILE_ROWS; i++) {
                windows[i] = windows[s.pixel_count - 1];
                pixels[i] = pixels[s.pixel_count - 1];
            }
            listed = shape;
        }
        s.output = integers_at(op->output.element == TIML_INT16, &out, b.samples.begin, b.rows.begin, b.cols.begin);
        if (!in_blocks)
            stage_box(is_int16(&op->input), &in, &under, channels, inputs, (int)op->input_zero, term_size, staged);
        for (dim column = (unit - turn * strips) * TILE_WIDTH; column < outputs && unit < units.end;) {
            const dim taken = min(min(strips_at_once, units.end - unit), strips - column / TILE_WIDTH);
            s.weights =
                word_of_weights(&s, weights, (group * ceil_div(outputs, TIML_PANEL) + column / TIML_PANEL) * s.panel);
            s.channel = group * outputs + column;
            s.width = min(taken * TILE_WIDTH, outputs - column);
            s.is_dense = pixels[s.pixel_count - 1] - pixels[0] == (s.pixel_count - 1) * s.width;
            if (in_blocks)
                multiply_in_blocks(s, frame, &under, channels, extended);
            else
                multiply_strip(&s, extended, scratch(&op->packed, frame));
            column += taken * TILE_WIDTH;
            unit += taken;
        }
    }
}

KERNEL(integer_conv)
{
    const bool extended = has_dot_extension();
    const timl_view *in = &op->input, *out = &op->output;
    const bool is_a_point = op->window.rows * op->window.cols == 1 && !op->window.top && !op->window.left;
    const bool is_staged_whole = op->blocking.depth == in->channels;
    if (is_a_point && is_staged_whole && frame->samples * in->rows * in->cols * out->rows * out->cols * op->groups == 1)
        multiply_vector(op, frame, extended);
    else
        multiply_boxes(op, frame, extended);
}
