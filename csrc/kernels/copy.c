/* Moving and clearing bytes: Concat, Reshape, Transpose, outputs and a stateful LSTM's state. */
#include "kernel.h"
#include "runtime/sanitizer.h"

static void copy_strided(values from, dim from_step, values to, dim to_step, range channels)
{
    if (!from.half && !to.half)
        for (dim c = channels.begin; c < channels.end; c++) ((float *)to.data)[c * to_step] = ((const float *)from.data)[c * from_step];
    else if (from.half && to.half)
        for (dim c = channels.begin; c < channels.end; c++) ((half *)to.data)[c * to_step] = ((const half *)from.data)[c * from_step];
    else
        for (dim c = channels.begin; c < channels.end; c++) store(to, c * to_step, load(from, c * from_step, 1), 1);
}

KERNEL(copy)
{
    const map in = map_of(&op->input, frame), out = map_of(&op->output, frame);
    if (!out.values.data) return;
    const dim from_step = op->input.channel_stride, to_step = op->output.channel_stride;
    for (span s = first_span(&out, frame); s.left > 0; next_span(&s, &out)) {
        const values from = at_or_none(&in, &s), to = at(&out, &s);
        if (!from.data)
            EACH_VECTOR(s.begin, s.end) store(to, c, vec_splat((float)op->value), n);
        else if (from_step == 1 && to_step == 1)
            EACH_VECTOR(s.begin, s.end) store(to, c, load(from, c, n), n);
        else
            copy_strided(from, from_step, to, to_step, (range){s.begin, s.end});
    }
}

/* Moves bytes within one buffer: the rows that a band keeps, or a map that is about to be overwritten. */
KERNEL(slide)
{
    assert(frame->shards == 1 && frame->samples == 1);
    memmove(address(&op->output, frame), address(&op->input, frame), (size_t)op->bytes);
}

/* Clears gradients. In tests it also marks a buffer's birth, and fills its bytes with NaN when it dies. */
KERNEL(fill)
{
    enum { LINE = 64 };
    const range lines = shard_of(ceil_div(op->bytes, LINE), frame);
    if (!length(lines)) return;
    char *start = (char *)address(&op->output, frame) + lines.begin * LINE;
    const size_t bytes = (size_t)(min(lines.end * LINE, op->bytes) - lines.begin * LINE);
    if (op->guard != TIML_NO_GUARD) ASAN_UNPOISON_MEMORY_REGION(start, bytes);
    if (op->guard != TIML_ALLOW) memset(start, (int)op->value, bytes);
    if (op->guard == TIML_FORBID) ASAN_POISON_MEMORY_REGION(start, bytes);
}
