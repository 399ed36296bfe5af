/* Softmax over each pixel's channels. The output may be an input. */
#include "softmax.h"
#include "transpose.h"

enum { FEW_CHANNELS = 64 };

/* With a few channels, sums across lanes would take most of the time, so here each lane is a pixel. The maps are dense floats. */
static void softmax_by_pixels(const float *x, float *y, range pixels, dim channels, bool log)
{
    assert(channels <= FEW_CHANNELS);
    vec planes[FEW_CHANNELS];
    EACH_VECTOR(pixels.begin, pixels.end) {
        vec largest = vec_splat(-INFINITY), sum = vec_zero();
        if (n < VEC_LANES) memset(planes, 0, sizeof(vec) * (size_t)channels);
        transpose(x + c * channels, channels, (float *)planes, VEC_LANES, min(n, VEC_LANES), channels);
        for (dim i = 0; i < channels; i++) largest = vec_max(largest, planes[i]);
        for (dim i = 0; i < channels; i++) {
            const vec lowered = planes[i] - largest, term = vec_exp(lowered);
            planes[i] = log ? lowered : term;
            sum += term;
        }
        const vec shared = log ? vec_log(sum) : 1.0f / sum;
        for (dim i = 0; i < channels; i++) planes[i] = log ? planes[i] - shared : planes[i] * shared;
        transpose((const float *)planes, VEC_LANES, y + c * channels, channels, channels, min(n, VEC_LANES));
    }
}

/* The output holds the exponentials meanwhile. The last of them stay in a register: a part of a vector is slow to load
 * just after it was stored. */
static void softmax_of_floats(const float *x, float *y, dim channels)
{
    const dim whole = (channels - 1) / VEC_LANES * VEC_LANES, rest = channels - whole;
    const vec last = vec_load_n(x + whole, rest);
    vec largest = vec_select(ivec_first_n(rest), last, vec_splat(-INFINITY));
    for (dim c = 0; c < whole; c += VEC_LANES) largest = vec_max(largest, vec_load(x + c));
    const float peak = vec_largest(largest, VEC_LANES);
    const vec last_terms = vec_where(ivec_first_n(rest), vec_exp(last - peak));
    vec sum = last_terms;
    for (dim c = 0; c < whole; c += VEC_LANES) {
        const vec terms = vec_exp(vec_load(x + c) - peak);
        vec_store(y + c, terms);
        sum += terms;
    }
    const float share = 1.0f / vec_sum(sum);
    for (dim c = 0; c < whole; c += VEC_LANES) vec_store(y + c, vec_load(y + c) * share);
    vec_store_n(y + whole, last_terms * share, rest);
}

KERNEL(softmax)
{
    const map in = map_of(&op->input, frame), out = map_of(&op->output, frame);
    /* Even for one pixel, so that a sample has the same bits in any batch. */
    if (VEC_LANES > 1 && in.channels <= FEW_CHANNELS && !in.values.half) {
        softmax_by_pixels(in.values.data, out.values.data, shard_of_rows(in.rows, in.cols, frame), in.channels, op->log);
        return;
    }
    for (span s = first_pixel(&in, frame); s.left > 0; next_span(&s, &in)) {
        const values x = at(&in, &s), y = at(&out, &s);
        if (VEC_LANES > 1 && !op->log && !y.half) {
            softmax_of_floats(x.data, y.data, in.channels);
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
