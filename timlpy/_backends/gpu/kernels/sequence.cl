/* What the kernels that run a whole sequence share. A work-group takes one sample, and keeps its vectors in local
 * memory. */

#define IN_FLIGHT 16 /* loads that a work-item issues before it waits for one */

INLINE int padded(int count) { return (count + 15) / 16 * 16; }

/* y += weights * x, for a whole work-group. y is padded to whole panels. Each four outputs have
 * `splits` items, which share out the terms. */
INLINE void add_product(row_of_floats y, int outputs, map weights, row_of_floats x, int terms, row_of_floats board)
{
    weights = typed(weights, HALVES);
    const int item = get_local_id(0), items = get_local_size(0), panels = padded(outputs) / 16;
    const int splits = clamp(items / max(4 * panels, 1), 1, MOST_SPLITS);
    const int at_once = items / (4 * splits), split = item / 4 % splits;
    for (int first = 0; first < panels; first += at_once) {
        const int panel = first + item / (4 * splits), column = panel * terms * 16 + item % 4 * 4;
        const bool working = panel < min(first + at_once, panels);
        float4 sum = (float4)(0.0f);
        int term = working ? split : terms;
#if !ON_CPU /* where it would only make the build slow */
        for (; term + (IN_FLIGHT - 1) * splits < terms; term += IN_FLIGHT * splits) {
            float4 factors[IN_FLIGHT];
            UNROLL for (int k = 0; k < IN_FLIGHT; k++) factors[k] = load_aligned(weights, column + 16 * (term + k * splits));
            UNROLL for (int k = 0; k < IN_FLIGHT; k++) sum += AT(x, term + k * splits) * factors[k];
        }
#endif
        for (; term < terms; term += splits) sum += AT(x, term) * load_aligned(weights, column + 16 * term);
        SET_FOUR_AT(board, item, sum);
        barrier(CLK_LOCAL_MEM_FENCE);
        if (working && split == 0) {
            for (int other = 1; other < splits; other++) sum += FOUR_AT(board, item + 4 * other);
            sum += FOUR_AT(y, 4 * panel + item % 4);
            SET_FOUR_AT(y, 4 * panel + item % 4, sum);
        }
        barrier(CLK_LOCAL_MEM_FENCE);
    }
}

/* A state: a dense vector for each sample. */
typedef struct {
    int offset, flags, sample_stride;
} state_argument;

INLINE map state_of(storage data, state_argument a, int sample)
{
    const map m = {data, a.offset + sample * a.sample_stride, a.flags, 0, 0, 0, 1};
    return m;
}
