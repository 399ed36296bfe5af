/* Float convolution in which each output has one input of its own, with no scratch. */
#include "depthwise_tile.h"

KERNEL(direct_depthwise) { convolve_in_tiles(FLOAT_CONV_OF(op, frame, 1), frame, next_stretch, add_float_taps); }
