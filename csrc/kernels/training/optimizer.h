/* SGD, Adam and AdamW on a run of weights. */
#pragma once

#include "kernels/kernel.h"
#include "run.h"

typedef struct {
    float *values;
    void *mean, *square;
    const timl_run *run;
    timl_real lr, weight_decay;
    float factor;                       /* on the gradient */
    float step_size, square_correction; /* Adam's, with its bias corrections */
    bool compact;                       /* the state is bfloat16, */
    uint64_t key;                       /* and this decides how it is rounded */
} learner;

/* Updates `count` weights from `first`, by the sum of `copies` gradients that lie `stride` apart. */
#define update_weights FOR_ISA(timl_update_weights)
SHARED void update_weights(const learner *l, dim first, dim count, const float *gradient, dim copies, dim stride);
