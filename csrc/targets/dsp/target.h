/* The DSP instructions of the Cortex-M4, M7 and M33. */
#pragma once

#include "targets/exported/basics.h"

#if defined(__ARM_BIG_ENDIAN) || (defined(__BYTE_ORDER__) && __BYTE_ORDER__ == __ORDER_BIG_ENDIAN__)
#error "this file was written for a Cortex-M that is little-endian; use portable"
#endif
