/* Prepares each sample's central crop. */
#include "prepare.h"

KERNEL(prepare)
{
    for (dim sample = 0; sample < frame->samples; sample++)
        prepare_sample(op, frame, sample, spare_rows_of(op) / 2, spare_cols_of(op) / 2, false);
}
