/* What GCC and Clang are told, and any other compiler is spared. */

#if defined(__GNUC__)
#define INLINE static inline __attribute__((unused))
/* Each kernel keeps its own stack frame, so that the deepest one alone counts. */
#define KERNEL static __attribute__((noinline))
#else
#define INLINE static inline
#define KERNEL static
#define __attribute__(ignored)
#define __builtin_expect(value, expected) (value)
#define __builtin_prefetch(...) ((void)0)
#endif
