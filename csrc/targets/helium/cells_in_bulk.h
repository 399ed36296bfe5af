/* Four units at a time of the steps that kernels/integer/lstm.c and gru.c describe. */
#pragma once

#include "lanes.h"

/* These three are those of kernels/integer/sigmoid.h. */
ALWAYS_INLINE int32x4_t lanes_along_sigmoid(const int32_t *table, int32x4_t x, int32_t bits)
{
    const int32x4_t place = vabsq_s32(x);
    const uint32x4_t index = vminq_u32(vreinterpretq_u32_s32(vshlq_r_s32(place, -bits)), vdupq_n_u32(255));
    const int32x4_t lower = vldrwq_gather_shifted_offset_s32(table, index);
    const int32x4_t rise = vsubq_s32(vldrwq_gather_shifted_offset_s32(table + 1, index), lower);
    return vmlaq_n_s32(vmulq_s32(vandq_s32(place, vdupq_n_s32((1 << bits) - 1)), rise), lower, 1 << bits);
}

ALWAYS_INLINE int32x4_t sigmoid_lanes(const int32_t *table, int32x4_t x)
{
    const int32x4_t upper = vminq_s32(lanes_along_sigmoid(table, x, 9), vdupq_n_s32(INT16_MAX << 10));
    const uint32x4_t mirror = vshrq_n_u32(vreinterpretq_u32_s32(vshrq_n_s32(x, 31)), 7); /* 2^25 - 1 below zero */
    return vrshrq_n_s32(veorq_s32(upper, vreinterpretq_s32_u32(mirror)), 10);
}

ALWAYS_INLINE int32x4_t tanh_lanes(const int32_t *table, int32x4_t x)
{
    const int32x4_t size = vsubq_n_s32(lanes_along_sigmoid(table, x, 8), 1 << 23);
    return vrshrq_n_s32(veorq_s32(size, vshrq_n_s32(x, 31)), 8);
}

/* Saturates. Clang 14 takes the same by `vqmovnb` and `vmovlb` for 0. */
ALWAYS_INLINE int32x4_t int16_lanes(int32x4_t x) { return vshrq_n_s32(vqshlq_n_s32(x, 16), 16); }

ALWAYS_INLINE int16_t *int16s_of(const timl_view *view, const timl_frame *frame, dim sample)
{
    return (int16_t *)address(view, frame) + sample * view->sample_stride;
}

ALWAYS_INLINE int32x4_t both_parts(const int16_t *x, const int16_t *h, dim at)
{
    return vaddq_s32(vldrhq_s32(x + at), vldrhq_s32(h + at));
}

ALWAYS_INLINE void store_cell_outputs(bool int16, void *y, dim at, int32x4_t x, int32_t zero)
{
    x = vaddq_n_s32(x, zero);
    store_lanes(int16, y, at, int16 ? int16_lanes(x) : clamp_lanes(x, INT8_MIN, INT8_MAX));
}

/* Three times an LSTM's gate, before its function. */
ALWAYS_INLINE int32x4_t tripled_gate(const int16_t *x, const int16_t *h, dim at)
{
    return vmulq_n_s32(int16_lanes(both_parts(x, h, at)), 3);
}

