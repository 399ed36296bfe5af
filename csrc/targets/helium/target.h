/* Helium, as in the Cortex-M55 and M85.
 *
 * Only the int8 blocks use its vectors: GCC 12 compiles comparisons of its own vector types badly for Helium. */
#pragma once

#include "targets/exported/basics.h"

#if defined(__ARM_FEATURE_MVE)
#include <arm_mve.h>
#else
#error "this file was written for Helium: compile it with -mcpu=cortex-m55 -mfloat-abi=hard, or the like"
#endif
