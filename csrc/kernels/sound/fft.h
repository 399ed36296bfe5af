/* The FFT of a windowed frame of real samples, in floats or in integers.
 *
 * A spectrum of n numbers has the real part of bin k at k, and its imaginary part at n - k. Bins 0 and n / 2 are real.
 * Each pass joins four such spectra into one, in their place. The first reads the frame itself, so nothing is
 * reordered afterwards. The bins come out conjugated, and in integers each pass halves them. */
#pragma once

#include "numbers.h"

enum { MOST_LATER_PASSES = 7 };

/* One frame. Its samples are int16, or vectors with a frame in each lane. */
typedef struct {
    const void *samples, *window;
    dim stride, length;
    bool emphasises, has_earlier; /* whether there is a sample before the first */
    fft_value preemphasis;
    int32_t scale; /* on int16 samples */
} excerpt;

ALWAYS_INLINE fft_value sample_of(bool fixed, const excerpt *x, dim index)
{
    if (fixed) return as_whole(((const int16_t *)x->samples)[index * x->stride] * x->scale);
    return as_real(vec_load((const float *)x->samples + index * x->stride));
}

/* Unless `inside`, the sample may be the frame's first, or beyond its last. */
ALWAYS_INLINE fft_value windowed(bool fixed, bool inside, const excerpt *x, dim index)
{
    if (!inside && index >= x->length) return as_whole(0);
    fft_value sample = sample_of(fixed, x, index);
    if (x->emphasises && (inside || index > 0 || x->has_earlier)) {
        const fft_value share = times_factor(fixed, sample_of(fixed, x, index - 1), x->preemphasis);
        sample = minus(fixed, sample, fixed ? plus(fixed, share, share) : share);
    }
    return times_factor(fixed, sample, factor_in(fixed, x->window, index));
}

/* Joins bin 0 of four spectra of length n. */
ALWAYS_INLINE void join_first_bins(bool fixed, const fft_value bins[4], void *spectrum, dim n)
{
    const fft_value a = halved(fixed, bins[0]), b = halved(fixed, bins[1]);
    const fft_value c = halved(fixed, bins[2]), d = halved(fixed, bins[3]);
    const fft_value even = plus(fixed, a, c), odd = plus(fixed, b, d);
    put_value(fixed, spectrum, 0, plus(fixed, even, odd));
    put_value(fixed, spectrum, n, minus(fixed, a, c));
    put_value(fixed, spectrum, 2 * n, minus(fixed, even, odd));
    put_value(fixed, spectrum, 3 * n, minus(fixed, b, d));
}

/* Joins their bin n / 2, which is at `middle` for the first of them. */
ALWAYS_INLINE void join_middle_bins(bool fixed, const fft_value bins[4], void *middle, dim n)
{
    const fft_value a = halved(fixed, bins[0]), c = halved(fixed, bins[2]);
    const fft_value re = times_factor(fixed, minus(fixed, bins[1], bins[3]), root_half(fixed));
    const fft_value im = times_factor(fixed, plus(fixed, bins[1], bins[3]), root_half(fixed));
    put_value(fixed, middle, 0, plus(fixed, a, re));
    put_value(fixed, middle, n, minus(fixed, a, re));
    put_value(fixed, middle, 2 * n, minus(fixed, im, c));
    put_value(fixed, middle, 3 * n, plus(fixed, im, c));
}

/* Joins their bin k, whose parts are at `up` and `down` for the first of them. */
ALWAYS_INLINE void join_bins(bool fixed, void *up, void *down, dim n, const void *twiddles)
{
    phasor t[4];
    UNROLL for (int q = 3; q >= 0; q--) {
        t[q] = (phasor){value_in(fixed, up, q * n), value_in(fixed, down, q * n)};
        if (q)
            t[q] = rotated(fixed, t[q],
                           (phasor){factor_in(fixed, twiddles, 2 * q - 2), factor_in(fixed, twiddles, 2 * q - 1)});
        else
            t[q] = (phasor){halved(fixed, t[q].re), halved(fixed, t[q].im)};
    }
    const phasor even = {plus(fixed, t[0].re, t[2].re), plus(fixed, t[0].im, t[2].im)};
    const phasor odd = {plus(fixed, t[1].re, t[3].re), plus(fixed, t[1].im, t[3].im)};
    const phasor even_gap = {minus(fixed, t[0].re, t[2].re), minus(fixed, t[0].im, t[2].im)};
    const phasor odd_gap = {minus(fixed, t[1].re, t[3].re), minus(fixed, t[1].im, t[3].im)};
    put_value(fixed, up, 0, plus(fixed, even.re, odd.re));
    put_value(fixed, down, 3 * n, plus(fixed, even.im, odd.im));
    put_value(fixed, down, n, minus(fixed, even.re, odd.re));
    put_value(fixed, up, 2 * n, minus(fixed, odd.im, even.im));
    put_value(fixed, up, n, minus(fixed, even_gap.re, odd_gap.im));
    put_value(fixed, down, 2 * n, plus(fixed, even_gap.im, odd_gap.re));
    put_value(fixed, down, 0, plus(fixed, even_gap.re, odd_gap.im));
    put_value(fixed, up, 3 * n, minus(fixed, odd_gap.re, even_gap.im));
}

