/* The front ends in integers: from 16-bit samples to a map of 8 or 16 bits, with no float.
 *
 * Each frame is shifted left until its largest sample has `sample_bits`, so a quiet one is as precise as a loud one.
 * A frame's gain is the logarithm of what turns its sums into real values, or a spectrogram's into the output's steps.
 * The op's `gain` is that of a frame with no shift. It, the `power` and the logarithm of the `floor` have LOG_BITS of
 * fraction. A band or a coefficient becomes steps by a shift to the `left` and the upper product with `multiplier`.
 *
 * An equalised map has a pair of words `by_feature`. For a bin, the first adds to the gain. For a coefficient, they are
 * its own multiplier and shift. */
#include "fft.h"
#include "frames.h"
#include "logarithms.h"

enum { ENERGY_BITS = 60 }; /* the most of the sum of a frame's squared magnitudes */

/* No sample's magnitude is above 2 to this power. It is the place of the highest bit that differs from the one below.
 */
ALWAYS_INLINE int bits_of_peak(const excerpt *x)
{
    enum { WORDS = 8 };
    const uint16_t *samples = x->samples;
    const dim whole = x->length - x->length % (2 * WORDS);
    const uint32_t earlier = x->emphasises && x->has_earlier ? samples[-x->stride] : 0;
    uint32_t changes = 2 | (earlier ^ earlier << 1);
    for (dim i = 0; i < whole; i += 2 * WORDS) {
        uint32_t pairs[WORDS];
        UNROLL for (int word = 0; word < WORDS; word++) {
            const uint16_t *pair = samples + (i + 2 * word) * x->stride;
            if (HAS_UPPER_PRODUCTS && x->stride == 1) /* those processors load words from any address */
                memcpy(&pairs[word], pair, 4);
            else
                pairs[word] = pair[0] | (uint32_t)pair[x->stride] << 16;
        }
        UNROLL for (int word = 0; word < WORDS; word++) changes |= pairs[word] ^ pairs[word] << 1;
    }
    for (dim i = whole; i < x->length; i++) {
        const uint32_t sample = samples[i * x->stride];
        changes |= sample ^ sample << 1;
    }
    return 31 - zeros_before((changes | changes >> 16) & 0xffff);
}

ALWAYS_INLINE uint64_t energy_of(const int32_t *spectrum, dim size, dim k)
{
    return (uint64_t)(long_product(spectrum[k], spectrum[k]) + long_product(spectrum[size - k], spectrum[size - k]));
}

/* Of the logarithm of an energy. */
ALWAYS_INLINE int32_t times_half_power(int32_t logarithm, int32_t power)
{
    return upper_product(logarithm * 8, power * 256);
}

/* Makes each bin's energy its magnitude to the power, and returns what that adds to the frame's gain. */
INLINE int32_t raise_bins(int32_t *spectrum, dim size, int32_t power)
{
    const int32_t top = (ENERGY_BITS - 31 + zeros_before((uint32_t)size)) * (LOG_ONE / 2), none = -LOG_ONE;
    int32_t largest = 0;
    for (dim k = 0; k <= size / 2; k++) {
        const uint64_t energy = energy_of(spectrum, size, k);
        spectrum[size - k] = 0;
        spectrum[k] = energy ? times_half_power(fixed_log2(energy), power) : none;
        if (spectrum[k] > largest) largest = spectrum[k];
    }
    for (dim k = 0; k <= size / 2; k++)
        spectrum[k] = spectrum[k] == none ? 0 : (int32_t)fixed_exp2((spectrum[k] - largest) / 2 + top);
    complete_real_bins(true, spectrum, size);
    return largest - 2 * top;
}

ALWAYS_INLINE void put_steps(const timl_integer_spectrum_op *op, void *out, dim index, int32_t steps)
{
    const dim stored = min(max(steps + op->output_zero, op->low), op->high);
    if (op->output.element == TIML_INT16)
        ((int16_t *)out)[index] = (int16_t)stored;
    else
        ((int8_t *)out)[index] = (int8_t)stored;
}

ALWAYS_INLINE void write_bins(const timl_integer_spectrum_op *op, const int32_t *spectrum, int32_t gain,
                              const int32_t *pairs, void *out)
{
    for (dim k = 0; k <= op->fft / 2; k++) {
        const uint64_t energy = energy_of(spectrum, op->fft, k);
        int32_t steps = 0;
        if (energy) {
            int32_t logarithm = fixed_log2(energy);
            if (op->power != 2 * LOG_ONE) logarithm = times_half_power(logarithm, (int32_t)op->power);
            if (pairs) logarithm += pairs[2 * k];
            steps = (int32_t)fixed_exp2((int32_t)min(logarithm + gain, 16 * LOG_ONE));
        }
        put_steps(op, out, k, steps);
    }
}

