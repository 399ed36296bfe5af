/* The gradient of a map that is read with a pending BatchNorm or ReLU. */
#include "slopes.h"

/* Backward through a source: its clamp, then its scale. A training BatchNorm adds what flows through the
 * batch's mean and variance, as slope * (x - center) + offset. */
KERNEL(affine_backward)
{
    const source in = source_of(&op->input, frame);
    const map gradient = map_of(&op->gradient, frame), out = map_of(&op->output, frame);
    const float *slope = address(&op->slope, frame), *offset = address(&op->offset, frame);
    for (span s = first_span(&out, frame); s.left > 0; next_span(&s, &out)) {
        const float *dy = at(&gradient, &s).data, *saved = at_or_none(&in.map, &s).data;
        float *dx = at(&out, &s).data;
        EACH_VECTOR(s.begin, s.end) {
            const prologue p = prologue_at(&in, c, n);
            const vec x = load_or(saved, c, n, 0);
            vec g = through_source(&p, x, vec_load_n(dy + c, n));
            if (slope) g += through_statistics(&p, x, vec_load_n(slope + c, n), vec_load_n(offset + c, n));
            vec_store_n(dx + c, g, n);
        }
    }
}
