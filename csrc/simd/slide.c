/* Moves bytes within one buffer: the rows that a band keeps, or a map that is about to be overwritten. */
#include "kernels/kernel.h"

KERNEL(slide)
{
    assert(frame->shards == 1 && frame->samples == 1);
    memmove(address(&op->output, frame), address(&op->input, frame), (size_t)op->bytes);
}
