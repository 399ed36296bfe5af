/* The products of a strip whose terms are int8 values. */
#pragma once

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
    const bool nibbles = TIML_HAS_INT4 && rows == 1 && s->nibbles;
    const dim size = nibbles ? WORD / 2 : WORD;
    for (dim run = 0; run < s->run_count; run++) {
        dim at = kind == WIDENING ? s->runs[run] / 2 : s->runs[run];
        for (const dim end = at + s->run_words * WORD; at < end; at += WORD, next += TIML_PANEL * size) {
            ivec weights[TILE_VECTORS];
            UNROLL for (int v = 0; v < vectors; v++) {
                const char *p = next + in_panels(v * VEC_LANES, panel) * size;
                weights[v] = nibbles ? spread_nibbles(p) : ivec_load(p);
            }
            add_terms(rows, vectors, kind, sums, weights, terms, at);
        }
    }
}

/* Rescales sums[pixel][TILE_VECTORS], a vector of channels at a time so that its factors stay in registers. */
NOINLINE void requantize_pixels(const integer_strip *s, const ivec *sums, dim first, dim count)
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
NOINLINE bool has_small_factors(const integer_strip *s, requantizer *r)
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
INLINE void requantize_tile(int rows, int vectors, const integer_strip *s, dim first, ivec sums[][TILE_VECTORS],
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

INLINE void multiply_by(int rows, int vectors, dot_kind kind, const integer_strip *given)
{
    const integer_strip own = *given, *s = &own; /* no store can then change it */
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
    NOINLINE void name(const integer_strip *s) \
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
#if HAS_DOT_EXTENSION
    if (extended) {
        (few ? multiply_few_extended : multiply_many_extended)(s);
        return;
    }
#endif
    (few ? multiply_few : multiply_many)(s);
}
