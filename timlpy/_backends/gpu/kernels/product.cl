/* A convolution as a matrix product with no im2col buffer: pixels x terms, times terms x output channels.
 * A term is one input channel at one tap. The weights keep the host's layout, [group][panel][term][16].
 * INPUT_IN_FOURS says that four terms at a time share a tap, and are aligned.
 * EAGER loads something even where nothing is needed: with no branches, all of a step's loads go out together. */

#define EAGER (WANTS_EAGER || ALWAYS_EAGER)

typedef struct {
    int inputs, outputs; /* channels in a group */
    int terms;
    divisor by_inputs, by_cols;
} product;

/* Where a pixel's window starts. */
typedef struct {
    int offset, row, col;
} corner;

/* A pixel past the end repeats the last, so that its loads need no test. */
INLINE corner corner_of(map input, extent out, window w, int pixel, int first_channel)
{
    const position p = position_of(out, min(pixel, out.pixels - 1), 0);
    const int row = p.row * w.row_stride - w.top, col = p.col * w.col_stride - w.left;
    const corner c = {offset_in(input, p.sample, row, col, first_channel), row, col};
    return c;
}

/* How far a term lies from the corner. One past the end lies outside every map. */
INLINE corner reach_of(map input, window w, product p, int term)
{
    const int tap = divide(term, p.by_inputs), tap_row = divide(tap, p.by_cols);
    const int row = tap_row * w.row_dilation, col = (tap - tap_row * w.cols) * w.col_dilation;
    const corner c = {offset_in(input, 0, row, col, term - tap * p.inputs), term < p.terms ? row : -(1 << 30), col};
    return c;
}

INLINE bool reaches(window w, corner c, corner reach) { return inside(w, c.row + reach.row, c.col + reach.col); }

INLINE float gather_one(map input, window w, corner c, corner reach)
{
    const bool real = reaches(w, c, reach);
    const float x = real || ALWAYS_EAGER ? load(input, real ? c.offset + reach.offset : 0) : 0.0f;
    return real ? x : 0.0f;
}

INLINE float4 gather_four(map input, window w, corner c, corner reach)
{
    const bool real = reaches(w, c, reach);
    const float4 x = real || EAGER ? load_aligned(input, real ? c.offset + reach.offset : 0) : (float4)(0.0f);
    return real ? x : (float4)(0.0f);
}

/* Terms [term, term + 4) of one pixel. */
INLINE float4 gather(map input, window w, product p, corner c, int term)
{
    const corner first = reach_of(input, w, p, term);
    return INPUT_IN_FOURS ? gather_four(input, w, c, first)
                          : (float4)(gather_one(input, w, c, first),
                                     gather_one(input, w, c, reach_of(input, w, p, term + 1)),
                                     gather_one(input, w, c, reach_of(input, w, p, term + 2)),
                                     gather_one(input, w, c, reach_of(input, w, p, term + 3)));
}

INLINE int panels_of(product p) { return (p.outputs + 15) / 16; }

/* Where four output channels' weights start. Channels past the end repeat the last panel. */
INLINE int column_of(product p, int group, int channel)
{
    return (group * panels_of(p) + min(channel / 16, panels_of(p) - 1)) * p.terms * 16 + channel % 16;
}

INLINE float4 weights_at(map weights, product p, int column, int term)
{
    const int kept = EAGER ? min(term, p.terms - 1) : term; /* past the end, the input is zero */
    return EAGER || term < p.terms ? load_aligned(weights, column + 16 * kept) : (float4)(0.0f);
}

INLINE position output_position(extent out, product p, int pixel, int group, int channel)
{
    position at = position_of(out, pixel, group * p.outputs + channel);
    at.left = pixel < out.pixels ? p.outputs - channel : 0;
    return at;
}