/* It takes the usual cell: that with tanh, and without peepholes. */
ALWAYS_INLINE dim lstm_in_bulk(const timl_integer_lstm_cell_op *op, const timl_frame *frame, dim sample, dim count)
{
    if (op->function != TIML_TANH || address(&op->peephole, frame)) return 0;
    const bool int16 = is_int16(&op->output);
    const int16_t *x = int16s_of(&op->input, frame, sample), *h = int16s_of(&op->recurrent, frame, sample);
    int16_t *cells = int16s_of(&op->cell, frame, sample);
    void *y = (char *)address(&op->output, frame) + (sample * op->output.sample_stride << int16);
    const int32_t *table = address(&op->table, frame);
    const scalers products = scalers_of(&op->scalers, frame);
    const dim units = op->cell.channels, forget = op->cifg ? 0 : units;
    for (dim c = 0; c + 4 <= count; c += 4) {
        const int32x4_t f = sigmoid_lanes(table, tripled_gate(x, h, forget + c));
        const int32x4_t i =
            op->cifg ? vsubq_s32(vdupq_n_s32(INT16_MAX), f) : sigmoid_lanes(table, tripled_gate(x, h, c));
        const int32x4_t kept = requantize_lanes(vmulq_s32(f, vldrhq_s32(cells + c)), factor_of(products, 0));
        const int32x4_t g = tanh_lanes(table, tripled_gate(x, h, forget + units + c));
        const int32x4_t fresh = requantize_lanes(vmulq_s32(i, g), factor_of(products, 1));
        const int32x4_t sum = vaddq_s32(int16_lanes(kept), int16_lanes(fresh));
        const int32x4_t cell = int16_lanes(clamp_lanes(sum, -op->clip, op->clip));
        vstrhq_s32(cells + c, cell);
        const int32x4_t squashed = tanh_lanes(table, vrshlq_n_s32(vmulq_n_s32(cell, 3), op->cell_shift));
        const int32x4_t o = sigmoid_lanes(table, tripled_gate(x, h, forget + 2 * units + c));
        const int32x4_t output = requantize_lanes(vmulq_s32(o, squashed), factor_of(products, 2));
        store_cell_outputs(int16, y, c, output, op->output_zero);
    }
    return count / 4 * 4;
}

ALWAYS_INLINE int32x4_t gru_gate_lanes(const int32_t *table, const int16_t *x, const int16_t *h, dim at)
{
    return sigmoid_lanes(table, vmulq_n_s32(both_parts(x, h, at), 12));
}

ALWAYS_INLINE dim gru_in_bulk(const timl_integer_gru_cell_op *op, const timl_frame *frame, dim sample, dim count)
{
    const bool int16 = is_int16(&op->output);
    const int16_t *x = int16s_of(&op->input, frame, sample), *h = int16s_of(&op->recurrent, frame, sample);
    int16_t *cells = int16s_of(&op->cell, frame, sample);
    void *y = (char *)address(&op->output, frame) + (sample * op->output.sample_stride << int16);
    const int32_t *table = address(&op->table, frame);
    const one_factor f = factor_of(scalers_of(&op->scalers, frame), 0);
    const int32_t far = (INT32_MAX - UINT16_MAX) >> max(f.shift, 0);
    const dim units = op->cell.channels;
    for (dim c = 0; c + 4 <= count; c += 4) {
        int32x4_t cell;
        if (op->only_resets) {
            cell = vrshrq_n_s32(vmulq_s32(gru_gate_lanes(table, x, h, c), vldrhq_s32(cells + c)), 15);
        } else {
            int32x4_t late = vldrhq_s32(h + 2 * units + c);
            late = op->reset_after ? vrshrq_n_s32(vmulq_s32(gru_gate_lanes(table, x, h, c), late), 13)
                                   : vshlq_n_s32(late, 2);
            const int32x4_t sum = vmlaq_n_s32(late, vldrhq_s32(x + 2 * units + c), 4);
            const int32x4_t fresh = vrshlq_n_s32(tanh_lanes(table, vmulq_n_s32(sum, 3)), -op->cell_shift);
            const int32x4_t update = gru_gate_lanes(table, x, h, units + c);
            cell = vaddq_s32(fresh, vrshrq_n_s32(vmulq_s32(update, vsubq_s32(vldrhq_s32(cells + c), fresh)), 15));
            vstrhq_s32(cells + c, cell);
        }
        store_cell_outputs(int16, y, c, requantize_lanes(clamp_lanes(cell, -far, far), f), op->output_zero);
    }
    return count / 4 * 4;
}
