/* Clears gradients. In tests it also marks a buffer's birth, and fills its bytes with NaN when it dies. */
#include "kernels/kernel.h"
#include "runtime/sanitizer.h"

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
