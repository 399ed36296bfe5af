/* What GCC and Clang are told, and any other compiler is spared. */
#pragma once

#include <stdint.h>

/* A file of kernels is compiled whole, though a network may call only some of its functions. */
#if defined(__GNUC__)
#define MAYBE_UNUSED __attribute__((unused))
#elif defined(__llvm__)
#undef __attribute__ /* the C library may have defined it away */
#define MAYBE_UNUSED __attribute__((unused))
#else
#define MAYBE_UNUSED
#endif

#if defined(__GNUC__)
#define ALWAYS_INLINE static inline MAYBE_UNUSED __attribute__((always_inline))
#define NOINLINE static MAYBE_UNUSED __attribute__((noinline))
#else
#define ALWAYS_INLINE static inline MAYBE_UNUSED
#define NOINLINE static MAYBE_UNUSED
#define __builtin_expect(value, expected) (value)
#define __builtin_prefetch(address, ...) ((void)(address))
#define __builtin_unreachable() ((void)0)
#endif

/* Before a loop: unroll it whole, or not at all. */
#if defined(__clang__) /* its plain `unroll` acts before inlining has made the count a constant */
#define UNROLL _Pragma("clang loop unroll(full)")
#define ROLLED _Pragma("nounroll")
#elif defined(__GNUC__) && __GNUC__ >= 8
#define UNROLL _Pragma("GCC unroll 32")
#define ROLLED _Pragma("GCC unroll 1")
#else
#define UNROLL
#define ROLLED
#endif

/* For the start of a function that writes in a loop. With constant strides, GCC can make a loop count from address 0,
 * take that for a null pointer, find that the function has no effect, and drop its call. */
ALWAYS_INLINE void keep_this_call(void)
{
#if defined(__GNUC__) && defined(TIML_EXPORTED)
    __asm__ volatile("");
#endif
}

/* The same number, of which the compiler then knows nothing. It would prepare all that follows from a loop's constants
 * ahead of the loop, which costs more than it saves where the loop is short. */
ALWAYS_INLINE uintptr_t unforeseen(uintptr_t x)
{
#if defined(__GNUC__)
    __asm__ volatile("" : "+r"(x));
#endif
    return x;
}
