/* The products of a strip whose terms are int8 values. */
#pragma once

#include "requantizer.h"
#include "strip.h"

/* How the terms meet the weights. */
typedef enum { PLAIN, EXTENDED, WIDENING } dot_kind;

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
INLINE void tile(int rows, int vectors, dot_kind kind, const integer_strip *s, dim first, const ivec *bias,
                 ivec sums[][TILE_VECTORS])
{
    const char *terms[TIML_MOST_TILE_ROWS];
    UNROLL for (int row = 0; row < rows; row++) {
        terms[row] = s->staged + s->windows[first + row];
        UNROLL for (int v = 0; v < vectors; v++) sums[row][v] = bias[v];
    }
    const dim panel = s->panel;
    const char *next = s->weights;
    for (dim run = 0; run < s->run_count; run++) {
        dim at = s->runs[run];
        for (const dim end = at + s->run_words * WORD; at < end; at += WORD, next += TIML_PANEL * WORD) {
            ivec weights[TILE_VECTORS];
            UNROLL for (int v = 0; v < vectors; v++)
                weights[v] = ivec_load(next + in_panels(v * VEC_LANES, panel) * WORD);
            add_terms(rows, vectors, kind, sums, weights, terms, at);
        }
    }
}

enum { PANEL_VECTORS = TIML_PANEL / VEC_LANES, WORDS_AT_ONCE = PANEL_VECTORS < 4 ? 4 : 2 };
enum { SAFE_BYTE_TERMS = 1 << 16 }; /* whose products fit 32 bits, whatever they are */

INLINE void add_panel_word(dot_kind kind, bool nibbles, ivec sums[][TILE_VECTORS], const char *word, const char *terms,
                           dim at)
{
    ivec weights[TILE_VECTORS];
    UNROLL for (int v = 0; v < PANEL_VECTORS; v++)
        weights[v] = nibbles ? raised_nibbles(word + v * VEC_LANES * WORD / 2) : ivec_load(word + v * VEC_LANES * WORD);
    add_terms(1, PANEL_VECTORS, kind, sums, weights, &terms, at);
}

/* Adds the products of some terms of one pixel with a panel. Weights that are read in one stream come from the second
 * cache half as fast again as those of four panels side by side. So it is the words that are summed side by side. */
INLINE void add_panel_terms(dot_kind kind, bool nibbles, const char *next, const char *terms, dim count, ivec *totals)
{
    const dim step = TIML_PANEL * (nibbles ? WORD / 2 : WORD);
    ivec sums[WORDS_AT_ONCE][TILE_VECTORS] = {{{0}}};
    dim at = 0;
    for (; at + WORDS_AT_ONCE * WORD <= count; at += WORDS_AT_ONCE * WORD, next += WORDS_AT_ONCE * step)
        UNROLL for (int i = 0; i < WORDS_AT_ONCE; i++)
            add_panel_word(kind, nibbles, sums + i, next + i * step, terms, at + i * WORD);
    ROLLED for (; at < count; at += WORD, next += step) add_panel_word(kind, nibbles, sums, next, terms, at);
    UNROLL for (int v = 0; v < PANEL_VECTORS; v++) {
        UNROLL for (int i = 1; i < WORDS_AT_ONCE; i++) sums[0][v] = ivec_add(sums[0][v], sums[i][v]);
        totals[v] = ivec_add(totals[v], nibbles ? sums[0][v] >> 4 : sums[0][v]);
    }
}

INLINE void add_panel(dot_kind kind, bool nibbles, const integer_strip *s, const char *weights, const char *terms,
                      ivec *totals)
{
    const dim count = s->run_words * WORD, term_size = kind == WIDENING ? 2 : 1,
              step = nibbles ? TIML_PANEL / 2 : TIML_PANEL;
    for (dim run = 0; run < s->run_count; run++, weights += count * step) {
        if (!nibbles) add_panel_terms(kind, false, weights, terms + s->runs[run], count, totals);
        for (dim done = 0; nibbles && done < count; done += SAFE_BYTE_TERMS)
            add_panel_terms(kind, true, weights + done * step, terms + s->runs[run] + done * term_size,
                            min(count - done, SAFE_BYTE_TERMS), totals);
    }
}

/* A channel's sum starts as its bias, less what the terms' offset will add. */
INLINE ivec first_sums(const integer_strip *s, dim column)
{
    const dim channel = s->channel + column;
    const ivec bias = ivec_load(scaler_row(s->scalers, BIAS_ROW, channel));
    if (!s->byte_offset) return bias;
    return (ivec)((uvec)bias - (uvec)ivec_load(scaler_row(s->scalers, WEIGHT_ROW, channel)) * BYTE_OFFSET);
}

/* Rescales sums[pixel][TILE_VECTORS], a vector of channels at a time so that its factors stay in registers. */
NOINLINE void requantize_pixels(const integer_strip *s, const ivec *sums, dim first, dim count)
{
    const limits l = limits_of(s->op->output_zero, s->op->low, s->op->high);
    const bool int16 = s->op->output.element == TIML_INT16;
    const dim *pixels = s->pixels + first;
    for (dim c = 0; c < s->width; c += VEC_LANES, sums++) {
        const fixed_point f = factors_at(s->scalers, s->channel + c);
        for (dim i = 0; i < count; i++)
            store_integers(int16, s->output, pixels[i] + s->channel + c,
                           clamp(requantize(sums[i * TILE_VECTORS], &f), &l), s->width - c);
    }
}

