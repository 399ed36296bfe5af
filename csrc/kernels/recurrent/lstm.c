/* One step of an LSTM, after the matrix products. `gates` holds i, f, g, o (no i with CIFG): first their
 * inputs, then their values. Peepholes are i, f, o likewise. */
#include "lstm.h"

/* Two passes keep each chain of dependent exponentials short, so that the processor overlaps them. */
INLINE void step_forward(const timl_lstm_cell_op *op, const timl_frame *frame, dim function)
{
    keep_this_call();
    const map gate_map = map_of(&op->gates, frame), previous = map_of(&op->previous_cell, frame);
    const map cells = map_of(&op->cell, frame), out = map_of(&op->output, frame);
    const float *peephole = address(&op->peephole, frame);
    const bool cifg = op->cifg;
    const gate_order o = order_of(cells.channels, cifg);
    const vec clip = vec_splat((float)op->clip);
    for (span s = first_span(&cells, frame); s.left > 0; next_span(&s, &cells)) {
        float *gates = at(&gate_map, &s).data, *cell = at(&cells, &s).data, *output = at(&out, &s).data;
        const float *before = at(&previous, &s).data;
        for (dim gate = 0; gate <= o.forget; gate += cells.channels)
            EACH_VECTOR(s.begin, s.end) {
                vec x = vec_load_n(gates + gate + c, n);
                if (peephole) x += vec_load_n(peephole + gate + c, n) * vec_load_n(before + c, n);
                vec_store_n(gates + gate + c, vec_sigmoid(x), n);
            }
        EACH_VECTOR(s.begin, s.end) {
            const vec g = squash_floats(function, vec_load_n(gates + o.candidate + c, n));
            const vec f = vec_load_n(gates + o.forget + c, n), i = cifg ? 1.0f - f : vec_load_n(gates + o.input + c, n);
            vec_store_n(gates + o.candidate + c, g, n);
            vec_store_n(cell + c, vec_clamp(f * vec_load_n(before + c, n) + i * g, -clip, clip), n);
        }
        EACH_VECTOR(s.begin, s.end) {
            const vec state = vec_load_n(cell + c, n);
            vec x = vec_load_n(gates + o.output + c, n);
            if (peephole) x += vec_load_n(peephole + o.output_peephole + c, n) * state;
            const vec gate = vec_sigmoid(x);
            vec_store_n(gates + o.output + c, gate, n);
            vec_store_n(output + c, gate * squash_floats(function, state), n);
        }
    }
}

KERNEL(lstm_cell)
{
    if (VEC_LANES > 1 && op->function == TIML_TANH)
        step_forward(op, frame, TIML_TANH);
    else
        step_forward(op, frame, op->function);
}
