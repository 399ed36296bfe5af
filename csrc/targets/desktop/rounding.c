/* Rounds floats as an integer network would, so that training can allow for that. Halves go away from zero. */
#include "kernels/kernel.h"

/* From 2^23 on, every float is whole. */
INLINE vec whole(vec x)
{
    const vec far = vec_splat(0x1p23f), near = vec_clamp(vec_where(x == x, x), -far, far);
    const vec nearly_half = vec_with_bits(bits_of(vec_splat(0.49999997f)) | (bits_of(near) & INT32_MIN));
    return vec_select(vec_abs(x) < far, vec_from(ivec_from(near + nearly_half)), x);
}

/* The output may be the input. */
KERNEL(round_map)
{
    const map in = map_of(&op->input, frame), out = map_of(&op->output, frame);
    const float scale = (float)op->scale;
    const vec low = vec_splat((float)op->low), high = vec_splat((float)op->high);
    for (span s = first_span(&out, frame); s.left > 0; next_span(&s, &out)) {
        const float *x = at(&in, &s).data;
        float *y = at(&out, &s).data;
        EACH_VECTOR(s.begin, s.end)
        vec_store_n(y + c, whole(vec_clamp(vec_load_n(x + c, n) / scale, low, high)) * scale, n);
    }
}

/* The steps themselves are kept within the limits: one that had drifted far beyond them would be slow to come back. */
KERNEL(round_weights)
{
    float *steps = address(&op->steps, frame), *output = address(&op->output, frame);
    const float *all_scales = address(&op->scales, frame);
    const dim cols = op->steps.cols, channels = op->steps.channels;
    const vec low = vec_splat((float)op->low), high = vec_splat((float)op->high);
    const range lines = shard_of(op->steps.rows * cols, frame);
    for (dim line = lines.begin; line < lines.end; line++) {
        const float *scales = all_scales + line / cols * channels;
        const dim first = line * channels;
        EACH_VECTOR(0, channels)
        {
            const vec kept = vec_clamp(vec_load_n(steps + first + c, n), low, high);
            vec_store_n(steps + first + c, kept, n);
            vec_store_n(output + first + c, whole(kept) * vec_load_n(scales + c, n), n);
        }
    }
}

/* Draws each weight toward its nearest step, so that it leaves that only for a gradient that lasts. */
KERNEL(dampen)
{
    float *steps = address(&op->steps, frame);
    const float share = fminf((float)(frame->run->lr * op->pull), 1);
    const range own = shard_of(op->steps.channels, frame);
    EACH_VECTOR(own.begin, own.end)
    {
        const vec x = vec_load_n(steps + c, n);
        vec_store_n(steps + c, x - share * (x - whole(x)), n);
    }
}
