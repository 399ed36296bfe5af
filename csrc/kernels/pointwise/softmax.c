/* Softmax over each pixel's channels. The output may be an input. */
#include "softmax.h"
#include "transpose.h"

enum { FEW_CHANNELS = TIML_SOFTMAX_PLANES };

/* In place, for a vector of pixels, whose channels are `step` apart. */
INLINE void softmax_of_planes(vec *planes, dim step, dim channels, bool log)
{
    vec largest = vec_splat(-INFINITY), sum = vec_zero();
    for (dim i = 0; i < channels; i++) largest = vec_max(largest, planes[i * step]);
    for (dim i = 0; i < channels; i++) {
        const vec lowered = planes[i * step] - largest, term = vec_exp(lowered);
        planes[i * step] = log ? lowered : term;
        sum += term;
    }
    const vec shared = log ? vec_log(sum) : 1.0f / sum;
    for (dim i = 0; i < channels; i++) planes[i * step] = log ? planes[i * step] - shared : planes[i * step] * shared;
}

static void copy_planes(const float *from, dim from_step, float *to, dim to_step, dim planes, dim count)
{
    for (; planes > 0; planes--, from += from_step, to += to_step)
        EACH_VECTOR(0, count) vec_store_n(to + c, vec_load_n(from + c, n), n);
}

/* With a few channels, sums across lanes would take most of the time, so here each lane is a pixel. The maps are dense
 * floats. The library's may lie in planes, of which it takes long runs: planes compete for the same sets of a cache. */
static void softmax_by_pixels(const timl_softmax_op *op, const float *x, float *y, range pixels)
{
    enum { ROOM = FEW_CHANNELS * (HAS_THREADS ? 8 : 1) };
    const dim channels = op->input.channels, size = op->input.rows * op->input.cols;
    const bool reads_planes = HAS_THREADS && op->input.channel_stride > 1, writes_planes = HAS_THREADS && op->output.channel_stride > 1;
    const dim vectors = (ROOM / channels - 1) | 1, /* odd, for the cache's sets */
              step = vectors * VEC_LANES;
    assert(channels <= FEW_CHANNELS);
    vec planes[ROOM];
    for (dim first = pixels.begin, count; first < pixels.end; first += count) {
        const dim place = first % size, in_planes = (first - place) * channels + place;
        count = min(min(pixels.end - first, step), reads_planes || writes_planes ? size - place : step);
        if (count % VEC_LANES)
            for (dim i = 0; i < channels; i++) planes[i * vectors + count / VEC_LANES] = vec_zero();
        if (reads_planes)
            copy_planes(x + in_planes, size, (float *)planes, step, channels, count);
        else
            transpose(x + first * channels, channels, (float *)planes, step, count, channels);
        for (dim v = 0; v * VEC_LANES < count; v++) softmax_of_planes(planes + v, vectors, channels, op->log);
        if (writes_planes)
            copy_planes((const float *)planes, step, y + in_planes, size, channels, count);
        else
            transpose((const float *)planes, step, y + first * channels, channels, channels, count);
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
        softmax_by_pixels(op, in.values.data, out.values.data, shard_of_rows(in.rows, in.cols, frame));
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
