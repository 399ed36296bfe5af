/* TFLite Micro's front end for speech, in integers: a spectrum, 40 mel bands, less their noise, with a gain that
 * falls as the noise rises, and then a logarithm. _numbers/micro_frontend.py makes the tables. */
#include "energies.h"

/* The state has the two halves of each band's noise, and then the count of the warm-up's frames so far. */
enum { MICRO_BANDS = 40, MICRO_STATE = 2 * MICRO_BANDS + 1 };

/* Where each table starts among the op's `words`, and among its `halves`. */
enum { MICRO_SPLIT_TWIDDLES = 3 * MICRO_POINTS / 4, MICRO_SLOPES = MICRO_SPLIT_TWIDDLES + 124 };
enum { MICRO_WINDOW = MICRO_SLOPES + 236 };
enum { MICRO_WIDTHS, MICRO_GAINS = MICRO_BANDS + 1, MICRO_LOGS = MICRO_GAINS + 3 * 33 };

/* The nearest whole root of high * 65536 + low, which is below 2^48. A root of 32 bits' worth stops at 65535. */
INLINE uint32_t micro_root(uint32_t high, uint32_t low)
{
    const uint32_t upper = high + (low >> 16), lower = (high << 16) + low;
    if (!upper && !lower) return 0;
    const int beyond = upper >> 16 ? (micro_bit_length(upper) - 15) >> 1 : (micro_bit_length(lower) - 31) >> 1;
    const uint32_t top = beyond > 0 ? upper << (16 - 2 * beyond) | lower >> 2 * beyond : lower << -2 * beyond;

    /* Newton's method on the leading 32 bits, from a tangent. Its last step takes in the others. */
    uint32_t root = (top >> 17) + (top >> 18) + 21845;
    root = (root + top / root) >> 1;
    root = (root + top / root) >> 1;
    if (beyond > 0)
        root = (root << beyond) + (uint32_t)((int32_t)((top - root * root) << (beyond - 1)) / (int32_t)root);
    else
        root >>= -beyond;

    int32_t rest = (int32_t)(lower - root * root);
    for (; rest > (int32_t)root; root++) rest -= (int32_t)(2 * root + 1);
    for (; rest <= -(int32_t)root; root--) rest += (int32_t)(2 * root - 1);
    return beyond <= 0 && root > UINT16_MAX ? UINT16_MAX : root;
}

/* Each bin lies on the falling slope of one band and the rising slope of the next. The halves of its energy are summed
 * apart, which needs no product of 64 bits. The bands' magnitudes replace bins that are done with. */
NOINLINE void micro_filter(uint32_t *points, const uint32_t *slopes, const int16_t *widths, int shift)
{
    keep_this_call();
    const uint32_t *energy = points + MICRO_FIRST_BIN;
    uint32_t high = 0, low = 0;
    for (dim band = -1; band < MICRO_BANDS; band++) {
        uint32_t next_high = 0, next_low = 0;
        const uint32_t *end = energy + *widths++;
        do {
            const uint32_t value = *energy++, both = *slopes++, falling = both & 0xFFFF, rising = both >> 16;
            high += falling * (value >> 16);
            low += falling * (value & 0xFFFF);
            next_high += rising * (value >> 16);
            next_low += rising * (value & 0xFFFF);
        } while (energy < end);
        if (band >= 0) points[band] = micro_root(high, low) >> shift;
        high = next_high;
        low = next_low;
    }
}

/* `gains` has a parabola for each octave of the noise. */
INLINE uint32_t micro_gain(uint32_t noise, const int16_t *gains)
{
    const int bits = micro_bit_length(noise);
    const int16_t *terms = gains + 3 * bits;
    const int32_t place = (int32_t)((bits < 11 ? noise << (11 - bits) : noise >> (bits - 11)) & 1023);
    const int32_t slope = (terms[2] * place >> 5) + terms[1] * 32;
    return (uint32_t)(int16_t)(terms[0] + ((slope * place + (1 << 14)) >> 15));
}

