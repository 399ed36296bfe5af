/* From sums to outputs, for processors that have no vectors.
 *
 * Nearly every layer is `regular`: its sums fit 30 bits, or 32 for 16-bit terms, and its factors are small. Only such
 * layers take the fast tiles. With 16-bit terms, the others have 64-bit biases. */
#pragma once

#include "instructions.h"
#include "kernels/integer/long_sums.h"

/* An exported file says first whether it has any others. */
#ifndef TIML_HAS_IRREGULAR_LAYERS
#define TIML_HAS_IRREGULAR_LAYERS 1
#endif

enum { BLOCK_OUTPUTS = 4 };

/* With `step` 0, every block of outputs has the same factors. */
typedef struct {
    const int32_t *biases, *multipliers;
    const int8_t *shifts;
    dim step;
    int32_t zero, low, high;
    bool regular, int16_terms, long_sums, int16_outputs;
} requantization;

ALWAYS_INLINE bool is_regular(const requantization *r) { return !TIML_HAS_IRREGULAR_LAYERS || r->regular; }

#define REQUANTIZATION_OF(op, frame) \
    ((requantization){start_of((op)->biases, frame), start_of((op)->multipliers, frame), start_of((op)->shifts, frame), \
                      !(op)->same_factors, (op)->output_zero, (op)->low, (op)->high, (op)->regular, \
                      is_int16(&(op)->input), TIML_HAS_INT16 && (op)->long_sums, (op)->output.element == TIML_INT16})

/* Twice an output before its limits, and perhaps 1 more. `rounding` is twice the zero point, plus 1. */
ALWAYS_INLINE int32_t doubled_output(bool long_sums, int32_t sum, int32_t multiplier, int32_t shift, int32_t rounding)
{
    if (long_sums) return (times_short_fraction(sum, multiplier) >> (-2 - shift)) + 1;
    const int32_t high = times_fraction(sum, multiplier);
    return ((high + (high >> 31)) >> ~shift) + rounding;
}

/* Whether the limits do more than the tiles do. Those saturate, and give 16-bit outputs their ReLU. */
INLINE bool has_limits(const requantization *r)
{
    if (r->int16_outputs) return (r->low != INT16_MIN && r->low != 0) || r->high < INT16_MAX;
    return r->low > INT8_MIN || r->high < INT8_MAX;
}

NOINLINE void apply_limits(const requantization *r, void *y, dim count)
{
    keep_this_call();
    const bool int16 = r->int16_outputs;
    const int32_t low = r->low, high = r->high;
    for (dim c = 0; c < count; c++) set_integer(int16, y, c, ivec_clamp(integer_at(int16, y, c), low, high));
}

/* The output of any layer, from its sum without the bias. `index` is its place in the tables. */
NOINLINE int32_t output_of(const requantization *r, dim index, int64_t sum)
{
    const int32_t multiplier = r->multipliers[index * r->step], shift = r->shifts[index * r->step];
    const bool has_long_biases = TIML_HAS_INT16 && r->int16_terms && !is_regular(r);
    const int64_t bias = has_long_biases ? ((const int64_t *)(const void *)r->biases)[index] : r->biases[index];
    const int64_t total = (int64_t)((uint64_t)sum + (uint64_t)bias);
    const fixed_point f = factor_from(multiplier, shift);
    const int32_t y =
        TIML_HAS_INT16 && r->long_sums ? requantize_long(total, multiplier, shift) : requantize((int32_t)total, &f);
    return ivec_clamp(ivec_add(y, r->zero), r->low, r->high);
}

/* An output of a regular layer, which may still need its limits. `relu` is all ones or 0. */
ALWAYS_INLINE void store_halved(bool int16, int32_t relu, void *y, dim at, int32_t doubled)
{
    set_integer(int16, y, at, int16 ? half_as_int16(doubled & ~(doubled >> 31 & relu)) : half_as_int8(doubled));
}

INLINE int32_t relu_of(const requantization *r) { return r->low == 0 ? -1 : 0; }

ALWAYS_INLINE void store_regular(bool long_sums, bool int16, const requantization *r, dim index, dim count,
                                 const uint32_t *sums, int8_t *y)
{
    const dim step = r->step;
    const int32_t *bias = r->biases + index, *multiplier = r->multipliers + index * step;
    const int8_t *shift = r->shifts + index * step;
    const int32_t rounding = 2 * r->zero + 1, relu = relu_of(r);
    for (const uint32_t *end = sums + count; sums != end; y += 1 << int16, multiplier += step, shift += step) {
        const int32_t sum = (int32_t)(*sums++ + (uint32_t)*bias++);
        store_halved(int16, relu, y, 0, doubled_output(long_sums, sum, *multiplier, *shift, rounding));
    }
}

/* `count` outputs from sums that fit 32 bits. */
NOINLINE void store_outputs(const requantization *r, dim index, dim count, const uint32_t *sums, void *y)
{
    keep_this_call();
    if (!is_regular(r))
        for (dim c = 0; c < count; c++) set_integer(r->int16_outputs, y, c, output_of(r, index + c, (int32_t)sums[c]));
    else if (!r->int16_outputs)
        store_regular(false, false, r, index, count, sums, y);
    else if (TIML_HAS_INT16 && r->long_sums)
        store_regular(true, true, r, index, count, sums, y);
    else
        store_regular(false, true, r, index, count, sums, y);
}

/* Moves on by so many entries of the tables. */
INLINE void pass_outputs(requantization *r, dim count)
{
    r->biases += TIML_HAS_INT16 && r->int16_terms && !is_regular(r) ? 2 * count : count;
    r->multipliers += count * r->step;
    r->shifts += count * r->step;
}
