/* One step of a GRU, around its matrix products, for a float vector of `units` in each sample:
 *
 *   r = sigmoid(x_r + h_r)    z = sigmoid(x_z + h_z)    n = tanh(x_n + r * h_n)    output = n + z * (previous - n)
 *
 * x is the input's product, in `gates`, and h the previous output's. Without `reset_after`, h_n is the product of
 * r * previous, and is not scaled again. `gates` then gets r, z and n. */
#include "gru.h"
#include "functions.h"

KERNEL(gru_gates)
{
    const map units = map_of(&op->previous, frame);
    for (span s = first_span(&units, frame); s.left > 0; next_span(&s, &units)) {
        const gru_step v = STEP_OF(op, frame, s.sample);
        float *reset_output = vector_of(&op->reset_output, frame, s.sample);
        for (dim c = s.begin; c < s.end; c += VEC_LANES) {
            const dim n = s.end - c;
            const vec r = vec_sigmoid(vec_load_n(v.reset + c, n) + vec_load_n(v.recurrent_reset + c, n));
            const vec z = vec_sigmoid(vec_load_n(v.update + c, n) + vec_load_n(v.recurrent_update + c, n));
            vec_store_n(v.reset + c, r, n);
            vec_store_n(v.update + c, z, n);
            if (reset_output) vec_store_n(reset_output + c, r * vec_load_n(v.previous + c, n), n);
        }
    }
}

/* The output may be `previous`. */
KERNEL(gru_cell)
{
    const map units = map_of(&op->previous, frame);
    for (span s = first_span(&units, frame); s.left > 0; next_span(&s, &units)) {
        const gru_step v = STEP_OF(op, frame, s.sample);
        float *output = vector_of(&op->output, frame, s.sample);
        for (dim c = s.begin; c < s.end; c += VEC_LANES) {
            const dim n = s.end - c;
            const vec scale = op->reset_after ? vec_load_n(v.reset + c, n) : vec_splat(1);
            const vec fresh = vec_tanh(vec_fma(scale, vec_load_n(v.candidate + c, n), vec_load_n(v.fresh + c, n)));
            vec_store_n(v.fresh + c, fresh, n);
            vec_store_n(output + c, vec_fma(vec_load_n(v.update + c, n), vec_load_n(v.previous + c, n) - fresh, fresh),
                        n);
        }
    }
}
