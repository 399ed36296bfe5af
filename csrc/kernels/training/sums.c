/* Sums over pixels, for the gradients of whatever is one value a channel. Maps here are one row of pixels. */
#include "chunks.h"
#include "kernels/sums.h"
#include "slopes.h"

/* The gradient of a broadcast operand: for each sample, the sum of gradient (* other). */
KERNEL(pixel_sums)
{
    const map gradient = map_of(&op->gradient, frame), other = map_of(&op->other, frame), out = map_of(&op->output, frame);
    for (span s = first_span(&out, frame); s.left > 0; next_span(&s, &out))
        EACH_VECTOR(s.begin, s.end) {
            cascade sum = {0};
            for (dim col = 0; col < gradient.cols; col++) {
                const vec g = load(pixel(&gradient, s.sample, 0, col), c, n);
                add_to(&sum, other.values.data ? g * load(pixel(&other, s.sample, 0, col), c, n) : g);
            }
            store(at(&out, &s), c, total_of(&sum), n);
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
