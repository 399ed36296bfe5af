/* Any function of one int8 value. The output may be the input. */
#include "integer.h"

/* y = table[x + 128]; `by_channel`, each channel has its own 256. */
KERNEL(lookup)
{
    const map in = map_of(&op->input, frame), out = map_of(&op->output, frame);
    const int8_t *table = (const int8_t *)address(&op->table, frame) + 128;
    const dim step = op->by_channel ? 256 : 0;
    for (span s = first_span(&out, frame); s.left > 0; next_span(&s, &out)) {
        const int8_t *x = bytes_of(&in, &s);
        int8_t *y = bytes_of(&out, &s);
        for (dim c = s.begin; c < s.end; c++) y[c] = table[c * step + x[c]];
    }
}
