/* Local response normalisation: y = x * base^-beta, where base = k + alpha * (sum of x^2 over the window).
 *
 * Across channels a pixel needs no other, so one pass does it all, and may work in place. */
#include "lrn.h"

KERNEL(lrn)
{
    const settings t = SETTINGS(op);
    const map in = map_of(&op->input, frame), out = map_of(&op->output, frame);
    float *squares = scratch(&op->lines, frame);
    memset(squares, 0, sizeof(float) * (size_t)line_length(&t, in.channels));
    for (span s = first_pixel(&in, frame); s.left > 0; next_span(&s, &in)) {
        const values x = at(&in, &s), y = at(&out, &s);
        if (!within_map(&t)) square_into(squares, &t, x, in.channels);
        EACH_VECTOR(0, in.channels) store(y, c, load(x, c, n) * inverse_power(base_at(&t, &in, &s, squares, c, n), t.beta), n);
    }
}
