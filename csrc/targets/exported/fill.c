/* Clears a gradient. */
#include "kernels/kernel.h"

KERNEL(fill) { memset(address(&op->output, frame), (int)op->value, (size_t)op->bytes); }