NOINLINE void keep_partial_sums(const integer_strip *s, const ivec *sums, dim first, dim rows)
{
    keep_this_call();
    ivec *kept = s->partial + first * TILE_VECTORS;
    for (dim v = 0; v * VEC_LANES < s->width; v++) {
        const uvec bias = (uvec)first_sums(s, v * VEC_LANES);
        for (dim i = v; i < rows * TILE_VECTORS; i += TILE_VECTORS)
            kept[i] = s->resumes ? (ivec)((uvec)kept[i] + (uvec)sums[i] - bias) : sums[i];
    }
}

INLINE void scale_tile(factor_way way, int rows, int vectors, const requantizer *r, ivec sums[][TILE_VECTORS])
{
    UNROLL for (int v = 0; v < vectors; v++)
        UNROLL for (int row = 0; row < rows; row++) sums[row][v] = scaled_by(way, r, v, sums[row][v]);
}

/* The bytes of one, two or four pixels make a vector. Each has a piece of it, and stores the first `n` of that. */
INLINE void store_tile(int rows, int vectors, int8_t *output, const dim *pixels, ivec results[][TILE_VECTORS],
                       byte_limits l, dim n, bool adjoin)
{
    const int each = vectors == 3 ? 4 : vectors, together = 4 / each;
    UNROLL for (int row = 0; row < rows; row += together) {
        ivec four[4];
        UNROLL for (int i = 0; i < 4; i++) four[i] = results[min(row + i / each, rows - 1)][min(i % each, vectors - 1)];
        const ivec bytes = ivec_in_order(ivec_packed(four, l));
        if (adjoin)
            ivec_store(output + pixels[row], bytes);
        else
            UNROLL for (int i = 0; i < together; i++)
                if (row + i < rows) ivec_store_piece(output + pixels[row + i], bytes, each * VEC_LANES, i, n);
    }
}

/* With few terms, requantization is most of the work, so here the sums never leave their registers. */
INLINE void requantize_tile(int rows, int vectors, const integer_strip *s, dim first, ivec sums[][TILE_VECTORS],
                            const requantizer *r, byte_limits l)
{
    IN_ITS_WAY(r->way, scale_tile, rows, vectors, r, sums);
    int8_t *output = (int8_t *)s->output + s->channel;
    const dim *pixels = s->pixels + first;
    if (vectors == 3 || s->width < vectors * VEC_LANES)
        store_tile(rows, vectors, output, pixels, sums, l, min(s->width, (vectors == 3 ? 4 : vectors) * VEC_LANES - 1),
                   false);
    else if (vectors == 4 || (rows * vectors % 4 == 0 && s->is_dense && first + rows <= s->pixel_count))
        store_tile(rows, vectors, output, pixels, sums, l, 0, true);
    else
        store_tile(rows, vectors, output, pixels, sums, l, vectors * VEC_LANES, false);
}

/* For sums that do not go straight to int8 outputs. */
INLINE void hand_on_tile(int rows, int vectors, const integer_strip *s, dim first, ivec sums[][TILE_VECTORS])
{
    ivec held[TIML_MOST_TILE_ROWS * TILE_VECTORS];
    UNROLL for (int row = 0; row < rows; row++)
        UNROLL for (int v = 0; v < vectors; v++) held[row * TILE_VECTORS + v] = sums[row][v];
    if (s->partial)
        keep_partial_sums(s, held, first, rows);
    else
        requantize_pixels(s, held, first, min(rows, s->pixel_count - first));
}

/* One pixel, a panel at a time. No factor is prepared, as each serves so few sums. */
INLINE void multiply_pixel(dot_kind kind, bool nibbles, const integer_strip *s, dim pixel)
{
    ivec sums[1][TILE_VECTORS] = {{{0}}};
    const char *terms = s->staged + s->windows[pixel];
    UNROLL for (int v = 0; v < TILE_VECTORS; v += PANEL_VECTORS) {
        if (v * VEC_LANES >= s->width) break;
        UNROLL for (int i = v; i < v + PANEL_VECTORS; i++) sums[0][i] = first_sums(s, i * VEC_LANES);
        add_panel(kind, nibbles, s, s->weights + v / PANEL_VECTORS * s->panel * (nibbles ? WORD / 2 : WORD), terms,
                  sums[0] + v);
    }
    if (__builtin_expect(s->partial || s->op->output.element != TIML_INT8, 0)) {
        hand_on_tile(1, TILE_VECTORS, s, pixel, sums);
        return;
    }
    UNROLL for (int v = 0; v < TILE_VECTORS; v++) {
        if (v * VEC_LANES >= s->width) break;
        const fixed_point f = factors_at(s->scalers, s->channel + v * VEC_LANES);
        sums[0][v] = requantize(sums[0][v], &f);
    }
    const byte_limits l = byte_limits_of(s->op->output_zero, s->op->low, s->op->high);
    store_tile(1, TILE_VECTORS, (int8_t *)s->output + s->channel, s->pixels + pixel, sums, l, s->width, false);
}

