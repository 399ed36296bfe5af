/* What the integer tiles share. They are assembly, since compilers spill their registers and do not predicate their
 * loops' tails. Loads alternate with arithmetic, so that the two overlap. */
#pragma once

#include "kernels/integer/integer.h"

/* Of four outputs, as they lie in flash. */
typedef struct {
    int32_t multipliers[4];
    int8_t shifts[4];
} stored_factors;

/* Each of these requantises the sums in `q` by the factors at %[factors], steps past those, and spoils q2 and q3.
 * `vrshl` rounds halves up, so a negative value that will be shifted first loses 1. */
/* clang-format off */
#define BY_ANY_FACTORS(q) \
    "vldrb.s32 q3, [%[factors], #16]\n" \
    "vmov.i32 q2, #0\n" \
    "vmax.s32 q2, q2, q3\n" \
    "vsub.i32 q3, q3, q2\n" \
    "vshl.s32 " q ", " q ", q2\n" \
    "vldrw.u32 q2, [%[factors]], #20\n" \
    "vqrdmulh.s32 " q ", " q ", q2\n" \
    "vand q2, " q ", q3\n" \
    "vshr.s32 q2, q2, #31\n" \
    "vadd.i32 " q ", " q ", q2\n" \
    "vrshl.s32 " q ", " q ", q3\n"

#define MULTIPLY_AND_SHIFT(q, multiply, mend) \
    "vldrw.u32 q2, [%[factors]], #16\n" \
    multiply " " q ", " q ", q2\n" \
    mend \
    "vldrb.s32 q3, [%[factors]], #4\n" \
    "vrshl.s32 " q ", " q ", q3\n"

/* A regular layer's factors are all below a half. */
#define BY_SMALL_FACTORS(q) \
    MULTIPLY_AND_SHIFT(q, "vqrdmulh.s32", "vshr.s32 q2, " q ", #31\n vadd.i32 " q ", " q ", q2\n")
/* Before a ReLU, how a negative value rounds does not matter. */
#define BY_SMALL_FACTORS_FOR_RELU(q) MULTIPLY_AND_SHIFT(q, "vqrdmulh.s32", "")
/* Regular long sums fit 32 bits. The planner has cut their multipliers to 15 bits, and added 1 to their shifts. */
#define BY_LONG_FACTORS(q) MULTIPLY_AND_SHIFT(q, "vmulh.s32", "")

/* Not every compiler can be told that the predicate changes, so it waits in the job. */
#define SAVE_PREDICATE "vstr P0, [%[job], %[predicate]]\n"
#define RESTORE_PREDICATE "vldr P0, [%[job], %[predicate]]\n"
/* clang-format on */

/* An operand for a member's offset. */
#define OFFSET_OF(type, member) [member] "i"(offsetof(type, member))

typedef enum { ANY_FACTORS, SMALL_FACTORS, SMALL_FACTORS_FOR_RELU, LONG_FACTORS } rounding_kind;

/* What ends each output. */
typedef struct {
    rounding_kind rounding;
    int32_t zero, low, high;
} output_stage;

ALWAYS_INLINE output_stage output_stage_of(bool regular, bool long_sums, int32_t zero, int32_t low, int32_t high)
{
    const rounding_kind small = low >= zero ? SMALL_FACTORS_FOR_RELU : SMALL_FACTORS;
    return (output_stage){!regular ? ANY_FACTORS : long_sums ? LONG_FACTORS : small, zero, low, high};
}
