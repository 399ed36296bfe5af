/* A float depthwise convolution turned round. */
#include "depthwise_tile.h"
#include "turned_stretches.h"

KERNEL(direct_depthwise_backward)
{
    convolve_in_tiles(FLOAT_CONV_OF(op, frame, 1), frame, next_turned_stretch, add_float_taps);
}