INLINE void multiply_by(int rows, int vectors, dot_kind kind, const integer_strip *given)
{
    const integer_strip own = *given, *s = &own; /* no store can then change it */
    ivec bias[TILE_VECTORS], multipliers[TILE_VECTORS], shifts[TILE_VECTORS], sums[TIML_MOST_TILE_ROWS][TILE_VECTORS];
    UNROLL for (int v = 0; v < vectors; v++) {
        const dim channel = s->channel + v * VEC_LANES;
        bias[v] = first_sums(s, v * VEC_LANES);
        multipliers[v] = ivec_load(scaler_row(s->scalers, MULTIPLIER_ROW, channel));
        shifts[v] = ivec_load(scaler_row(s->scalers, SHIFT_ROW, channel));
    }
    const byte_limits l = byte_limits_of(s->op->output_zero, s->op->low, s->op->high);
    const bool at_once = !s->partial && s->op->output.element == TIML_INT8;
    /* The widest tile has one of half its height, for the last few pixels. */
    const dim end = s->pixel_count - (vectors == TILE_VECTORS && at_once ? rows / 2 : 0);
    requantizer r;
    prepare_requantizer(&r, vectors, multipliers, shifts, l);
    dim first = 0;
    for (; first < end; first += rows) {
        tile(rows, vectors, kind, s, first, bias, sums);
        if (__builtin_expect(at_once, 1))
            requantize_tile(rows, vectors, s, first, sums, &r, l);
        else
            hand_on_tile(rows, vectors, given, first, sums);
    }
    if (vectors < TILE_VECTORS || first >= s->pixel_count) return;
    tile(rows / 2, vectors, kind, s, first, bias, sums);
    requantize_tile(rows / 2, vectors, s, first, sums, &r, l);
}

INLINE void multiply_tiles(dot_kind kind, const integer_strip *s)
{
    const dim vectors = ceil_div(s->width, VEC_LANES);
    if (vectors == 1)
        multiply_by(TILE_ROWS(1), 1, kind, s);
    else if (vectors == 2)
        multiply_by(TILE_ROWS(2), 2, kind, s);
    else if (TILE_VECTORS > 2 && vectors == 3)
        multiply_by(TILE_ROWS(TILE_VECTORS), TILE_VECTORS - 1, kind, s);
    else if (TILE_VECTORS > 2)
        multiply_by(TILE_ROWS(TILE_VECTORS), TILE_VECTORS, kind, s);
}

NOINLINE void multiply_many(const integer_strip *s, bool extended)
{
    keep_this_call();
    if (HAS_DOT_EXTENSION && extended)
        multiply_tiles(EXTENDED, s);
    else
        multiply_tiles(PLAIN, s);
}

/* It takes the weights as they are stored. */
NOINLINE void multiply_few(const integer_strip *s, bool extended)
{
    keep_this_call();
    const dot_kind plain = DOT_TERMS == 2 ? WIDENING : PLAIN;
    const bool nibbles = TIML_HAS_INT4 && s->nibbles;
    for (dim pixel = 0; pixel < s->pixel_count; pixel++)
        if (HAS_DOT_EXTENSION && extended && nibbles)
            multiply_pixel(EXTENDED, true, s, pixel);
        else if (HAS_DOT_EXTENSION && extended)
            multiply_pixel(EXTENDED, false, s, pixel);
        else if (nibbles)
            multiply_pixel(plain, true, s, pixel);
        else
            multiply_pixel(plain, false, s, pixel);
}

/* For many pixels, it pays to write the weights to `room` first, as the dot product takes them. */
static void multiply_int8_strip(const integer_strip *given, bool extended, int32_t *room)
{
    const bool few = given->pixel_count <= FEW_PIXELS, widens = DOT_TERMS == 2 && !extended;
    const integer_strip *s = given;
    integer_strip ready;
    if (!few && (widens || (TIML_HAS_INT4 && s->nibbles))) {
        const dim end = s->run_count * s->run_words * TIML_PANEL, growth = widens ? 2 : 1;
        ready = *s;
        for (dim c = 0; c < ready.width; c += VEC_LANES) {
            int32_t *to = room + in_panels(c, growth * end);
            for (dim word = 0; word < end; word += TIML_PANEL) {
                const ivec weights = weights_at(&ready, in_panels(c, ready.panel) + word);
                if (!widens) ivec_store(to + word, weights);
#if DOT_TERMS == 2
                UNROLL for (int pair = 0; pair < 2; pair++)
                    if (widens) ivec_store(to + 2 * word + pair * TIML_PANEL, ivec_pair(weights, pair));
#endif
            }
        }
        ready.weights = (const char *)room;
        ready.nibbles = false;
        ready.panel = growth * end;
        ready.run_words *= growth;
        s = &ready;
    }
    (few ? multiply_few : multiply_many)(s, extended);
}
