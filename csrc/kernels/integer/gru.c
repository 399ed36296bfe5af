/* One step of an integer GRU, after its products. `input` and `recurrent` hold the int16 parts of the gates r, z and n,
 * with 10 fraction bits; the gates' values have 15. A slow unit would stick at 8 bits, so the output is kept in an
 * int16 `cell` too, which is updated in place:
 *
 *   n = tanh(x_n + r * h_n)    cell = n + z * (cell - n)    output = clamp(requantize(cell))
 *
 * Without `reset_after`, h_n is the product of r * cell, and is not scaled again. */
#include "sigmoid.h"

#include "bulk.h"

/* Of the sum of two parts. */
INLINE ivec gate_at(const int32_t *table, const int16_t *input, const int16_t *recurrent, dim at, dim n)
{
    return sigmoid_of(table, 12 * (ivec_load_int16(input + at, n) + ivec_load_int16(recurrent + at, n)));
}

INLINE ivec times_gate(ivec gate, ivec x) { return (gate * x + (1 << 14)) >> 15; }

/* If it `only_resets`, it leaves the cell, and its output is r * cell. */
KERNEL(integer_gru_cell)
{
    const map cells = map_of(&op->cell, frame), out = map_of(&op->output, frame);
    const map inputs = map_of(&op->input, frame), recurrents = map_of(&op->recurrent, frame);
    const int32_t *table = address(&op->table, frame);
    const fixed_point f = factor_at(scalers_of(&op->scalers, frame), 0);
    const bool int16 = is_int16(&op->output);
    const limits l = widest_limits(int16, op->output_zero);
    const dim units = cells.channels;
    const int shift = (int)op->cell_shift;
    for (span s = first_span(&cells, frame); s.left > 0; next_span(&s, &cells)) {
        const int16_t *x = integers_of(true, &inputs, &s), *h = integers_of(true, &recurrents, &s);
        int16_t *stored = integers_of(true, &cells, &s);
        const dim begin = s.begin ? s.begin : gru_in_bulk(op, frame, s.sample, s.end);
        EACH_VECTOR(begin, s.end)
        {
            ivec cell = ivec_load_int16(stored + c, n);
            if (op->only_resets) {
                cell = times_gate(gate_at(table, x, h, c, n), cell);
            } else {
                ivec late = ivec_load_int16(h + 2 * units + c, n);
                late = op->reset_after ? (gate_at(table, x, h, c, n) * late + (1 << 12)) >> 13 : 4 * late;
                const ivec fine = tanh_of(table, 3 * (4 * ivec_load_int16(x + 2 * units + c, n) + late));
                const ivec fresh = (fine + ivec_splat(1 << shift >> 1)) >> shift;
                cell = fresh + times_gate(gate_at(table, x, h, units + c, n), cell - fresh);
                ivec_store_int16(stored + c, cell, n);
            }
            store_integers(int16, integers_of(int16, &out, &s), c, clamp(requantize_saturating(cell, &f), &l), n);
        }
    }
}
