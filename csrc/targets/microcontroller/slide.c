/* Moves bytes within one buffer: the rows that a band keeps, or a map that is about to be overwritten. */
#include "bytes.h"
#include "kernels/kernel.h"

KERNEL(slide)
{
    const int8_t *from = address(&op->input, frame);
    int8_t *to = address(&op->output, frame);
    /* Upward, it goes from the end in pieces that do not overlap. */
    const dim piece = to > from ? (dim)(to - from) : op->bytes;
    for (dim end = op->bytes; end > 0; end -= piece) {
        const dim start = max(end - piece, 0);
        move_bytes(to + start, from + start, end - start);
    }
}
