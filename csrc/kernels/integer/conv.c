/* int8 convolution, which a Linear layer and an LSTM's products are too:
 *
 *   y[pixel][o] = clamp(requantize(bias[o] + sum over terms k of x[pixel][k] * weights[o][k]))
 *
 * The input's zero point is in the bias, and is the padding. A box of input is staged as the terms that the dot product
 * takes. A window is then a few runs of `run_taps` neighbouring pixels, each padded to four terms by zero weights.
 * The weights are [group][panel][run][four terms][16 outputs][4]. The output is int8 or int16. */
#include "integer.h"

#include "kernels/conv/sweep.h"
#include "kernels/conv/tile.h"

enum { WORD = 4, FEW_PIXELS = TIML_FEW_PIXELS };

/* One strip of outputs, for the pixels of one box. */
typedef struct {
    const char *staged;
    const dim *windows, *runs; /* offsets in `staged`, in bytes */
    const dim *pixels;         /* offsets in the output */
    dim pixel_count, run_count, run_words;
    const int32_t *weights;
    dim panel; /* words */
    scalers scalers;
    dim channel, width;
    int32_t byte_offset;
    void *output;
    const timl_integer_conv_op *op;
    bool is_dense; /* its outputs lie side by side, from pixel to pixel */
    ivec *partial; /* unless NULL, it takes the sums in place of the output, as [pixel][TILE_VECTORS] */
    bool resumes;  /* they then add to what it holds, which has the bias already */
} int8_strip;

/* How the terms meet the weights. */
typedef enum { PLAIN, EXTENDED, WIDENING } dot_kind;

INLINE ivec word_at(const char *p)
{
    int32_t word;
    memcpy(&word, p, sizeof word);
    return ivec_splat(word);
}

/* Adds one word of weights, times the terms that it covers, to each pixel's sums. */
INLINE void add_terms(int rows, int vectors, dot_kind kind, ivec sums[][TILE_VECTORS], const ivec *weights,
                      const char *const *terms, dim at)
{
    UNROLL for (int row = 0; row < rows; row++)
        UNROLL for (int v = 0; v < vectors; v++) {
#if HAS_DOT_EXTENSION
            if (kind == EXTENDED) sums[row][v] = ivec_dot_extended(sums[row][v], weights[v], word_at(terms[row] + at));
#endif
#if DOT_TERMS == 2
            if (kind == WIDENING)
                UNROLL for (int pair = 0; pair < 2; pair++)
                    sums[row][v] =
                        ivec_dot(sums[row][v], ivec_pair(weights[v], pair), word_at(terms[row] + 2 * at + pair * WORD));
#endif
            if (kind == PLAIN) sums[row][v] = ivec_dot(sums[row][v], weights[v], word_at(terms[row] + at));
        }
}

/* sums[pixel][vector], for the pixels from `first` on. The tables repeat the last, to fill its tile. */
INLINE void tile(int rows, int vectors, dot_kind kind, const int8_strip *s, dim first, const ivec *bias,
                 ivec sums[][TILE_VECTORS])
{
    const char *terms[TIML_MOST_TILE_ROWS];
    UNROLL for (int row = 0; row < rows; row++) {
        terms[row] = s->staged + s->windows[first + row];
        UNROLL for (int v = 0; v < vectors; v++) sums[row][v] = bias[v];
    }
    const int32_t *next = s->weights;
    const dim panel = s->panel;
    for (dim run = 0; run < s->run_count; run++) {
        dim at = kind == WIDENING ? s->runs[run] / 2 : s->runs[run];
        for (const dim end = at + s->run_words * WORD; at < end; at += WORD, next += TIML_PANEL) {
            ivec weights[TILE_VECTORS];
            UNROLL for (int v = 0; v < vectors; v++) weights[v] = ivec_load(next + in_panels(v * VEC_LANES, panel));
            add_terms(rows, vectors, kind, sums, weights, terms, at);
        }
    }
}

