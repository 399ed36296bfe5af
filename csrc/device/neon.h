/* NEON on 64-bit Arm. */

#if defined(__aarch64__)
#include <arm_neon.h>
#else
#error "this file was written for target neon, which is 64-bit Arm; for 32-bit Arm, use portable"
#endif

#define INLINE static inline __attribute__((always_inline, unused))
#define KERNEL static __attribute__((noinline))

/* The compiler's flags say whether the processor has the dot product. */
INLINE bool timl_has_dot_extension(void)
{
#if defined(__ARM_FEATURE_DOTPROD)
    return true;
#else
    return false;
#endif
}

/* Keeps -ffast-math from regrouping a sum across this value. */
INLINE vec as_written(vec x)
{
    __asm__("" : "+w"(x));
    return x;
}
