/* Clears a gradient. */

KERNEL(fill) { memset(address(&op->output, frame), (int)op->value, (size_t)op->bytes); }
