/* One step of a GRU, around its matrix products, for a float vector of `units` in each sample:
 *
 *   r = sigmoid(x_r + h_r)    z = sigmoid(x_z + h_z)    n = tanh(x_n + r * h_n)    output = n + z * (previous - n)
 *
 * x is the input's product, in `gates`, and h the previous output's. Without `reset_after`, h_n is the product of
 * r * previous, and is not scaled again. `gates` then gets r, z and n, and backward turns x and h into their
 * gradients. */
#include "activation.h"

typedef struct {
    float *reset, *update, *fresh;                         /* x_r, x_z, x_n */
    float *recurrent_reset, *recurrent_update, *candidate; /* h_r, h_z, h_n */
    const float *previous;
} step;

INLINE float *vector_of(const timl_view *view, const timl_frame *frame, dim sample)
{
    assert(view->base < 0 || view->element == TIML_FLOAT32);
    return copy_of(view, frame, sample);
}

/* The four ops begin with the same fields. */
#define STEP_OF(op, frame, sample) step_of(&(op)->gates, &(op)->recurrent, &(op)->candidate, &(op)->previous, frame, sample)

INLINE step step_of(const timl_view *gates, const timl_view *recurrent, const timl_view *candidate,
                    const timl_view *previous, const timl_frame *frame, dim sample)
{
    const dim units = previous->channels;
    assert(gates->channels == 3 * units && recurrent->channels >= 2 * units && candidate->channels == units);
    float *x = vector_of(gates, frame, sample), *h = vector_of(recurrent, frame, sample);
    return (step){x,
                  x + units,
                  x + 2 * units,
                  h,
                  h + units,
                  vector_of(candidate, frame, sample),
                  vector_of(previous, frame, sample)};
}

KERNEL(gru_gates)
{
    const map units = map_of(&op->previous, frame);
    for (span s = first_span(&units, frame); s.left > 0; next_span(&s, &units)) {
        const step v = STEP_OF(op, frame, s.sample);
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
        const step v = STEP_OF(op, frame, s.sample);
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

/* Through z and n. The output's gradient is `carried` (+ `addend`); what passes straight to `previous` replaces it. */
KERNEL(gru_cell_backward)
{
    const map units = map_of(&op->previous, frame);
    for (span s = first_span(&units, frame); s.left > 0; next_span(&s, &units)) {
        const step v = STEP_OF(op, frame, s.sample);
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
        const step v = STEP_OF(op, frame, s.sample);
        /* r multiplied `factor`, and `incoming` is the gradient of that product. */
        const float *factor = op->reset_after ? v.candidate : v.previous;
        const float *incoming = op->reset_after ? v.fresh : vector_of(&op->reset_gradient, frame, s.sample);
        float *carried = vector_of(&op->carried, frame, s.sample);
        for (dim c = s.begin; c < s.end; c += VEC_LANES) {
            const dim n = s.end - c;
            const vec r = vec_load_n(v.reset + c, n), g = vec_load_n(incoming + c, n);
            const vec d_reset = g * vec_load_n(factor + c, n) * r * (1.0f - r);
            vec_store_n(v.reset + c, d_reset, n);
            vec_store_n(v.recurrent_reset + c, d_reset, n);
            if (op->reset_after)
                vec_store_n(v.candidate + c, g * r, n);
            else
                accumulate(carried + c, g * r, n);
        }
    }
}
