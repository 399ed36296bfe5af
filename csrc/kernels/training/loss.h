/* What the losses share: a sample's score. */
#pragma once

#include "lent.h"
#include "run.h"

typedef struct {
    _Alignas(8) timl_real loss, hits; /* the plan has 16 bytes for these, also where they are floats */
} score;

DECLARE_KERNEL(loss)
