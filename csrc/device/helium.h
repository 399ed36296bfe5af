/* The int8 blocks for Helium, as in the Cortex-M55 and M85.
 *
 * The other kernels take one value at a time: GCC 12 compiles comparisons of its own vector types badly for Helium. */

#if defined(__ARM_FEATURE_MVE)
#include <arm_mve.h>
#else
#error "this file was written for target cortex-m55: compile it with -mcpu=cortex-m55 -mfloat-abi=hard, or the like"
#endif

enum { BLOCK_OUTPUTS = 4, BLOCK_TERMS = 16 };

/* Four multipliers, their shifts to the left, and those to the right as negative numbers. */
typedef struct {
    int32x4_t multiplier, left, right;
} factors;

INLINE factors factors_from(int32x4_t multiplier, int32x4_t shift)
{
    const int32x4_t right = vminq_s32(shift, vdupq_n_s32(0));
    return (factors){multiplier, vsubq_s32(shift, right), right};
}

INLINE factors factors_of(const rescaling *r, dim channel)
{
    return factors_from(vldrwq_s32(r->multipliers + channel * r->step), vldrbq_s32(r->shifts + channel * r->step));
}

/* The shift rounds halves up, so a negative value that will be shifted first loses 1. */
INLINE int32x4_t scaled_lanes(int32x4_t x, const factors *f)
{
    const int32x4_t high = vqrdmulhq_s32(vshlq_s32(x, f->left), f->multiplier);
    return vrshlq_s32(vaddq_s32(high, vshrq_n_s32(vandq_s32(high, f->right), 31)), f->right);
}

INLINE int32x4_t limited_lanes(int32x4_t x, int32_t zero, int32x4_t low, int32x4_t high)
{
    return vminq_s32(vmaxq_s32(vaddq_n_s32(x, zero), low), high);
}

enum { HELD_PIXELS = 8 };

/* In assembly, or the compiler keeps a pointer for each load. */
INLINE int8x16_t take_bytes(const int8_t **from)
{
    int8x16_t bytes;
    __asm__("vldrb.8 %q0, [%1], #16" : "=w"(bytes), "+r"(*from) : : "memory");
    return bytes;
}

/* sums[pixel][output], for four outputs. It is apart so that its loops have all the registers. */
static __attribute__((noinline)) void sum_block(const product_job *job, const int8_t *weights, const int8_t *line,
                                                dim count, int32_t *sums)
{
    const dim blocks = job->terms / BLOCK_TERMS, step = job->line_step;
    for (; count > 0; count--, line += step, sums += BLOCK_OUTPUTS) {
        const int8_t *x = line, *w = weights;
        int32_t sum0 = 0, sum1 = 0, sum2 = 0, sum3 = 0;
        dim left = blocks;
        do {
            const int8x16_t terms = take_bytes(&x);
            sum0 = vmladavaq_s8(sum0, terms, take_bytes(&w));
            sum1 = vmladavaq_s8(sum1, terms, take_bytes(&w));
            sum2 = vmladavaq_s8(sum2, terms, take_bytes(&w));
            sum3 = vmladavaq_s8(sum3, terms, take_bytes(&w));
        } while (--left);
        sums[0] = sum0, sums[1] = sum1, sums[2] = sum2, sums[3] = sum3;
    }
}

static __attribute__((noinline)) void multiply_lines(const product_job *job, const int8_t *lines, dim count,
                                                     int8_t *output)
{
    const rescaling *r = &job->rescaling;
    const dim step = job->output_step;
    const int32_t zero = r->zero;
    int32_t sums[HELD_PIXELS * BLOCK_OUTPUTS];
    for (dim first = 0; first < count; first += HELD_PIXELS)
        for (dim c = 0; c < job->outputs; c += BLOCK_OUTPUTS) {
            const dim pixels = min(count - first, HELD_PIXELS), n = job->outputs - c;
            sum_block(job, job->weights + c * job->terms, lines + first * job->line_step, pixels, sums);
            if (job->wide) {
                put_wide(r, c, min(n, BLOCK_OUTPUTS), (const uint32_t *)sums, output);
                continue;
            }
            const factors f = factors_of(r, c);
            const int32x4_t bias = vldrwq_s32(r->biases + c), low = vdupq_n_s32(r->low), high = vdupq_n_s32(r->high);
            const int32_t *sum = sums;
            int8_t *to = output + first * step + c;
            const mve_pred16_t lanes = vctp32q((uint32_t)n);
            for (dim left = pixels; left > 0; left--, sum += BLOCK_OUTPUTS, to += step)
                vstrbq_p_s32(to, limited_lanes(scaled_lanes(vaddq_s32(vldrwq_s32(sum), bias), &f), zero, low, high),
                             lanes);
        }
}

