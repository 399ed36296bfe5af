/* Sums over pixels, for the gradients of whatever is one value a channel. Maps here are one row of pixels. */
#include "chunks.h"
#include "kernels/sums.h"
#include "slopes.h"

/* The gradient of a broadcast operand: for each sample, the sum of gradient (* other). */
KERNEL(pixel_sums)
{
    const map gradient = map_of(&op->gradient, frame), other = map_of(&op->other, frame), out = map_of(&op->output, frame);
    enum { PER_PASS = VEC_LANES > 1 ? 16 : 1 }; /* vectors of channels, which share a pass over the pixels */
    for (span s = first_span(&out, frame); s.left > 0; next_span(&s, &out))
        for (dim begin = s.begin; begin < s.end; begin += PER_PASS * VEC_LANES) {
            const dim end = min(begin + PER_PASS * VEC_LANES, s.end), stop = (s.sample + 1) * gradient.cols;
            cascade sums[PER_PASS] = {0};
            for (dim first = s.sample * gradient.cols; first < stop; first += CHUNK_PIXELS) {
                const chunk dy = chunk_at(&gradient, first, stop);
                const chunk factors = other.values.data ? chunk_at(&other, first, stop) : (chunk){0};
                EACH_VECTOR(begin, end) {
                    vec sum = vec_zero();
                    for (dim i = 0; i < dy.count; i++)
                        sum += factors.data ? read_chunk(&dy, i, c, n) * read_chunk(&factors, i, c, n) : read_chunk(&dy, i, c, n);
                    add_to(&sums[(c - begin) / VEC_LANES], sum);
                }
            }
            EACH_VECTOR(begin, end) store(at(&out, &s), c, total_of(&sums[(c - begin) / VEC_LANES]), n);
        }
}

/* Adds the sum of g to `sums`, and that of g * x to `products`, where x is the source's value. When `gated`,
 * g is first passed back through the source's clamp, and x is the raw map less its center. */
KERNEL(channel_sums)
{
    const map gradient = map_of(&op->gradient, frame);
    const source in = source_of(&op->input, frame);
    const dim copy = frame->shard % op->copies;
    const range panels = part_of(ceil_div(gradient.channels, TIML_PANEL), frame->shard / op->copies, frame->shards / op->copies);
    const range pixels = part_of(frame->samples * gradient.cols, copy, op->copies);
    float *sums = copy_of(&op->sums, frame, copy), *products = copy_of(&op->products, frame, copy);
    const bool gated = op->gated;
    for (dim first = pixels.begin; first < pixels.end;) {
        const chunk dy = chunk_at(&gradient, first, pixels.end);
        const chunk saved = in.map.values.data ? chunk_at(&in.map, first, pixels.end) : (chunk){0};
        EACH_VECTOR(panels.begin * TIML_PANEL, min(panels.end * TIML_PANEL, gradient.channels)) {
            const prologue p = prologue_at(&in, c, n);
            vec sum = vec_zero(), moment = vec_zero();
            for (dim i = 0; i < dy.count; i++) {
                vec g = read_chunk(&dy, i, c, n);
                if (saved.data) {
                    const vec x = read_chunk(&saved, i, c, n);
                    if (gated) g = vec_where(passes(&p, x), g);
                    moment = vec_fma(g, gated ? x - p.center : apply(&p, x), moment);
                }
                sum += g;
            }
            if (sums) accumulate(sums + c, sum, n);
            if (products) accumulate(products + c, moment, n);
        }
        first += dy.count;
    }
}
