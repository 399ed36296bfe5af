/* BatchNorm as a center, a scale and a shift, which the layer before applies in its epilogue, or the layer after as it reads. */
#include "kernels/kernel.h"

/* Folds (x - mean) / sqrt(variance + eps) * weight + bias into an earlier x * scale + shift.
 * Where a center is wanted, the mean stays apart, so that a large one costs no precision. */
KERNEL(fold)
{
    const float *earlier_scale = address(&op->earlier_scale, frame), *earlier_shift = address(&op->earlier_shift, frame);
    const float *weight = address(&op->weight, frame), *bias = address(&op->bias, frame);
    const float *means = address(&op->mean, frame), *variance = address(&op->variance, frame);
    float *center = address(&op->center, frame), *scale = address(&op->scale, frame), *shift = address(&op->shift, frame);
    assert(frame->shards == 1 && !(center && (earlier_scale || earlier_shift)));
    EACH_VECTOR(0, op->scale.channels) {
        vec gain = vec_load_n(weight + c, n), offset = load_or(bias, c, n, 0);
        const vec mean = load_or(means, c, n, 0);
        if (variance) gain /= vec_sqrt(vec_load_n(variance + c, n) + (float)op->eps);
        if (center)
            vec_store_n(center + c, mean, n);
        else
            offset += (load_or(earlier_shift, c, n, 0) - mean) * gain;
        vec_store_n(scale + c, gain * load_or(earlier_scale, c, n, 1), n);
        vec_store_n(shift + c, offset, n);
    }
}
