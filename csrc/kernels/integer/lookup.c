/* Any function of one int8 value. An int8 output may be the input. */
#include "integer.h"

#include "bulk.h"

/* y = table[x + 128]; `by_channel`, each channel has its own 256. */
INLINE void look_up(bool int16, const timl_lookup_op *op, const timl_frame *frame)
{
    const map in = map_of(&op->input, frame), out = map_of(&op->output, frame);
    const void *table = address(&op->table, frame);
    const dim step = op->by_channel ? 256 : 0;
    const bool pixels_adjoin = !step && in.col_stride == out.channels && out.col_stride == out.channels;
    for (span s = first_span(&out, frame); s.left > 0; next_span(&s, &out)) {
        const int8_t *x = bytes_of(&in, &s);
        void *y = integers_of(int16, &out, &s);
        const dim pixels = pixels_adjoin ? pixels_ahead(&s, &out) : 1, end = s.end + (pixels - 1) * out.channels;
        pass_over(&s, &out, pixels);
        dim c = s.begin;
        if (!int16 && !step) c += look_up_in_bulk(table, x + c, (int8_t *)y + c, end - c);
        for (; c < end; c++) set_integer(int16, y, c, integer_at(int16, table, 128 + c * step + x[c]));
    }
}

KERNEL(lookup) { IN_ITS_WIDTH(&op->output, look_up, op, frame); }
