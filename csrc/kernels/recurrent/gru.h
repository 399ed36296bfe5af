/* Where one sample's vectors lie, in a step of a GRU. */
#pragma once

#include "kernels/kernel.h"

typedef struct {
    float *reset, *update, *fresh;                         /* x_r, x_z, x_n */
    float *recurrent_reset, *recurrent_update, *candidate; /* h_r, h_z, h_n */
    const float *previous;
} gru_step;

INLINE float *vector_of(const timl_view *view, const timl_frame *frame, dim sample)
{
    assert(view->base < 0 || view->element == TIML_FLOAT32);
    return copy_of(view, frame, sample);
}

/* The four ops begin with the same fields. */
#define STEP_OF(op, frame, sample) step_of(&(op)->gates, &(op)->recurrent, &(op)->candidate, &(op)->previous, frame, sample)

INLINE gru_step step_of(const timl_view *gates, const timl_view *recurrent, const timl_view *candidate,
                        const timl_view *previous, const timl_frame *frame, dim sample)
{
    const dim units = previous->channels;
    assert(gates->channels == 3 * units && recurrent->channels >= 2 * units && candidate->channels == units);
    float *x = vector_of(gates, frame, sample), *h = vector_of(recurrent, frame, sample);
    return (gru_step){x,
                      x + units,
                      x + 2 * units,
                      h,
                      h + units,
                      vector_of(candidate, frame, sample),
                      vector_of(previous, frame, sample)};
}
