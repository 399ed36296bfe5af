/* Backward through one step of a GRU. It turns x and h into their gradients. */
#include "kernels/recurrent/gru.h"

/* Through z and n. The output's gradient is `carried` (+ `addend`); what passes straight to `previous` replaces it. */
KERNEL(gru_cell_backward)
{
    const map units = map_of(&op->previous, frame);
    for (span s = first_span(&units, frame); s.left > 0; next_span(&s, &units)) {
        const gru_step v = STEP_OF(op, frame, s.sample);
        float *carried = vector_of(&op->carried, frame, s.sample);
        const float *addend = vector_of(&op->addend, frame, s.sample);
        for (dim c = s.begin; c < s.end; c += VEC_LANES) {
            const dim n = s.end - c;
            const vec g = vec_load_n(carried + c, n) + load_or(addend, c, n, 0);
            const vec z = vec_load_n(v.update + c, n), fresh = vec_load_n(v.fresh + c, n);
            const vec d_fresh = g * (1.0f - z) * (1.0f - fresh * fresh);
            const vec d_update = g * (vec_load_n(v.previous + c, n) - fresh) * z * (1.0f - z);
            vec_store_n(carried + c, g * z, n);
            vec_store_n(v.update + c, d_update, n);
            vec_store_n(v.recurrent_update + c, d_update, n);
            vec_store_n(v.fresh + c, d_fresh, n);
            if (!op->reset_after) vec_store_n(v.candidate + c, d_fresh, n);
        }
    }
}

/* Through r. Without `reset_after`, `reset_gradient` is that of r * previous. */
KERNEL(gru_gates_backward)
{
    const map units = map_of(&op->previous, frame);
    for (span s = first_span(&units, frame); s.left > 0; next_span(&s, &units)) {
        const gru_step v = STEP_OF(op, frame, s.sample);
        /* `incoming` is the gradient of r * `multiplied`. */
        const float *multiplied = op->reset_after ? v.candidate : v.previous;
        const float *incoming = op->reset_after ? v.fresh : vector_of(&op->reset_gradient, frame, s.sample);
        float *carried = vector_of(&op->carried, frame, s.sample);
        for (dim c = s.begin; c < s.end; c += VEC_LANES) {
            const dim n = s.end - c;
            const vec r = vec_load_n(v.reset + c, n), g = vec_load_n(incoming + c, n);
            const vec d_reset = g * vec_load_n(multiplied + c, n) * r * (1.0f - r);
            vec_store_n(v.reset + c, d_reset, n);
            vec_store_n(v.recurrent_reset + c, d_reset, n);
            if (op->reset_after)
                vec_store_n(v.candidate + c, g * r, n);
            else
                accumulate(carried + c, g * r, n);
        }
    }
}
