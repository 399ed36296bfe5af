/* What GCC and Clang are told, and any other compiler is spared. */

#if defined(__GNUC__)
#define INLINE static inline __attribute__((unused))
/* Each kernel keeps its own stack frame, so that the deepest one alone counts. */
#define KERNEL static __attribute__((noinline))
#else
#undef __attribute__ /* the C library may have defined it away */
#define INLINE static inline
#define KERNEL static
#define __attribute__(ignored)
#define __builtin_expect(value, expected) (value)
#define __builtin_prefetch(...) ((void)0)
#define __builtin_unreachable() ((void)0)
#endif

/* Before a loop: unroll it whole, or not at all. */
#if defined(__clang__)
#define UNROLL _Pragma("clang loop unroll(full)")
#define ROLLED _Pragma("nounroll")
#elif defined(__GNUC__) && __GNUC__ >= 8
#define UNROLL _Pragma("GCC unroll 32")
#define ROLLED _Pragma("GCC unroll 1")
#else
#define UNROLL
#define ROLLED
#endif

/* The same number, of which the compiler then knows nothing, so that it prepares nothing ahead of a short loop. */
INLINE uintptr_t unforeseen(uintptr_t x)
{
#if defined(__GNUC__)
    __asm__ volatile("" : "+r"(x));
#endif
    return x;
}