static __attribute__((noinline)) void sum_taps(const depthwise_job *given, const int8_t *x, const int8_t *weights,
                                               dim count, uint32_t *sums)
{
    const depthwise_job job = *given;
    for (; count >= 8; count -= 8, x += 8, weights += 8, sums += 8) {
        int32x4_t even = vdupq_n_s32(0), odd = even;
        for (const tap_offsets *tap = job.taps; tap != job.end; tap++) {
            const int16x8_t terms = vsubq_n_s16(vldrbq_s16(x + tap->input), (int16_t)job.input_zero);
            const int16x8_t by = vldrbq_s16(weights + tap->weight);
            even = vaddq_s32(even, vmullbq_int_s16(terms, by));
            odd = vaddq_s32(odd, vmulltq_int_s16(terms, by));
        }
        const uint32x4_t places = vidupq_n_u32(0, 2);
        vstrwq_scatter_shifted_offset_s32((int32_t *)sums, places, even);
        vstrwq_scatter_shifted_offset_s32((int32_t *)sums + 1, places, odd);
    }
    for (; count > 0; count--) sum_channels(&job, x++, weights++, 1, sums++);
}

static __attribute__((noinline)) void put_run(const rescaling *given, dim first, dim count, const uint32_t *sums,
                                              int8_t *y)
{
    const rescaling r = *given;
    const int32x4_t low = vdupq_n_s32(r.low), high = vdupq_n_s32(r.high);
    for (dim c = 0; c < count; c += 4) {
        const factors f = factors_of(&r, first + c);
        const int32x4_t sum = vaddq_s32(vldrwq_s32((const int32_t *)sums + c), vldrwq_s32(r.biases + first + c));
        vstrbq_p_s32(y + c, limited_lanes(scaled_lanes(sum, &f), r.zero, low, high), vctp32q((uint32_t)(count - c)));
    }
}

INLINE factors factors_in_all_lanes(scalers table, dim index)
{
    return factors_from(vdupq_n_s32(*scaler_row(table, MULTIPLIER_ROW, index)),
                        vdupq_n_s32(*scaler_row(table, SHIFT_ROW, index)));
}

/* As in kernels/integer_pointwise.c. */
INLINE dim add_in_bulk(const timl_integer_combine_op *op, scalers table, const int8_t *a, const int8_t *b, int8_t *y,
                       dim count)
{
    const factors of_a = factors_in_all_lanes(table, 0), of_b = factors_in_all_lanes(table, 1);
    const factors of_sum = factors_in_all_lanes(table, 2);
    const int32x4_t low = vdupq_n_s32(op->low), high = vdupq_n_s32(op->high);
    const int32_t a_zero = op->input_zero, b_zero = op->other_zero, zero = op->output_zero;
    for (dim left = count / 4; left > 0; left--, a += 4, b += 4, y += 4) {
        const int32x4_t first = scaled_lanes(vshlq_n_s32(vsubq_n_s32(vldrbq_s32(a), a_zero), 20), &of_a);
        const int32x4_t second = scaled_lanes(vshlq_n_s32(vsubq_n_s32(vldrbq_s32(b), b_zero), 20), &of_b);
        vstrbq_s32(y, limited_lanes(scaled_lanes(vaddq_s32(first, second), &of_sum), zero, low, high));
    }
    return count / 4 * 4;
}

INLINE void move_bytes(int8_t *to, const int8_t *from, dim count)
{
    for (; count >= 16; count -= 16, from += 16, to += 16) vstrbq_s8(to, vldrbq_s8(from));
    const mve_pred16_t rest = vctp8q((uint32_t)count);
    if (count) vstrbq_p_s8(to, vldrbq_z_s8(from, rest), rest);
}

INLINE void fill_bytes(int8_t *to, int32_t value, dim count)
{
    const int8x16_t values = vdupq_n_s8((int8_t)value);
    for (; count > 0; count -= 16, to += 16) vstrbq_p_s8(to, values, vctp8q((uint32_t)count));
}
