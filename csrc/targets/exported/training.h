/* How a file that trains calls its kernels. */
#pragma once

/* The settings and losses of a step are on the stack, which leaves less of it to the kernels. */
#define SHORT_OF_STACK

#include "entry.h"
#include "learned.h"
#include "run.h"

/* Compiles a kernel, as call_NAME. The layers that have this op share it, which saves flash. It keeps its own stack
 * frame, so that the deepest one alone counts. */
#define TRAINING_ENTRY(name) \
    NOINLINE void call_##name(const timl_##name##_op *op, timl_frame *frame, const timl_band *band) \
    { \
        keep_this_call(); \
        if (has_rows(frame, band)) timl_##name(op, frame); \
    }
