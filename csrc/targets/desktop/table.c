/* This instruction set's kernels, in the order of TIML_OPS. */
#include "kernels/kernel.h"

TIML_OPS(DECLARE_KERNEL)

#define ENTRY(name) \
    static void enter_##name(const void *op, const timl_frame *frame) { KERNEL_NAME(name)(op, frame); }
TIML_OPS(ENTRY)

#define ROW(name) enter_##name,
const timl_kernel FOR_ISA(timl_kernels)[] = {TIML_OPS(ROW)};

/* Runs independent chains of multiply-adds, and returns how many operations that was. */
double FOR_ISA(timl_fma_burst)(timl_int rounds)
{
    enum { CHAINS = 12 };
    volatile float opaque = 0.5f;
    const vec factor = vec_splat(opaque), term = vec_splat(opaque);
    vec sums[CHAINS];
    UNROLL for (int i = 0; i < CHAINS; i++) sums[i] = vec_splat(opaque);
    for (dim round = 0; round < rounds; round++)
        UNROLL for (int i = 0; i < CHAINS; i++) sums[i] = vec_fma(sums[i], factor, term);
    UNROLL for (int i = 0; i < CHAINS; i++) opaque = vec_sum(sums[i]);
    return 2.0 * VEC_LANES * CHAINS * (double)rounds;
}
