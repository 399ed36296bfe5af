/* How a file that only predicts calls its kernels. */
#pragma once

#include "entry.h"

/* Compiles a kernel for one sample, as call_NAME. The layers that have this op share it, which saves flash. It keeps
 * its own stack frame, so that the deepest one alone counts. */
#define PREDICTING_ENTRY(name, flash) \
    NOINLINE void call_##name(const timl_##name##_op *op, void *arena, dim turn, const timl_band *band) \
    { \
        timl_frame frame; \
        start_frame(&frame, arena, flash, NULL, 1); \
        frame.time = turn; \
        keep_this_call(); \
        if (has_rows(&frame, band)) timl_##name(op, &frame); \
    }
