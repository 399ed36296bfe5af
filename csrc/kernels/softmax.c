/* Softmax over each pixel's channels. The output may be an input. */
#include "softmax.h"
#include "transpose.h"

enum { FEW_CHANNELS = 8 };

/* A few channels would leave most lanes idle, so here each lane is a pixel. The maps are dense floats. */
static void softmax_by_pixels(const float *x, float *y, range pixels, dim channels)
{
    EACH_VECTOR(pixels.begin, pixels.end) {
        const dim count = min(n, VEC_LANES);
        float lanes[FEW_CHANNELS][VEC_LANES] = {{0}};
        vec terms[FEW_CHANNELS], largest = vec_splat(-INFINITY), sum = vec_zero();
        transpose(x + c * channels, channels, (float *)lanes, VEC_LANES, count, channels);
        for (dim channel = 0; channel < channels; channel++) largest = vec_max(largest, vec_load(lanes[channel]));
        for (dim channel = 0; channel < channels; channel++) sum += terms[channel] = vec_exp(vec_load(lanes[channel]) - largest);
        for (dim channel = 0; channel < channels; channel++) vec_store(lanes[channel], terms[channel] / sum);
        transpose((const float *)lanes, VEC_LANES, y + c * channels, channels, channels, count);
    }
}

KERNEL(softmax)
{
    const map in = map_of(&op->input, frame), out = map_of(&op->output, frame);
    if (in.channels <= FEW_CHANNELS && !op->log && !in.values.half && in.rows * in.cols > 1) {
        softmax_by_pixels(in.values.data, out.values.data, shard_of_rows(in.rows, in.cols, frame), in.channels);
        return;
    }
    for (span s = first_pixel(&in, frame); s.left > 0; next_span(&s, &in)) {
        const values x = at(&in, &s), y = at(&out, &s);
        if (!op->log && !y.half) { /* the output can hold the exponentials meanwhile */
            const float peak = largest_of(x, in.channels);
            vec sum = vec_zero();
            EACH_VECTOR(0, in.channels) {
                const vec term = vec_where(ivec_first_n(n), vec_exp(load(x, c, n) - peak));
                vec_store_n((float *)y.data + c, term, n);
                sum += term;
            }
            const float total = vec_sum(sum);
            EACH_VECTOR(0, in.channels) vec_store_n((float *)y.data + c, vec_load_n((float *)y.data + c, n) / total, n);
            continue;
        }
        const normaliser z = normaliser_of(x, in.channels);
        if (op->log) {
            const float log_sum = logf(z.sum);
            EACH_VECTOR(0, in.channels) store(y, c, load(x, c, n) - z.largest - log_sum, n);
        } else {
            EACH_VECTOR(0, in.channels) store(y, c, probability(z, load(x, c, n)), n);
        }
    }
}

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
