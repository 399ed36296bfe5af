/* An activation that applies the BatchNorm or other scale before it as it reads, so that no map lies between them.
 * Maps here are dense floats, as one row of pixels. An output may be any map that its op reads. */
#include "kernels/training/chunks.h"
#include "kernels/training/slopes.h"
#include "kernels/training/special_slopes.h"
#include "totals.h"

/* The usual functions get loops of their own. */
#define FOR_FUNCTION(kernel, op, frame) \
    switch ((op)->function) { \
    case TIML_SILU: kernel(TIML_SILU, op, frame); break; \
    case TIML_HARD_SWISH: kernel(TIML_HARD_SWISH, op, frame); break; \
    case TIML_GELU: kernel(TIML_GELU, op, frame); break; \
    default: kernel((op)->function, op, frame); \
    }

INLINE vec any_function(dim function, vec x, float alpha)
{
    if (function == TIML_GELU) return x * normal_share(x);
    return function > TIML_GELU ? activate_special(function, x, alpha) : activate(function, x, vec_splat(alpha));
}

INLINE vec any_slope(dim function, vec x, float alpha)
{
    return function >= TIML_GELU ? special_slope_of(function, x, alpha) : slope_of(function, x, vec_splat(alpha));
}

INLINE void activate_source(dim function, const timl_scaled_activation_op *op, const timl_frame *frame)
{
    const source in = source_of(&op->input, frame);
    const float alpha = (float)op->alpha;
    const range pixels = shard_of(frame->samples * in.map.cols, frame);
    for (dim first = pixels.begin; first < pixels.end;) {
        const chunk x = chunk_at(&in.map, first, pixels.end);
        float *y = (float *)address(&op->output, frame) + first * x.step;
        EACH_VECTOR(0, in.map.channels)
        {
            const prologue p = prologue_at(&in, c, n);
            for (dim i = 0; i < x.count; i++) {
                fetch_ahead(y + i * x.step + c, x.step);
                vec_store_n(y + i * x.step + c, any_function(function, unclamped(&p, read_chunk(&x, i, c, n)), alpha),
                            n);
            }
        }
        first += x.count;
    }
}

KERNEL(scaled_activation){FOR_FUNCTION(activate_source, op, frame)}

INLINE void pass_through(dim function, const timl_scaled_activation_backward_op *op, const timl_frame *frame)
{
    const source in = source_of(&op->input, frame);
    const map gradient = map_of(&op->gradient, frame), out = map_of(&op->output, frame);
    const float alpha = (float)op->alpha, share = 1.0f / (float)in.map.cols;
    const range pixels = shard_of(frame->samples * in.map.cols, frame);
    for (dim first = pixels.begin; first < pixels.end;) {
        const chunk x = chunk_at(&in.map, first, pixels.end), dy = chunk_at(&gradient, first, pixels.end);
        const float *factors = copy_of(&op->factor, frame, first / in.map.cols);
        const float *means = copy_of(&op->mean, frame, first / in.map.cols);
        float *dx = (float *)out.values.data + first * x.step;
        EACH_VECTOR(0, in.map.channels)
        {
            const prologue p = prologue_at(&in, c, n);
            const vec factor = load_or(factors, c, n, 1), term = load_or(means, c, n, 0) * share;
            for (dim i = 0; i < x.count; i++) {
                const vec slope = any_slope(function, unclamped(&p, read_chunk(&x, i, c, n)), alpha);
                vec_store_n(dx + i * x.step + c, vec_fma(read_chunk(&dy, i, c, n), factor, term) * slope, n);
            }
        }
        const pixel_block written = {first * x.step, {1, 1, x.count}, {0, 0, x.step}};
        total_up(&op->totals, frame, &out, written, (range){0, out.channels});
        first += x.count;
    }
}

KERNEL(scaled_activation_backward) { FOR_FUNCTION(pass_through, op, frame) }
