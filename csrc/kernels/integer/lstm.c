/* One step of an integer LSTM, after its products. `input` and `recurrent` hold the int16 parts of the gates i, f, g, o
 * (no i with CIFG), with 12 fraction bits; the gates' values have 15. The int16 `cell` is updated in place:
 *
 *   cell = clip(requantize_0(f * cell) + requantize_1(i * activation(g)))
 *   output = requantize_2(o * activation(cell)) + output_zero
 *
 * With ReLU, g and its activation have a scale of their own, and end at `candidate_high`; the cell's ends at
 * `cell_high`. */
#include "sigmoid.h"

#include "bulk.h"

INLINE ivec as_int16(ivec x) { return ivec_clamp(x, ivec_splat(INT16_MIN), ivec_splat(INT16_MAX)); }

/* `x` is to be shifted left by `shift` to have 12 fraction bits. */
INLINE ivec activated(const timl_integer_lstm_cell_op *op, const int32_t *table, ivec x, dim shift, dim high)
{
    if (op->function != TIML_TANH && op->function != TIML_SIGMOID)
        return ivec_clamp(x, ivec_splat(0), ivec_splat((int32_t)high));
    const ivec tripled =
        shift >= 0 ? x * ivec_splat(3 << shift) : (3 * x + ivec_splat(1 << (-shift - 1))) >> (int)-shift;
    return op->function == TIML_TANH ? tanh_of(table, tripled) : sigmoid_of(table, tripled);
}

typedef struct {
    const int16_t *input, *recurrent;
    const int8_t *peephole;
    scalers peephole_scalers;
    dim units, n;
} gate_parts;

INLINE ivec gate_sum(const gate_parts *g, dim gate, dim c)
{
    const dim at = gate * g->units + c;
    return as_int16(ivec_load_int16(g->input + at, g->n) + ivec_load_int16(g->recurrent + at, g->n));
}

NOINLINE ivec peeped(const gate_parts *g, dim row, dim c, ivec cell)
{
    const fixed_point f = factor_at(g->peephole_scalers, row);
    return as_int16(requantize(ivec_load_int8(g->peephole + row * g->units + c, g->n) * cell, &f));
}

ALWAYS_INLINE ivec gate_value(const gate_parts *g, const int32_t *table, dim gate, dim peephole_row, dim c, ivec cell)
{
    ivec sum = gate_sum(g, gate, c);
    if (g->peephole) sum = as_int16(sum + peeped(g, peephole_row, c, cell));
    return sigmoid_of(table, 3 * sum);
}

KERNEL(integer_lstm_cell)
{
    const map cells = map_of(&op->cell, frame), out = map_of(&op->output, frame);
    const int32_t *table = address(&op->table, frame);
    const scalers products = scalers_of(&op->scalers, frame);
    const fixed_point of_kept = factor_at(products, 0), of_fresh = factor_at(products, 1),
                      of_output = factor_at(products, 2);
    const bool int16 = is_int16(&op->output);
    const limits l = widest_limits(int16, op->output_zero);
    const ivec clip = ivec_splat((int32_t)op->clip);
    const dim forget = op->cifg ? 0 : 1;
    assert(op->cell_shift > -16 && op->cell_shift < 14 && op->table.channels >= 257);
    gate_parts g; /* an initialiser would call memset */
    g.peephole = address(&op->peephole, frame);
    g.peephole_scalers = scalers_of(&op->peephole_scalers, frame);
    g.units = cells.channels;
    for (span s = first_span(&cells, frame); s.left > 0; next_span(&s, &cells)) {
        g.input = (const int16_t *)address(&op->input, frame) + s.sample * op->input.sample_stride;
        g.recurrent = (const int16_t *)address(&op->recurrent, frame) + s.sample * op->recurrent.sample_stride;
        int16_t *stored = (int16_t *)cells.values.data + s.sample * cells.sample_stride;
        const dim begin = s.begin ? s.begin : lstm_in_bulk(op, frame, s.sample, s.end);
        for (dim c = begin; c < s.end; c += VEC_LANES) {
            g.n = s.end - c;
            const ivec before = ivec_load_int16(stored + c, g.n), f = gate_value(&g, table, forget, forget, c, before);
            const ivec i = op->cifg ? INT16_MAX - f : gate_value(&g, table, 0, 0, c, before);
            const ivec fresh = activated(op, table, gate_sum(&g, forget + 1, c), 0, op->candidate_high);
            const ivec sum = as_int16(requantize(f * before, &of_kept)) + as_int16(requantize(i * fresh, &of_fresh));
            const ivec cell = as_int16(ivec_clamp(sum, -clip, clip)),
                       o = gate_value(&g, table, forget + 2, forget + 1, c, cell);
            ivec_store_int16(stored + c, cell, g.n);
            const ivec output = requantize(o * activated(op, table, cell, op->cell_shift, op->cell_high), &of_output);
            store_integers(int16, integers_at(int16, &out, s.sample, 0, 0), c, clamp(output, &l), g.n);
        }
    }
}
