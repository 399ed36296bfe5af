/* Backward through one step of an LSTM. The values in `gates` become their gradients. */
#include "kernels/recurrent/lstm.h"
#include "slopes.h"

/* The usual function stays inline, even where `slope_of` does not. */
ALWAYS_INLINE vec squash_slope(dim function, vec saved) { return function == TIML_TANH ? 1.0f - saved * saved : slope_of(function, saved, vec_zero()); }

/* The output's gradient is `gradient` (+ `addend`). `cell_gradient` comes from the step after, and is
 * replaced by that for the step before. */
KERNEL(lstm_cell_backward)
{
    const map gate_map = map_of(&op->gates, frame), previous = map_of(&op->previous_cell, frame), cells = map_of(&op->cell, frame);
    const map gradient = map_of(&op->gradient, frame), addend = map_of(&op->addend, frame), carried = map_of(&op->cell_gradient, frame);
    const float *peephole = address(&op->peephole, frame), clip = (float)op->clip;
    const bool cifg = op->cifg;
    const dim function = op->function;
    const gate_order o = order_of(cells.channels, cifg);
    for (span s = first_span(&cells, frame); s.left > 0; next_span(&s, &cells)) {
        float *gates = at(&gate_map, &s).data, *cell_gradient = at(&carried, &s).data;
        const float *cell = at(&cells, &s).data, *previous_cell = at(&previous, &s).data;
        const float *dy = at(&gradient, &s).data, *more = at_or_none(&addend, &s).data;
        EACH_VECTOR(s.begin, s.end) {
            const vec f = vec_load_n(gates + o.forget + c, n), i = cifg ? 1.0f - f : vec_load_n(gates + o.input + c, n);
            const vec g = vec_load_n(gates + o.candidate + c, n), gate = vec_load_n(gates + o.output + c, n);
            const vec state = vec_load_n(cell + c, n), before = vec_load_n(previous_cell + c, n);
            const vec squashed = squash_floats(function, state), dh = vec_load_n(dy + c, n) + load_or(more, c, n, 0);

            const vec d_gate = dh * squashed * gate * (1.0f - gate);
            vec dc = vec_load_n(cell_gradient + c, n) + dh * gate * squash_slope(function, squashed);
            if (peephole) dc += d_gate * vec_load_n(peephole + o.output_peephole + c, n);
            dc = vec_where(ivec_not(vec_abs(state) >= clip), dc);
            const vec df = dc * (cifg ? before - g : before) * f * (1.0f - f), di = dc * g * i * (1.0f - i);

            vec d_before = dc * f;
            if (peephole) d_before += df * vec_load_n(peephole + o.forget + c, n);
            if (peephole && !cifg) d_before += di * vec_load_n(peephole + o.input + c, n);
            vec_store_n(cell_gradient + c, d_before, n);
            if (!cifg) vec_store_n(gates + o.input + c, di, n);
            vec_store_n(gates + o.forget + c, df, n);
            vec_store_n(gates + o.candidate + c, dc * i * squash_slope(function, g), n);
            vec_store_n(gates + o.output + c, d_gate, n);
        }
    }
}