/* The spectrum of 4 or 8 samples, from `first` on and `apart`. */
ALWAYS_INLINE void short_spectrum(bool fixed, bool inside, const excerpt *x, dim first, dim apart, dim n,
                                  void *spectrum)
{
    fft_value sums[4], gaps[4];
    UNROLL for (int q = 0; q < 4; q++) {
        const fft_value early = windowed(fixed, inside, x, first + q * apart);
        sums[q] = gaps[q] = early;
        if (n == 8) {
            const fft_value late = windowed(fixed, inside, x, first + (q + 4) * apart);
            sums[q] = plus(fixed, early, late);
            gaps[q] = minus(fixed, early, late);
        }
    }
    join_first_bins(fixed, sums, spectrum, n / 4);
    if (n == 8) join_middle_bins(fixed, gaps, values_from(fixed, spectrum, 1), 2);
}

/* The next of the places of the short spectra, which count in base 4 with their digits reversed. */
ALWAYS_INLINE dim next_place(dim place, dim size)
{
    dim step = size / 4;
    while ((place & 3 * step) == 3 * step) {
        place -= 3 * step;
        step /= 4;
    }
    return place + step;
}

ALWAYS_INLINE void first_pass(bool fixed, const excerpt *x, dim size, dim n, void *spectrum)
{
    const dim count = size / n, inside = min(x->length - (size - count), count);
    for (dim first = 0, place = 0; first < count; first++, place = next_place(place, size)) {
        if (first < inside && (first > 0 || !x->emphasises))
            short_spectrum(fixed, true, x, first, count, n, values_from(fixed, spectrum, place));
        else
            short_spectrum(fixed, false, x, first, count, n, values_from(fixed, spectrum, place));
    }
}

/* From spectra of length n to those of 4 n. */
ALWAYS_INLINE void later_pass(bool fixed, void *spectra, dim size, dim n, const void *twiddles)
{
    ROLLED for (dim start = 0; start < size; start += 4 * n) {
        void *spectrum = values_from(fixed, spectra, start), *middle = values_from(fixed, spectrum, n / 2);
        fft_value bins[4];
        UNROLL for (int q = 0; q < 4; q++) bins[q] = value_in(fixed, spectrum, q * n);
        join_first_bins(fixed, bins, spectrum, n);
        UNROLL for (int q = 0; q < 4; q++) bins[q] = value_in(fixed, middle, q * n);
        join_middle_bins(fixed, bins, middle, n);
    }
    ROLLED for (dim k = 1; 2 * k < n; k++) {
        const void *own = (const int32_t *)twiddles + 6 * (k * (size / (4 * n)) - 1);
        ROLLED for (dim start = 0; start < size; start += 4 * n)
            join_bins(fixed, values_from(fixed, spectra, start + k), values_from(fixed, spectra, start + n - k), n,
                      own);
    }
}

/* `size` is a power of two from 4 to 65536. With the passes unrolled, a constant size makes every offset a constant. */
ALWAYS_INLINE void real_fft(bool fixed, const excerpt *x, dim size, const void *twiddles, void *spectrum)
{
    const dim shortest = size & 0x15555 ? 4 : 8;
    first_pass(fixed, x, size, shortest, spectrum);
    UNROLL for (int pass = 0; pass < MOST_LATER_PASSES; pass++) {
        const dim n = shortest << 2 * pass;
        if (n < size) later_pass(fixed, spectrum, size, n, twiddles);
    }
}
