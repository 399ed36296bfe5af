/* NEON on 64-bit Arm. */
#pragma once

#include "targets/exported/basics.h"

#if defined(__aarch64__)
#include <arm_neon.h>
#else
#error "this file was written for target neon, which is 64-bit Arm; for 32-bit Arm, use portable"
#endif

#define TIML_ISA neon
#define TIML_SIMD_HEADER "neon.h"
#define KEEP_AS_WRITTEN(x) __asm__("" : "+w"(x))

/* The compiler's flags say whether the processor has the dot product. */
ALWAYS_INLINE bool timl_has_dot_extension(void)
{
#if defined(__ARM_FEATURE_DOTPROD)
    return true;
#else
    return false;
#endif
}
