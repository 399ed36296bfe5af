/* Tests for NaN and infinity that survive -ffast-math, under which a compiler assumes that there are none. */

/* Used as a volatile, so that the compiler cannot reason from the one member to the other. */
typedef union {
    float real;
    uint32_t bits;
} float_bits;

#define MAGNITUDE_BITS(x) ((volatile float_bits){.real = (x)}.bits & 0x7fffffff)
#define INFINITY_BITS 0x7f800000
#define IS_NAN(x) (MAGNITUDE_BITS(x) > INFINITY_BITS)

#if defined(__FINITE_MATH_ONLY__) && __FINITE_MATH_ONLY__
#undef isinf
#define isinf(x) (MAGNITUDE_BITS(x) == INFINITY_BITS)
#endif

INLINE float not_a_number(void) { return (volatile float_bits){.bits = 0x7fc00000}.real; }
INLINE bool is_finite(float x) { return MAGNITUDE_BITS(x) < INFINITY_BITS; }

INLINE bool are_finite(const void *floats, dim count)
{
    for (dim i = 0; i < count; i++)
        if (!is_finite(((const float *)floats)[i])) return false;
    return true;
}