/* Rescales sums[pixel][TILE_VECTORS], a vector of channels at a time so that its factors stay in registers. */
NOINLINE void requantize_pixels(const int8_strip *s, const ivec *sums, dim first, dim count)
{
    const limits l = limits_of(s->op->output_zero, s->op->low, s->op->high);
    const dim *pixels = s->pixels + first;
    for (dim c = 0; c < s->width; c += VEC_LANES, sums++) {
        const fixed_point f = factors_at(s->scalers, s->channel + c);
        const dim n = s->width - c;
        int8_t *narrow = (int8_t *)s->output + s->channel + c;
        if (s->op->output.element == TIML_INT16)
            for (dim i = 0; i < count; i++)
                ivec_store_int16((int16_t *)s->output + s->channel + c + pixels[i],
                                 clamp(requantize(sums[i * TILE_VECTORS], &f), &l), n);
        else if (n >= VEC_LANES)
            for (dim i = 0; i < count; i++)
                ivec_store_int8(narrow + pixels[i], clamp(requantize(sums[i * TILE_VECTORS], &f), &l), VEC_LANES);
        else
            for (dim i = 0; i < count; i++)
                ivec_store_int8(narrow + pixels[i], clamp(requantize(sums[i * TILE_VECTORS], &f), &l), n);
    }
}

#if HAS_WIDE_FACTOR
/* Whether the strip's int8 outputs all have small factors. If so, `r` gets them. */
NOINLINE bool has_small_factors(const int8_strip *s, requantizer *r)
{
    for (dim c = 0; c < s->width; c += VEC_LANES, r++) {
        *r = requantizer_of(factors_at(s->scalers, s->channel + c), s->op->output_zero, s->op->low, s->op->high);
        if (r->way == ANY_FACTOR) return false;
    }
    return s->op->output.element == TIML_INT8;
}

INLINE void store_tile(int rows, int vectors, int8_t *output, const dim *pixels, ivec results[][TILE_VECTORS],
                       const requantizer *r, bool adjoin)
{
    UNROLL for (int four = 0; four < rows * vectors; four += 4) {
        int8_t *to[4];
        ivec y[4];
        UNROLL for (int i = 0; i < 4; i++) {
            const int item = (int)min(four + i, rows * vectors - 1), row = item / vectors, v = item % vectors;
            to[i] = output + pixels[row] + v * VEC_LANES;
            y[i] = results[row][v];
        }
        store_four_clamped(to, y, r, adjoin);
    }
}

/* With few terms, requantization is most of the work, so here the sums never leave their registers. */
INLINE void requantize_tile(int rows, int vectors, const int8_strip *s, dim first, ivec sums[][TILE_VECTORS],
                            const requantizer *r)
{
    if (r->way == AND_NO_SIGN)
        UNROLL for (int v = 0; v < vectors; v++)
            UNROLL for (int row = 0; row < rows; row++) sums[row][v] = requantize_widely(sums[row][v], r + v, false);
    else
        UNROLL for (int v = 0; v < vectors; v++)
            UNROLL for (int row = 0; row < rows; row++) sums[row][v] = requantize_widely(sums[row][v], r + v, true);
    int8_t *output = (int8_t *)s->output + s->channel;
    const dim *pixels = s->pixels + first, n = s->width - (vectors - 1) * VEC_LANES;
    if (n < VEC_LANES) {
        UNROLL for (int row = 0; row < rows; row++)
            UNROLL for (int v = 0; v < vectors; v++)
                ivec_store_int8(output + pixels[row] + v * VEC_LANES, clamp(sums[row][v], &r->limits),
                                v + 1 < vectors ? VEC_LANES : n);
        return;
    }
    if (vectors == 4 || (rows * vectors % 4 == 0 && s->is_dense && first + rows <= s->pixel_count))
        store_tile(rows, vectors, output, pixels, sums, r, true);
    else
        store_tile(rows, vectors, output, pixels, sums, r, false);
}
#endif

