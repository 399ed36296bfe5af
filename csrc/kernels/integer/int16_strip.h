/* The products of a strip whose terms are 16-bit values. Its tiles sum in 32 bits while that is safe. */
#pragma once

#include "long_sums.h"
#include "strip.h"

enum { INT16_ROWS = VEC_LANES < 16 ? 4 : 8, INT16_VECTORS = 2 };

INLINE ivec plus_four_halves(ivec sums, ivec weights, const char *terms)
{
#if DOT_TERMS == 2
    UNROLL for (int pair = 0; pair < 2; pair++)
        sums = ivec_dot(sums, ivec_pair(weights, pair), word_at(terms + pair * WORD));
#else
    int16_t halves[WORD];
    memcpy(halves, terms, sizeof halves);
    UNROLL for (int i = 0; i < WORD; i++) sums += ((ivec)((uvec)weights << (24 - 8 * i)) >> 24) * halves[i];
#endif
    return sums;
}

/* Adds some words of weights, times their terms, to the totals of the pixels from `first` on. */
INLINE void int16_tile(int rows, int vectors, const integer_strip *s, dim first, dim column, range words,
                       int64_t totals[][INT16_VECTORS][VEC_LANES])
{
    ivec sums[INT16_ROWS][INT16_VECTORS];
    const char *terms[INT16_ROWS];
    UNROLL for (int row = 0; row < rows; row++) {
        terms[row] = s->staged + s->windows[first + row];
        UNROLL for (int v = 0; v < vectors; v++) sums[row][v] = ivec_splat(0);
    }
    for (dim word = words.begin, run = word / s->run_words; word < words.end; run++) {
        dim at = s->runs[run] + (word - run * s->run_words) * 2 * WORD;
        for (const dim end = min(words.end, (run + 1) * s->run_words); word < end; word++, at += 2 * WORD)
            UNROLL for (int v = 0; v < vectors; v++) {
                const ivec weights = weights_at(s, word * TIML_PANEL + in_panels(column + v * VEC_LANES, s->panel));
                UNROLL for (int row = 0; row < rows; row++)
                    sums[row][v] = plus_four_halves(sums[row][v], weights, terms[row] + at);
            }
    }
    UNROLL for (int row = 0; row < rows; row++)
        UNROLL for (int v = 0; v < vectors; v++) add_to_totals(totals[row][v], sums[row][v]);
}

NOINLINE void multiply_int16_strip(const integer_strip *given)
{
    keep_this_call();
    const integer_strip own = *given, *s = &own; /* no store can then change it */
    const limits l = limits_of(0, s->op->low, s->op->high);
    const dim words = s->run_count * s->run_words, rows = s->pixel_count <= FEW_PIXELS ? 1 : INT16_ROWS;
    for (dim column = 0; column < s->width; column += INT16_VECTORS * VEC_LANES) {
        const dim vectors = min(ceil_div(s->width - column, VEC_LANES), INT16_VECTORS), channel = s->channel + column;
        for (dim first = 0; first < s->pixel_count; first += rows) {
            int64_t totals[INT16_ROWS][INT16_VECTORS][VEC_LANES];
            for (dim row = 0; row < rows; row++)
                for (dim v = 0; v < vectors; v++) start_totals(totals[row][v], s->scalers, channel + v * VEC_LANES);
            for (dim done = 0; done < words; done += SAFE_TERMS / WORD) {
                const range some = within(done, SAFE_TERMS / WORD, words);
                if (rows == 1 && vectors == 1)
                    int16_tile(1, 1, s, first, column, some, totals);
                else if (rows == 1)
                    int16_tile(1, INT16_VECTORS, s, first, column, some, totals);
                else if (vectors == 1)
                    int16_tile(INT16_ROWS, 1, s, first, column, some, totals);
                else
                    int16_tile(INT16_ROWS, INT16_VECTORS, s, first, column, some, totals);
            }
            for (dim row = 0; row < min(rows, s->pixel_count - first); row++)
                for (dim v = 0; v < vectors; v++) {
                    const dim c = channel + v * VEC_LANES;
                    const ivec y = clamp(requantize_totals(totals[row][v], s->scalers, c, s->op->long_sums), &l);
                    ivec_store_int16((int16_t *)s->output + s->pixels[first + row] + c, y, s->channel + s->width - c);
                }
        }
    }
}
