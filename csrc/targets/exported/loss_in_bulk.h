/* An exported file scores one pixel at a time. */
#pragma once

#include "kernels/training/loss.h"

INLINE dim score_in_bulk(const timl_loss_op *op, const timl_frame *frame, value_loss *loss, const prediction *common,
                         span s, score *sum)
{
    (void)op, (void)frame, (void)loss, (void)common, (void)s, (void)sum;
    return 0;
}
