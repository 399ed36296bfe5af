/* Sets a loss's scale: its weight over what the sum is divided by for its mean. A label that is no class makes it NaN.
 */
#include "kernels/kernel.h"
#include "run.h"

KERNEL(loss_scale)
{
    const int32_t *labels = address(&op->labels, frame);
    const float *class_weight = address(&op->class_weight, frame);
    const dim count = frame->samples * op->choices;
    float divisor = class_weight ? 0 : (float)count;
    float *scale = &frame->run->losses[op->index].scale;
    for (dim i = 0; labels && i < count; i++) {
        if (op->ignores && labels[i] == op->ignored) {
            divisor -= class_weight ? 0 : 1;
        } else if (labels[i] < 0 || labels[i] >= op->classes) {
            *scale = not_a_number();
            return;
        } else if (class_weight) {
            divisor += class_weight[labels[i]];
        }
    }
    *scale = divisor == 0 ? op->weight : op->weight / divisor;
}
