/* Clears a gradient. */
#include "kernels/training/clear.h"

KERNEL(fill)
{
    assert(op->value == 0 && op->bytes % sizeof(float) == 0);
    clear_floats(address(&op->output, frame), op->bytes / (dim)sizeof(float));
}
