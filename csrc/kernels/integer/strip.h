/* What the library's integer convolution hands to its tiles. */
#pragma once

#include "nibbles.h"

#include "kernels/conv/tile.h"

enum { WORD = 4, FEW_PIXELS = TIML_FEW_PIXELS };

/* One strip of outputs, for the pixels of one box. */
typedef struct {
    const char *staged;
    const dim *windows, *runs; /* offsets in `staged`, in bytes */
    const dim *pixels;         /* offsets in the output */
    dim pixel_count, run_count, run_words;
    const char *weights;
    bool nibbles; /* a word of four weights then takes two bytes */
    dim panel;    /* words */
    scalers scalers;
    dim channel, width;
    int32_t byte_offset;
    void *output;
    const timl_integer_conv_op *op;
    bool is_dense; /* its outputs lie side by side, from pixel to pixel */
    ivec *partial; /* unless NULL, it takes the sums in place of the output, as [pixel][TILE_VECTORS] */
    bool resumes;  /* they then add to what it holds, which has the bias already */
} integer_strip;

INLINE ivec word_at(const char *p)
{
    int32_t word;
    memcpy(&word, p, sizeof word);
    return ivec_splat(word);
}

INLINE const char *word_of_weights(const integer_strip *s, const char *start, dim word)
{
    return start + word * (TIML_HAS_INT4 && s->nibbles ? WORD / 2 : WORD);
}

/* A vector of words of four bytes, from this word on. */
INLINE ivec weights_at(const integer_strip *s, dim word)
{
    const char *p = word_of_weights(s, s->weights, word);
    return TIML_HAS_INT4 && s->nibbles ? spread_nibbles(p) : ivec_load(p);
}
