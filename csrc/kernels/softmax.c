/* Softmax over each pixel's channels. The output may be an input. */
#include "softmax.h"

KERNEL(softmax)
{
    const map in = map_of(&op->input, frame), out = map_of(&op->output, frame);
    for (span s = first_pixel(&in, frame); s.left > 0; next_span(&s, &in)) {
        const values x = at(&in, &s), y = at(&out, &s);
        const normaliser z = normaliser_of(x, in.channels);
        EACH_VECTOR(0, in.channels) store(y, c, probability(z, load(x, c, n)), n);
    }
}

/* `input` is the softmax's own output. */
KERNEL(softmax_backward)
{
    const map in = map_of(&op->input, frame), gradient = map_of(&op->gradient, frame), out = map_of(&op->output, frame);
    for (span s = first_pixel(&in, frame); s.left > 0; next_span(&s, &in)) {
        const values y = at(&in, &s), dy = at(&gradient, &s), dx = at(&out, &s);
        vec products = vec_zero();
        EACH_VECTOR(0, in.channels) products += load(y, c, n) * load(dy, c, n);
        const float shared = vec_sum(products);
        EACH_VECTOR(0, in.channels) store(dx, c, load(y, c, n) * (load(dy, c, n) - shared), n);
    }
}
