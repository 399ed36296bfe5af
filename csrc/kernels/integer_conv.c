/* int8 convolution, which a Linear layer and an LSTM's products are too:
 *
 *   y[pixel][o] = limited(scaled(bias[o] + sum over terms k of x[pixel][k] * weights[o][k]))
 *
 * The input's zero point is in the bias, and is the padding. A box of input is staged as the terms that the dot product
 * takes. A window is then a few runs of `run_taps` neighbouring pixels, each padded to four terms by zero weights.
 * The weights are [group][panel][run][four terms][16 outputs][4]. The output is int8 or int16. */
#include "integer.h"

#include "runtime/cpu.h"
#include "sweep.h"
#include "tile.h"

enum { WORD = 4, FEW_PIXELS = 3 };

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
} strip;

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

/* sums[pixel][vector], for the pixels from `first` on. Those past the last repeat it. */
INLINE void tile(int rows, int vectors, dot_kind kind, const strip *s, dim first, const ivec *bias, ivec *results)
{
    ivec sums[TIML_MOST_TILE_ROWS][TILE_VECTORS];
    const char *terms[TIML_MOST_TILE_ROWS];
    UNROLL for (int row = 0; row < rows; row++) {
        terms[row] = s->staged + s->windows[min(first + row, s->pixel_count - 1)];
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
    UNROLL for (int row = 0; row < rows; row++)
        UNROLL for (int v = 0; v < vectors; v++) results[row * TILE_VECTORS + v] = sums[row][v];
}

enum { HELD_PIXELS = 24 }; /* a multiple of every tile's rows */

/* Rescales sums[pixel][TILE_VECTORS], a vector of channels at a time so that its factors stay in registers. */
static __attribute__((noinline)) void finish_pixels(const strip *s, const ivec *sums, dim first, dim count)
{
    const limits l = limits_of(s->op->output_zero, s->op->low, s->op->high);
    const dim *pixels = s->pixels + first;
    for (dim c = 0; c < s->width; c += VEC_LANES, sums++) {
        const factor f = factors_at(s->scalers, s->channel + c);
        const dim n = s->width - c;
        int8_t *narrow = (int8_t *)s->output + s->channel + c;
        if (s->op->output.element == TIML_INT16)
            for (dim i = 0; i < count; i++)
                ivec_store_int16((int16_t *)s->output + s->channel + c + pixels[i],
                                 limited(scaled(sums[i * TILE_VECTORS], &f), &l), n);
        else if (n >= VEC_LANES)
            for (dim i = 0; i < count; i++)
                ivec_store_int8(narrow + pixels[i], limited(scaled(sums[i * TILE_VECTORS], &f), &l), VEC_LANES);
        else
            for (dim i = 0; i < count; i++)
                ivec_store_int8(narrow + pixels[i], limited(scaled(sums[i * TILE_VECTORS], &f), &l), n);
    }
}

INLINE void multiply_by(int rows, int vectors, dot_kind kind, const strip *s)
{
    ivec bias[TILE_VECTORS], sums[HELD_PIXELS * TILE_VECTORS];
    UNROLL for (int v = 0; v < vectors; v++) {
        const dim channel = s->channel + v * VEC_LANES;
        const uvec offset = (uvec)ivec_load(scaler_row(s->scalers, WEIGHT_ROW, channel)) * (uint32_t)s->byte_offset;
        bias[v] = (ivec)((uvec)ivec_load(scaler_row(s->scalers, BIAS_ROW, channel)) - offset);
    }
    for (dim first = 0; first < s->pixel_count; first += HELD_PIXELS) {
        const dim count = min(HELD_PIXELS, s->pixel_count - first);
        for (dim i = 0; i < count; i += rows) tile(rows, vectors, kind, s, first + i, bias, sums + i * TILE_VECTORS);
        finish_pixels(s, sums, first, count);
    }
}

/* A function for each width of tile; with `single`, it takes one pixel at a time. */
#define MULTIPLIER(name, kind, single) \
    static __attribute__((noinline)) void name(const strip *s) \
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

static void multiply_strip(strip s, bool extended, int32_t *widened)
{
    const bool few = s.pixel_count <= FEW_PIXELS;
#if HAS_DOT_EXTENSION
    if (extended) {
        (few ? multiply_few_extended : multiply_many_extended)(&s);
        return;
    }
#endif
#if DOT_TERMS == 2
    if (!few) {
        for (dim c = 0; c < s.width; c += VEC_LANES) {
            const int32_t *from = s.weights + in_panels(c, s.panel);
            int32_t *to = widened + in_panels(c, 2 * s.panel);
            for (dim word = 0; word < s.panel; word += TIML_PANEL)
                UNROLL for (int pair = 0; pair < 2; pair++)
                    ivec_store(to + 2 * word + pair * TIML_PANEL, ivec_pair(ivec_load(from + word), pair));
        }
        s.weights = widened;
        s.panel *= 2;
        s.run_words *= 2;
    }
#endif
    (void)extended, (void)widened;
    (few ? multiply_few : multiply_many)(&s);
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
    for (dim i = 0; i < count * size; i++) to[i] = (char)(from[i] ^ BYTE_OFFSET);
}

static void stage_padding(int zero, char *to, dim count, dim size)
{
    if (size == 1) memset(to, zero ^ BYTE_OFFSET, (size_t)count);
    for (dim i = 0; size == 2 && i < count; i++) ((int16_t *)(void *)to)[i] = (int16_t)zero;
}

/* Copies some channels of the pixels in `under`, which may reach outside the map, side by side. */
static void stage_box(const map *in, const box *under, range channels, int zero, dim size, char *to)
{
    const dim width = length(channels), pixel_bytes = width * size, cols = length(under->cols);
    const dim before = min(max(-under->cols.begin, 0), cols);
    const dim inside = max(min(under->cols.end, in->cols) - max(under->cols.begin, 0), 0);
    for (dim sample = under->samples.begin; sample < under->samples.end; sample++)
        for (dim row = under->rows.begin; row < under->rows.end; row++, to += cols * pixel_bytes) {
            if (row < 0 || row >= in->rows || !inside) {
                stage_padding(zero, to, cols * width, size);
                continue;
            }
            const int8_t *from = bytes_at(in, sample, row, under->cols.begin + before) + channels.begin;
            if (in->col_stride == width)
                stage_terms(from, to + before * pixel_bytes, inside * width, size);
            else
                for (dim i = 0; i < inside; i++)
                    stage_terms(from + i * in->col_stride, to + (before + i) * pixel_bytes, width, size);
            if (inside == cols) continue;
            stage_padding(zero, to, before * width, size);
            stage_padding(zero, to + (before + inside) * pixel_bytes, (cols - before - inside) * width, size);
        }
}

KERNEL(integer_conv)
{
    const timl_blocking *most = &op->blocking;
    const map in = map_of(&op->input, frame), out = map_of(&op->output, frame);
    const sweep w = within_band(sweep_of(&op->window, &out, false, 0), frame);
    const bool extended = HAS_DOT_EXTENSION && timl_has_dot_extension();
    const dim term_size = extended ? 1 : WORD / DOT_TERMS;
    const dim inputs = in.channels / op->groups, outputs = out.channels / op->groups,
              strips = ceil_div(outputs, TILE_WIDTH);
    const dim most_pixels = most->samples * most->rows * most->cols;
    dim *windows = scratch(&op->tables, frame), *pixels = windows + most_pixels, *runs = pixels + most_pixels;
    char *staged = scratch(&op->staged, frame);
    strip s = {.staged = staged,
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
    const range units = shard_of(count_boxes(&w, most, frame->samples) * op->groups * strips, frame);
    for (dim unit = units.begin; unit < units.end;) {
        const dim group = unit / strips % op->groups;
        const box b = box_at(&w, most, frame->samples, unit / strips / op->groups), under = box_under(&w, &b);
        const dim pitch = inputs * term_size, line = length(under.cols) * pitch, sample = length(under.rows) * line;
        assert(length(under.samples) * sample + 2 * WORD <= op->staged.channels * (dim)sizeof(float));
        stage_box(&in, &under, (range){group * inputs, (group + 1) * inputs}, (int)op->input_zero, term_size, staged);
        list_windows(
            &b,
            &(patch){.sample_stride = sample, .row_stride = w.row.stride * line, .col_stride = w.col.stride * pitch},
            windows);
        list_outputs(&w, &b, &out, pixels);
        for (dim run = 0, tap = 0; run < s.run_count; run++, tap += op->run_taps)
            runs[run] = tap / w.col.taps * w.row.dilation * line + tap % w.col.taps * w.col.dilation * pitch;
        s.pixel_count = pixels_of(&b);
        for (dim column = unit % strips * TILE_WIDTH; column < outputs && unit < units.end;
             column += TILE_WIDTH, unit++) {
            s.weights = weights + (group * ceil_div(outputs, TIML_PANEL) + column / TIML_PANEL) * s.panel;
            s.channel = group * outputs + column;
            s.width = min(TILE_WIDTH, outputs - column);
            multiply_strip(s, extended, scratch(&op->packed, frame));
        }
    }
}
