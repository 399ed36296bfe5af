/* Dropout. The output may be the input. */
#include "random.h"

/* Backward is the same op on the gradient: the mask is drawn again. Each sample is one run of channels. */
KERNEL(dropout)
{
    const map in = map_of(&op->input, frame), out = map_of(&op->output, frame);
    assert(out.rows == 1 && out.cols == 1);
    const int32_t threshold = (int32_t)(op->probability * 0x1p24f);
    const float gain = op->probability < 1 ? (float)(1 / (1 - op->probability)) : 0;
    for (span s = first_span(&out, frame); s.left > 0; next_span(&s, &out)) {
        const uint64_t key = sample_key(frame, op->stream, s.sample);
        const values x = at(&in, &s), y = at(&out, &s);
        EACH_VECTOR(s.begin, s.end) store(y, c, load(x, c, n) * vec_where(random_bits(key, c) >= threshold, vec_splat(gain)), n);
    }
}