INLINE void multiply_by(int rows, int vectors, dot_kind kind, const int8_strip *given)
{
    const int8_strip own = *given, *s = &own; /* no store can then change it */
    ivec bias[TILE_VECTORS], held[TIML_MOST_TILE_ROWS * TILE_VECTORS];
    UNROLL for (int v = 0; v < vectors; v++) {
        const dim channel = s->channel + v * VEC_LANES;
        const uvec offset = (uvec)ivec_load(scaler_row(s->scalers, WEIGHT_ROW, channel)) * (uint32_t)s->byte_offset;
        bias[v] = (ivec)((uvec)ivec_load(scaler_row(s->scalers, BIAS_ROW, channel)) - offset);
    }
#if HAS_WIDE_FACTOR
    requantizer r[TILE_VECTORS];
    const bool at_once = rows > 1 && has_small_factors(given, r);
#endif
    for (dim first = 0; first < s->pixel_count; first += rows) {
        ivec sums[TIML_MOST_TILE_ROWS][TILE_VECTORS];
        tile(rows, vectors, kind, s, first, bias, sums);
        if (__builtin_expect(s->partial != NULL, 0)) {
            UNROLL for (int row = 0; row < rows; row++)
                UNROLL for (int v = 0; v < vectors; v++) {
                    ivec *sum = s->partial + (first + row) * TILE_VECTORS + v;
                    *sum = s->resumes ? (ivec)((uvec)*sum + (uvec)sums[row][v] - (uvec)bias[v]) : sums[row][v];
                }
            continue;
        }
#if HAS_WIDE_FACTOR
        if (at_once) {
            requantize_tile(rows, vectors, s, first, sums, r);
            continue;
        }
#endif
        UNROLL for (int row = 0; row < rows; row++)
            UNROLL for (int v = 0; v < vectors; v++) held[row * TILE_VECTORS + v] = sums[row][v];
        requantize_pixels(given, held, first, min(rows, s->pixel_count - first));
    }
}

/* A function for each width of tile; with `single`, it takes one pixel at a time. */
#define MULTIPLIER(name, kind, single) \
    NOINLINE void name(const int8_strip *s) \
    { \
        const dim vectors = ceil_div(s->width, VEC_LANES); \
        if (vectors == 1) multiply_by(single ? 1 : TILE_ROWS(1), 1, kind, s); \
        else if (vectors == 2) multiply_by(single ? 1 : TILE_ROWS(2), 2, kind, s); \
        else if (TILE_VECTORS > 2 && vectors == 3) multiply_by(single ? 1 : TILE_ROWS(TILE_VECTORS), TILE_VECTORS - 1, kind, s); \
        else if (TILE_VECTORS > 2) multiply_by(single ? 1 : TILE_ROWS(TILE_VECTORS), TILE_VECTORS, kind, s); \
    }

MULTIPLIER(multiply_many, PLAIN, 0)
MULTIPLIER(multiply_few, DOT_TERMS == 2 ? WIDENING : PLAIN, 1)
#if HAS_DOT_EXTENSION
MULTIPLIER(multiply_many_extended, EXTENDED, 0)
MULTIPLIER(multiply_few_extended, EXTENDED, 1)
#endif

static void multiply_strip(const int8_strip *s, bool extended, int32_t *widened)
{
    const bool few = s->pixel_count <= FEW_PIXELS;
#if HAS_DOT_EXTENSION
    if (extended) {
        (few ? multiply_few_extended : multiply_many_extended)(s);
        return;
    }
#endif
#if DOT_TERMS == 2
    if (!few) {
        const dim end = s->run_count * s->run_words * TIML_PANEL;
        for (dim c = 0; c < s->width; c += VEC_LANES) {
            const int32_t *from = s->weights + in_panels(c, s->panel);
            int32_t *to = widened + in_panels(c, 2 * end);
            for (dim word = 0; word < end; word += TIML_PANEL)
                UNROLL for (int pair = 0; pair < 2; pair++)
                    ivec_store(to + 2 * word + pair * TIML_PANEL, ivec_pair(ivec_load(from + word), pair));
        }
        int8_strip wide = *s;
        wide.weights = widened;
        wide.panel = 2 * end;
        wide.run_words *= 2;
        multiply_many(&wide);
        return;
    }
#endif
    (void)extended, (void)widened;
    (few ? multiply_few : multiply_many)(s);
}

/* Terms take `size` bytes each. */
INLINE void stage_terms(const int8_t *from, char *to, dim count, dim size)
{
#if DOT_TERMS == 2
    if (size == 2) {
        widen_bytes(from, (int16_t *)(void *)to, count);
        return;
    }
#endif
    const ivec offsets = ivec_splat((int32_t)(BYTE_OFFSET * UINT32_C(0x01010101)));
    dim i = 0;
    for (; i + (dim)sizeof(ivec) <= count * size; i += (dim)sizeof(ivec))
        ivec_store(to + i, ivec_load(from + i) ^ offsets);
    for (uint64_t word; i + 8 <= count * size; i += 8) {
        memcpy(&word, from + i, sizeof word);
        word ^= BYTE_OFFSET * UINT64_C(0x0101010101010101);
        memcpy(to + i, &word, sizeof word);
    }
    ROLLED for (; i < count * size; i++) to[i] = (char)(from[i] ^ BYTE_OFFSET);
}

