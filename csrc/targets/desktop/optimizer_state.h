/* The optimiser's state, which is float32 or bfloat16. */
#pragma once

#include "kernels/training/optimizer.h"
#include "kernels/training/random.h"

INLINE learner learner_of(const timl_learner *l, const timl_frame *frame)
{
    const timl_run *run = frame->run;
    learner result = {.values = address(&l->values, frame), .mean = address(&l->mean, frame), .square = address(&l->square, frame),
                      .run = run, .lr = run->lr * l->lr_scale, .weight_decay = l->decays ? run->weight_decay : 0, .factor = 1,
                      .compact = l->mean.element == TIML_BFLOAT16, .key = timl_keyed_hash(0, run->step)};
    if (result.square) {
        const double steps = fmax((double)run->step - (double)l->first_step + 1, 1);
        result.step_size = (float)(result.lr / (1 - pow(run->beta1, steps)));
        result.square_correction = (float)(1 / sqrt(1 - pow(run->beta2, steps)));
    }
    return result;
}

typedef uint16_t upper_halves __attribute__((vector_size(2 * VEC_LANES)));

INLINE vec load_moment(const learner *l, const void *state, dim at, dim n)
{
    if (!l->compact) return vec_load_n((const float *)state + at, n);
    upper_halves bits = {0};
    if (n >= VEC_LANES)
        memcpy(&bits, (const uint16_t *)state + at, sizeof bits);
    else
        for (dim lane = 0; lane < n; lane++) bits[lane] = ((const uint16_t *)state)[at + lane];
    return (vec)(__builtin_convertvector(bits, uvec) << 16);
}

/* bfloat16 rounds up or down at random, by how near each is, so that small changes count on average. */
INLINE void store_moment(const learner *l, void *state, dim at, vec x, dim n)
{
    if (!l->compact) {
        vec_store_n((float *)state + at, x, n);
        return;
    }
    const upper_halves bits = __builtin_convertvector(((uvec)x + ((uvec)random_bits(l->key, at) >> 8)) >> 16, upper_halves);
    if (n >= VEC_LANES)
        memcpy((uint16_t *)state + at, &bits, sizeof bits);
    else
        for (dim lane = 0; lane < n; lane++) ((uint16_t *)state)[at + lane] = bits[lane];
}
