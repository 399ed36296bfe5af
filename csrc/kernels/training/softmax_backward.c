/* Backward through a softmax, or its logarithm. */
#include "functions.h"
#include "kernels/kernel.h"

/* `input` is the softmax's own output. */
KERNEL(softmax_backward)
{
    const map in = map_of(&op->input, frame), gradient = map_of(&op->gradient, frame), out = map_of(&op->output, frame);
    for (span s = first_pixel(&in, frame); s.left > 0; next_span(&s, &in)) {
        const values y = at(&in, &s), dy = at(&gradient, &s), dx = at(&out, &s);
        vec products = vec_zero();
        EACH_VECTOR(0, in.channels) products += op->log ? load(dy, c, n) : load(y, c, n) * load(dy, c, n);
        const float shared = vec_sum(products);
        if (op->log)
            EACH_VECTOR(0, in.channels) store(dx, c, load(dy, c, n) - vec_exp(load(y, c, n)) * shared, n);
        else
            EACH_VECTOR(0, in.channels) store(dx, c, load(y, c, n) * (load(dy, c, n) - shared), n);
    }
}
