/* SGD, Adam and AdamW on a run of weights. */
#ifndef TIML_OPTIMIZER_H
#define TIML_OPTIMIZER_H

#include "kernel.h"

typedef struct {
    float *values, *mean, *square;
    const timl_run *run;
    float step_size, square_correction; /* Adam's, with its bias corrections */
} learner;

#define learner_of FOR_ISA(timl_learner_of)
learner learner_of(const timl_learner *l, const timl_frame *frame);

/* Updates `count` weights from `first`, by the sum of `copies` gradients that lie `stride` apart. */
#define update_weights FOR_ISA(timl_update_weights)
void update_weights(const learner *l, dim first, dim count, const float *gradient, dim copies, dim stride);

#endif
