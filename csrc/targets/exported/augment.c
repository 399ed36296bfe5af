/* Prepares each sample with a random crop or mirror. */
#include "kernels/training/random.h"
#include "prepare.h"

KERNEL(augment)
{
    const timl_prepare_op plain = {op->raw,  op->output, op->means,  op->scales,
                                   op->mean, op->scale,  op->border, op->padding};
    for (dim sample = 0; sample < frame->samples; sample++) {
        const framing drawn =
            framing_of(frame, sample, spare_rows_of(&plain), spare_cols_of(&plain), op->random_crop, op->random_mirror);
        prepare_sample(&plain, frame, sample, drawn.top, drawn.left, drawn.mirrored);
    }
}
