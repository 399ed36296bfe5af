/* The start of an integer stream, as in kernels/recurrent/stream.c, but with an int32 clock, so with no float. */
#include "kernels/integer/integer.h"

/* The clock first gains `rows`, and stops at `until`. Row r of the output, at turn t of a time loop, is then replaced
 * while clock + t + r < until: by `value`, or with EDGE by the first row that is not, once the output has that. */
KERNEL(integer_warm_up)
{
    assert(frame->shards == 1 && frame->samples == 1);
    const map out = map_of(&op->output, frame);
    const bool int16 = op->output.element == TIML_INT16; /* as a cell is, even in an int8 network */
    int32_t *clock = address(&op->clock, frame);
    *clock = (int32_t)min(*clock + op->rows, op->until);
    const dim early = op->until - *clock - frame->time;
    const bool repeats = op->mode == TIML_EDGE && early < out.rows;
    for (dim row = 0; row < min(early, out.rows); row++)
        for (dim col = 0; col < out.cols; col++) {
            void *pixel = integers_at(int16, &out, 0, row, col);
            const void *model = integers_at(int16, &out, 0, repeats ? early : row, col);
            for (dim c = 0; c < out.channels; c++)
                set_integer(int16, pixel, c, repeats ? integer_at(int16, model, c) : (int32_t)op->value);
        }
}