/* 64 ln(x). `bulges` has how far log2 lies above its chord, at 129 places of an octave. */
INLINE int16_t micro_log(uint32_t x, const int16_t *bulges)
{
    if (x <= 1) return 0;
    const int whole = micro_bit_length(x) - 1;
    const int32_t fraction = (int32_t)(x << (32 - whole) >> 16);
    const int16_t *ends = bulges + (fraction >> 9);
    const int32_t rest = fraction + ends[0] + ((ends[1] - ends[0]) * (fraction & 511) >> 16);
    const uint32_t ln2 = 45426, natural = ln2 * (uint32_t)whole + ((ln2 * (uint32_t)rest + (1 << 15)) >> 16);
    return (int16_t)((natural + 512) >> 10);
}

/* The noise follows each band slowly, with 10 more bits than it. Fractions have 14 bits. */
NOINLINE void micro_denoise(const uint32_t *bands, int16_t *state, const int16_t *halves, int16_t *y)
{
    keep_this_call();
    for (dim band = 0; band < MICRO_BANDS; band++, state += 2) {
        const uint32_t before = (uint16_t)state[0] | (uint32_t)state[1] << 16;
        const uint32_t signal = bands[band] << 10, pace = band & 1 ? 983 : 409;
        const uint32_t noise = (uint32_t)(((uint64_t)signal * pace + (uint64_t)before * (16384 - pace)) >> 14);
        state[0] = (int16_t)noise;
        state[1] = (int16_t)(noise >> 16);

        const uint32_t least = (uint32_t)((uint64_t)bands[band] * 819 >> 14);
        const uint32_t above = signal > noise ? (signal - noise) >> 10 : 0, kept = above > least ? above : least;
        const uint32_t ratio = (uint32_t)((uint64_t)kept * micro_gain(noise, halves + MICRO_GAINS) >> 6);
        const uint32_t shrunk = ratio < 8192 ? ratio * ratio >> 20 : (ratio >> 6) - 64;
        y[band] = micro_log(shrunk << 3, halves + MICRO_LOGS);
    }
}

/* Leaves the magnitude of each band at the start of `points`. A quiet frame is shifted up for the FFT. */
ALWAYS_INLINE void micro_bands(const timl_micro_frontend_op *op, const timl_frame *frame, const int16_t *x,
                               uint32_t *points)
{
    const uint32_t *words = address(&op->words, frame);
    const int16_t *halves = address(&op->halves, frame);
    uint32_t peak = micro_apply_window(x, op->input.row_stride, words + MICRO_WINDOW, points);
    if (peak > INT16_MAX && op->peak_wraps) peak = micro_wrapping_peak(x, op->input.row_stride, words + MICRO_WINDOW);
    const int shift = 15 - micro_bit_length(peak & INT16_MAX);
    micro_first_pass(points, shift);
    micro_later_passes(points, words);
    micro_split(points, words + MICRO_SPLIT_TWIDDLES);
    micro_filter(points, words + MICRO_SLOPES, halves + MICRO_WIDTHS, shift);
}

/* The input has a row for each count. A shard takes whole channels, as each frame needs the noise of the one before. */
KERNEL(micro_frontend)
{
    const map in = map_of(&op->input, frame), out = map_of(&op->output, frame);
    const range rows = band_of(out.rows, frame), share = shard_of(frame->samples * in.channels, frame);
    uint32_t *points = scratch(&op->points, frame);
    for (dim i = share.begin; i < share.end; i++) {
        const dim sample = i / in.channels, channel = i % in.channels;
        int16_t *state =
            (int16_t *)address(&op->state, frame) + sample * op->state.sample_stride + channel * MICRO_STATE;
        if (op->restarts && rows.begin == 0) memset(state, 0, MICRO_STATE * sizeof *state);
        for (dim row = rows.begin; row < rows.end; row++) {
            const int16_t *x = (const int16_t *)in.values.data + offset_in(&in, sample, row * op->hop, 0) + channel;
            int16_t *y = (int16_t *)out.values.data + offset_in(&out, sample, row, 0) + channel * MICRO_BANDS;
            if (op->warm_up && state[MICRO_STATE - 1] < op->warm_up) {
                state[MICRO_STATE - 1]++;
                memset(y, 0, MICRO_BANDS * sizeof *y);
            } else {
                micro_bands(op, frame, x, points);
                micro_denoise(points, state, address(&op->halves, frame), y);
            }
        }
    }
}