ALWAYS_INLINE int32_t steps_of(int32_t logarithm, dim multiplier, dim left)
{
    const dim far = (1 << 30) >> left;
    if (left) logarithm = (int32_t)(min(max(logarithm, -far), far) * (1 << left));
    return upper_product(logarithm, (int32_t)multiplier);
}

/* Writes the bands, or if there are coefficients to make, keeps their logarithms. */
ALWAYS_INLINE void write_bands(const timl_integer_spectrum_op *op, const timl_frame *frame, const int32_t *spectrum,
                               int32_t gain, int32_t *logarithms, void *out)
{
    /* Where the floor is beyond any sum, all are shifted right. */
    const int32_t excess = (int32_t)max(((op->floor - gain) >> LOG_BITS) - ENERGY_BITS, 0);
    gain += excess * LOG_ONE;
    const uint64_t least = fixed_exp2((int32_t)op->floor - gain);
    const bin_run *runs = address(&op->runs, frame);
    const uint32_t *weights = address(&op->filters, frame);
    int64_t next = 0;
    for (dim band = 0; band < op->bands; band++) {
        const int32_t *re = spectrum + runs[band].first, *im = spectrum + op->fft - runs[band].first;
        int64_t sum = next;
        next = 0;
        for (const uint32_t *end = weights + runs[band].count; weights != end; weights++, re++, im--) {
            sum += long_product(short_product(*re, *weights, false), *re);
            next += long_product(short_product(*re, *weights, true), *re);
            sum += long_product(short_product(*im, *weights, false), *im);
            next += long_product(short_product(*im, *weights, true), *im);
        }
        if (__builtin_expect(excess + runs[band].right, 0)) sum >>= min(excess + runs[band].right, 63);
        const int32_t logarithm =
            __builtin_expect(sum != 0, 1) ? fixed_log2((uint64_t)sum + least) + gain : (int32_t)op->floor;
        if (op->coefficients)
            logarithms[band] = logarithm;
        else
            put_steps(op, out, band, steps_of(logarithm, op->multiplier, op->left));
    }
}

ALWAYS_INLINE void write_coefficients(const timl_integer_spectrum_op *op, const timl_frame *frame,
                                      const int32_t *logarithms, const int32_t *pairs, void *out)
{
    const int32_t *cosines = address(&op->cosines, frame);
    for (dim k = 0; k < op->coefficients; k++) {
        int32_t sum = 0;
        for (dim band = 0, i = k; band < op->bands; band++, i = next_cosine(i, k, op->bands))
            sum = plus_product(sum, logarithms[band], cosines[i]);
        const dim multiplier = pairs ? pairs[2 * k] : op->multiplier, left = pairs ? pairs[2 * k + 1] : op->left;
        put_steps(op, out, k, steps_of(sum, multiplier, left));
    }
}

/* Its scratch has words for fft + 1 numbers and, if there are coefficients, for the bands. */
KERNEL(integer_spectrum)
{
    keep_this_call();
    const map in = map_of(&op->input, frame), out = map_of(&op->output, frame);
    int32_t *spectrum = scratch(&op->work, frame), *logarithms = spectrum + op->fft + 1;
    const range share = shard_of_rows(out.rows, in.channels, frame);
    for (dim index = share.begin; index < share.end; index++) {
        const frame_place place = place_of_frame(&in, &out, op->first, op->hop, index);
        excerpt x = {.samples = (const int16_t *)in.values.data + place.from,
                     .window = address(&op->window, frame),
                     .stride = in.row_stride,
                     .length = op->length,
                     .emphasises = op->preemphasis != 0,
                     .has_earlier = place.row > 0,
                     .preemphasis = as_whole((int32_t)op->preemphasis),
                     .scale = 1};
        const int shift = (int)op->sample_bits - bits_of_peak(&x);
        x.scale = 1 << shift;
        real_fft(true, &x, op->fft, address(&op->twiddles, frame), spectrum);
        complete_real_bins(true, spectrum, op->fft);

        int32_t gain = (int32_t)(op->gain - shift * op->power);
        void *features = (char *)out.values.data + place.to * (op->output.element == TIML_INT16 ? 2 : 1);
        const int32_t *pairs = address(&op->by_feature, frame);
        if (pairs) pairs += 2 * (index % in.channels) * (out.channels / in.channels);
        if (!op->bands) {
            write_bins(op, spectrum, gain, pairs, features);
            continue;
        }
        if (op->power != 2 * LOG_ONE) gain += raise_bins(spectrum, op->fft, (int32_t)op->power);
        write_bands(op, frame, spectrum, gain, logarithms, features);
        write_coefficients(op, frame, logarithms, pairs, features);
    }
}