static void stage_padding(int zero, char *to, dim count, dim size)
{
    if (size == 1) memset(to, zero ^ BYTE_OFFSET, (size_t)count);
    for (dim i = 0; size == 2 && i < count; i++) ((int16_t *)(void *)to)[i] = (int16_t)zero;
}

/* Copies some channels of the pixels in `under`, which may reach outside the map, `pitch` terms apart. */
static void stage_box(const map *in, const box *under, range channels, dim pitch, int zero, dim size, char *to)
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
            const int8_t *from = bytes_at(in, sample, row, under->cols.begin + before) + channels.begin;
            if (in->col_stride == width && pitch == width)
                stage_terms(from, to + before * pixel_bytes, inside * width, size);
            else
                for (dim i = 0; i < inside; i++)
                    stage_terms(from + i * in->col_stride, to + (before + i) * pixel_bytes, width, size);
            if (inside == cols) continue;
            stage_padding(zero, to, before * pitch, size);
            stage_padding(zero, to + (before + inside) * pixel_bytes, (cols - before - inside) * pitch, size);
        }
}

/* A Linear layer on one sample is over so soon that working out boxes would double its time. */
static void multiply_vector(const timl_integer_conv_op *op, const timl_frame *frame, bool extended)
{
    const dim term_size = extended ? 1 : WORD / DOT_TERMS, outputs = op->output.channels, start = 0;
    const dim words = ceil_div(op->input.channels, WORD);
    char *staged = scratch(&op->staged, frame);
    const int32_t *weights = address(&op->weights, frame);
    int8_strip s = {staged,
                    &start,
                    &start,
                    &start,
                    1,
                    1,
                    words,
                    NULL,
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
    stage_terms(address(&op->input, frame), staged, op->input.channels, term_size);
    const range strips = shard_of(ceil_div(outputs, TILE_WIDTH), frame);
    for (s.channel = strips.begin * TILE_WIDTH; s.channel < strips.end * TILE_WIDTH; s.channel += TILE_WIDTH) {
        s.weights = weights + s.channel / TIML_PANEL * s.panel;
        s.width = min(TILE_WIDTH, outputs - s.channel);
        multiply_strip(&s, extended, NULL);
    }
}

/* Where a kernel of one tap has very many inputs, a box takes them a block at a time, so that its scratch stays small
 * and in cache. Here `s` may be several strips wide, and its terms are not staged yet. */
NOINLINE void multiply_in_blocks(int8_strip s, const timl_frame *frame, const box *under, range channels, bool extended)
{
    const timl_integer_conv_op *op = s.op;
    const map in = map_of(&op->input, frame);
    const dim term_size = extended ? 1 : WORD / DOT_TERMS, depth = op->blocking.depth;
    const dim strip_sums = (s.pixel_count + TIML_MOST_TILE_ROWS) * TILE_VECTORS;
    const dim first_channel = s.channel, count = s.width;
    const int32_t *weights = s.weights;
    ivec *partial = scratch(&op->partial, frame);
    assert(depth % WORD == 0 && ceil_div(count, TILE_WIDTH) * strip_sums * VEC_LANES <= op->partial.channels);
    for (dim done = 0; done < length(channels); done += depth) {
        const range block = {channels.begin + done, min(channels.begin + done + depth, channels.end)};
        stage_box(&in, under, block, depth, (int)op->input_zero, term_size, scratch(&op->staged, frame));
        s.run_words = ceil_div(length(block), WORD);
        s.resumes = done > 0;
        for (dim column = 0; column < count; column += TILE_WIDTH) {
            s.weights = weights + column / TIML_PANEL * s.panel + done / WORD * TIML_PANEL;
            s.channel = first_channel + column;
            s.width = min(TILE_WIDTH, count - column);
            s.partial = partial + column / TILE_WIDTH * strip_sums;
            multiply_strip(&s, extended, scratch(&op->packed, frame));
            if (block.end == channels.end) requantize_pixels(&s, s.partial, 0, s.pixel_count);
        }
    }
}

NOINLINE void multiply_boxes(const timl_integer_conv_op *op, const timl_frame *frame, bool extended)
{
    const timl_blocking *most = &op->blocking;
    const map in = map_of(&op->input, frame), out = map_of(&op->output, frame);
    const sweep w = within_band(sweep_of(&op->window, &out, false, 0), frame);
    const dim term_size = extended ? 1 : WORD / DOT_TERMS;
    const dim inputs = in.channels / op->groups, outputs = out.channels / op->groups,
              strips = ceil_div(outputs, TILE_WIDTH);
    const dim most_pixels = most->samples * most->rows * most->cols + TIML_MOST_TILE_ROWS;
    dim *windows = scratch(&op->tables, frame), *pixels = windows + most_pixels, *runs = pixels + most_pixels;
    char *staged = scratch(&op->staged, frame);
    int8_strip s = {.staged = staged,
                    .windows = windows,
                    .runs = runs,
                    .pixels = pixels,
                    .run_count = taps_of(&w) / op->run_taps,
                    .run_words = ceil_div(op->run_taps * inputs, WORD),
                    .scalers = scalers_of(&op->scalers, frame),
                    .byte_offset = term_size == 1 ? BYTE_OFFSET : 0,
                    .output = out.values.data,
                    .op = op};
    s.panel = s.run_count * s.run_words * TIML_PANEL;
    assert(op->tables.channels >= 2 * (2 * most_pixels + s.run_count) && taps_of(&w) % op->run_taps == 0);

    const int32_t *weights = address(&op->weights, frame);
    const bool in_blocks = most->depth < inputs;
    const dim strips_at_once = in_blocks ? most->width / TILE_WIDTH : 1;
    const range units = shard_of(count_boxes(&w, most, frame->samples) * op->groups * strips, frame);
    for (dim unit = units.begin; unit < units.end;) {
        const dim group = unit / strips % op->groups;
        const box b = box_at(&w, most, frame->samples, unit / strips / op->groups), under = box_under(&w, &b);
        const dim pitch = most->depth * term_size, line = length(under.cols) * pitch,
                  sample = length(under.rows) * line;
        assert(length(under.samples) * sample + 2 * WORD <= op->staged.channels * (dim)sizeof(float));
        const range channels = {group * inputs, (group + 1) * inputs};
        if (!in_blocks) stage_box(&in, &under, channels, inputs, (int)op->input_zero, term_size, staged);
        list_windows(
            &b,
            &(patch){.sample_stride = sample, .row_stride = w.row.stride * line, .col_stride = w.col.stride * pitch},
            windows);
        list_outputs(&w, &b, &out, pixels);
        for (dim run = 0, tap = 0; run < s.run_count; run++, tap += op->run_taps)
            runs[run] = tap / w.col.taps * w.row.dilation * line + tap % w.col.taps * w.col.dilation * pitch;
        s.pixel_count = pixels_of(&b);
        for (dim i = s.pixel_count; i < s.pixel_count + TIML_MOST_TILE_ROWS; i++) {
            windows[i] = windows[i - 1];
            pixels[i] = pixels[i - 1];
        }
        for (dim column = unit % strips * TILE_WIDTH; column < outputs && unit < units.end;) {
            const dim taken = min(min(strips_at_once, units.end - unit), strips - column / TILE_WIDTH);
            s.weights = weights + (group * ceil_div(outputs, TIML_PANEL) + column / TIML_PANEL) * s.panel;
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
    const bool extended = HAS_DOT_EXTENSION && timl_has_dot_extension();
    const timl_view *in = &op->input, *out = &op->output;
    const bool is_a_point = op->window.rows * op->window.cols == 1 && !op->window.top && !op->window.left;
    const bool is_staged_whole = op->blocking.depth == in->channels;
    if (is_a_point && is_staged_whole && frame->samples * in->rows * in->cols * out->rows * out->cols * op->groups == 1)
        multiply_vector(op, frame, extended);
    else
        multiply_boxes(op, frame, extended);
}
