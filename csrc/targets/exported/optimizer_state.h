/* The optimiser's state, which is float32. */
#pragma once

#include "kernels/training/optimizer.h"

INLINE learner learner_of(const timl_learner *l, const timl_frame *frame)
{
    const timl_run *run = frame->run;
    learner result = {.values = address(&l->values, frame), .run = run, .lr = run->lr * l->lr_scale, .factor = 1};
    result.mean = address(&l->mean, frame);
    result.square = address(&l->square, frame);
    result.weight_decay = l->decays ? run->weight_decay : 0;
    if (result.square) {
        const float steps = run->step < UINT32_MAX ? (float)(uint32_t)run->step + 1 : (float)UINT32_MAX;
        result.step_size = result.lr / (1 - powf(run->beta1, steps));
        result.square_correction = 1 / sqrtf(1 - powf(run->beta2, steps));
    }
    return result;
}

INLINE vec load_moment(const learner *l, const void *state, dim at, dim n)
{
    (void)l;
    return vec_load_n((const float *)state + at, n);
}

INLINE void store_moment(const learner *l, void *state, dim at, vec x, dim n)
{
    (void)l;
    vec_store_n((float *)state + at, x, n);
}
