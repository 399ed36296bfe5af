#include "totals.h"

#include "kernels/training/moments.h"
#include "kernels/training/slopes.h"

enum { CACHED_PIXELS = 2 * CHUNK_PIXELS };

void begin_totals(const timl_totals *totals, const timl_frame *frame)
{
    if (totals->counts.base < 0) return;
    const size_t bytes = sizeof(float) * (size_t)totals->counts.channels;
    memset(scratch(&totals->counts, frame), 0, bytes);
    memset(scratch(&totals->means, frame), 0, bytes);
    memset(scratch(&totals->squares, frame), 0, bytes);
}

/* Counts are integers, as a float stops counting at 2^24. */
static void add_moments(const timl_totals *totals, const timl_frame *frame, chunk run, range channels)
{
    float *counts = scratch(&totals->counts, frame);
    float *means = scratch(&totals->means, frame), *squares = scratch(&totals->squares, frame);
    for (dim done = 0; done < run.count; done += CACHED_PIXELS) {
        const chunk x = {run.data + done * run.step, min(CACHED_PIXELS, run.count - done), run.step};
        EACH_VECTOR(channels.begin, channels.end)
        {
            const ivec before = bits_of(vec_load_n(counts + c, n));
            const moments earlier = {vec_load_n(means + c, n), vec_load_n(squares + c, n)};
            const moments m = merged(earlier, vec_from(before), moments_of(&x, c, n), vec_splat((float)x.count));
            vec_store_n(counts + c, vec_with_bits(before + (int32_t)x.count), n);
            vec_store_n(means + c, m.mean, n);
            vec_store_n(squares + c, m.squares, n);
        }
    }
}

static void add_sums(const timl_totals *totals, const timl_frame *frame, chunk run, dim offset, range channels)
{
    const source in = source_of(&totals->saved, frame);
    float *sums = scratch(&totals->sums, frame), *products = scratch(&totals->products, frame);
    for (dim done = 0; done < run.count; done += CHUNK_PIXELS) {
        const float *gradient = run.data + done * run.step;
        const chunk saved = {(const float *)in.map.values.data + offset + done * run.step,
                             min(CHUNK_PIXELS, run.count - done), run.step};
        EACH_VECTOR(channels.begin, channels.end)
        {
            const prologue p = prologue_at(&in, c, n);
            vec sum = vec_zero(), moment = vec_zero();
            for (dim i = 0; i < saved.count; i++) {
                const vec x = read_chunk(&saved, i, c, n);
                const vec g = vec_where(passes(&p, x), vec_load_n(gradient + i * run.step + c, n));
                moment = vec_fma(g, x - p.center, moment);
                sum += g;
            }
            if (sums) accumulate(sums + c, sum, n);
            accumulate(products + c, moment, n);
        }
    }
}

/* Makes the last axis as long as it can be. */
static pixel_block in_long_runs(pixel_block b)
{
    for (int axis = 1; axis >= 0; axis--) {
        if (b.counts[2] == 1)
            b.steps[2] = b.steps[axis];
        else if (b.counts[axis] > 1 && b.steps[axis] != b.counts[2] * b.steps[2])
            break;
        b.counts[2] *= b.counts[axis];
        b.counts[axis] = 1;
    }
    return b;
}

void add_up(const timl_totals *totals, const timl_frame *frame, const float *output, pixel_block pixels, range channels)
{
    const pixel_block b = in_long_runs(pixels);
    for (dim sample = 0; sample < b.counts[0]; sample++)
        for (dim row = 0; row < b.counts[1]; row++) {
            const dim offset = b.first + sample * b.steps[0] + row * b.steps[1];
            const chunk run = {output + offset, b.counts[2], b.steps[2]};
            if (totals->counts.base >= 0)
                add_moments(totals, frame, run, channels);
            else
                add_sums(totals, frame, run, offset, channels);
        }
}
