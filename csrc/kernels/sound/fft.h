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

/* Unless `inside`, the sample may be the frame's first. */
ALWAYS_INLINE fft_value emphasised(bool fixed, bool inside, const excerpt *x, dim index)
{
    const fft_value sample = sample_of(fixed, x, index);
    if (!x->emphasises || !(inside || index > 0 || x->has_earlier)) return sample;
    const fft_value share = times_factor(fixed, sample_of(fixed, x, index - 1), x->preemphasis);
    return minus(fixed, sample, fixed ? plus(fixed, share, share) : share);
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

/* Spectrum q of four comes from samples q, q + 4 and so on. They lie in the order 0, 2, 1, 3. */
ALWAYS_INLINE dim start_of_spectrum(int q, dim n) { return (q % 2 * 2 + q / 2) * n; }

ALWAYS_INLINE phasor bin_of(bool fixed, void *up, void *down, int q, dim n)
{
    return (phasor){value_in(fixed, up, start_of_spectrum(q, n)), value_in(fixed, down, start_of_spectrum(q, n))};
}

ALWAYS_INLINE phasor twiddle_of(bool fixed, const void *twiddles, int q)
{
    return (phasor){factor_in(fixed, twiddles, 2 * q - 2), factor_in(fixed, twiddles, 2 * q - 1)};
}

/* Joins their bin k, whose parts are at `up` and `down` for the first of them. */
ALWAYS_INLINE void join_bins(bool fixed, void *up, void *down, dim n, const void *twiddles)
{
    phasor odd, odd_gap, even, even_gap;
    const phasor second = rotated(fixed, bin_of(fixed, up, down, 1, n), twiddle_of(fixed, twiddles, 1));
    phasor_sum_and_gap(fixed, second, bin_of(fixed, up, down, 3, n), twiddle_of(fixed, twiddles, 3), &odd, &odd_gap);
    finish_first(fixed);
    const phasor whole = bin_of(fixed, up, down, 0, n), first = {halved(fixed, whole.re), halved(fixed, whole.im)};
    phasor_sum_and_gap(fixed, first, bin_of(fixed, up, down, 2, n), twiddle_of(fixed, twiddles, 2), &even, &even_gap);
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
        const dim early = first + q * apart, late = early + 4 * apart;
        if (q == 2) finish_first(fixed);
        sums[q] = as_whole(0);
        if (inside || early < x->length)
            sums[q] = times_factor(fixed, emphasised(fixed, inside, x, early), factor_in(fixed, x->window, early));
        gaps[q] = sums[q];
        if (n == 8 && (inside || late < x->length))
            sum_and_gap(fixed, sums[q], emphasised(fixed, true, x, late), factor_in(fixed, x->window, late), &sums[q],
                        &gaps[q]);
    }
    spectrum = not_before_here(fixed, spectrum);
    join_first_bins(fixed, sums, spectrum, n / 4);
    if (n == 8) join_middle_bins(fixed, gaps, values_from(fixed, spectrum, 1), 2);
}

/* The bits of an index below `size`, in the opposite order. */
ALWAYS_INLINE dim reversed_bits(dim index, dim size)
{
    uint32_t bits = (uint32_t)index;
#if HAS_UPPER_PRODUCTS
    __asm__("rbit %0, %1" : "=r"(bits) : "r"(bits));
    bits >>= 16;
#else
    bits = (bits & 0x5555) << 1 | (bits >> 1 & 0x5555);
    bits = (bits & 0x3333) << 2 | (bits >> 2 & 0x3333);
    bits = (bits & 0x0f0f) << 4 | (bits >> 4 & 0x0f0f);
    bits = (bits & 0x00ff) << 8 | bits >> 8;
#endif
    return (dim)(bits * (uint32_t)size >> 16);
}

ALWAYS_INLINE void first_pass(bool fixed, const excerpt *x, dim size, dim n, void *spectrum)
{
    const dim count = size / n, inside = x->emphasises ? 0 : min(x->length - (size - count), count);
    dim first = 0;
    for (; first < inside; first++)
        short_spectrum(fixed, true, x, first, count, n, values_from(fixed, spectrum, reversed_bits(first, size)));
    for (; first < count; first++)
        short_spectrum(fixed, false, x, first, count, n, values_from(fixed, spectrum, reversed_bits(first, size)));
}

/* From spectra of length n to those of 4 n. */
ALWAYS_INLINE void later_pass(bool fixed, void *spectra, dim size, dim n, const void *twiddles)
{
    ROLLED for (dim start = 0; start < size; start += 4 * n) {
        void *spectrum = values_from(fixed, spectra, start), *middle = values_from(fixed, spectrum, n / 2);
        fft_value bins[4];
        UNROLL for (int q = 0; q < 4; q++) bins[q] = value_in(fixed, spectrum, start_of_spectrum(q, n));
        join_first_bins(fixed, bins, spectrum, n);
        UNROLL for (int q = 0; q < 4; q++) bins[q] = value_in(fixed, middle, start_of_spectrum(q, n));
        join_middle_bins(fixed, bins, middle, n);
    }
    ROLLED for (dim k = 1; 2 * k < n; k++) {
        const void *own = (const int32_t *)twiddles + 6 * (k * (size / (4 * n)) - 1);
        void *up = values_from(fixed, spectra, k), *down = values_from(fixed, spectra, n - k);
        ROLLED for (dim start = 0; start < size; start += 4 * n) {
            if (4 * n < size) own = not_before_here(fixed, own);
            join_bins(fixed, values_from(fixed, up, start), values_from(fixed, down, start), n, own);
        }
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

/* Lets the two real bins be read as any other: the first gets an imaginary part, and the last is both of its parts. */
ALWAYS_INLINE void complete_real_bins(bool fixed, void *spectrum, dim size)
{
    const fft_value last = times_factor(fixed, value_in(fixed, spectrum, size / 2), root_half(fixed));
    put_value(fixed, spectrum, size / 2, fixed ? plus(fixed, last, last) : last);
    put_value(fixed, spectrum, size, as_whole(0));
}
