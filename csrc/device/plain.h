/* The int8 blocks for any processor. */

enum { BLOCK_OUTPUTS = 4, BLOCK_TERMS = 1 };

/* (x * multiplier + 2^30) >> 31, for a multiplier of at least 2^30. */
INLINE int32_t times_fraction(int32_t x, int32_t multiplier) { return ivec_high_product(x, multiplier); }

INLINE int32_t half_as_int8(int32_t x) { return ivec_clamp(x >> 1, INT8_MIN, INT8_MAX); }

static __attribute__((noinline)) int32_t rescaled(const rescaling *r, dim channel, uint32_t sum)
{
    const factor f = factor_from(r->multipliers[channel * r->step], r->shifts[channel * r->step]);
    return ivec_clamp(ivec_add(scaled((int32_t)(sum + (uint32_t)r->biases[channel]), &f), r->zero), r->low, r->high);
}

INLINE void put_wide(const rescaling *r, dim first, dim count, const uint32_t *sums, void *pixel)
{
    for (dim c = first; c < first + count; c++) ((int16_t *)pixel)[c] = (int16_t)rescaled(r, c, *sums++);
}

/* Nearly every factor is below a half. Rounding then takes few steps: the last bit is shifted out with the zero point.
 */
static __attribute__((noinline)) void put_run(const rescaling *r, dim first, dim count, const uint32_t *sums, int8_t *y)
{
    const dim step = r->step;
    const int32_t *bias = r->biases + first, *multiplier = r->multipliers + first * step, rounding = 2 * r->zero + 1;
    const int8_t *shift = r->shifts + first * step;
    int8_t *to = y, *const end = y + count;
    for (; to != end && *shift < 0; to++, multiplier += step, shift += step) {
        const int32_t bits = ~*shift, high = times_fraction((int32_t)(*sums++ + (uint32_t)*bias++), *multiplier);
        *to = (int8_t)half_as_int8(ivec_add(ivec_add(high, high >> 31) >> bits, rounding));
    }
    for (; to != end; to++) *to = (int8_t)rescaled(r, first + (dim)(to - y), *sums++);
    const int32_t low = r->low, high = r->high;
    for (to = y; (low > INT8_MIN || high < INT8_MAX) && to != end; to++) *to = (int8_t)ivec_clamp(*to, low, high);
}

/* Two pixels by two outputs at a time, so that each value loaded is used twice. The second pixel's sums are RUN later.
 */
static __attribute__((noinline)) void sum_two(const product_job *job, const int8_t *lines, const int8_t *weights,
                                              dim count, uint32_t *sums)
{
    const int8_t *end = lines + job->terms;
    for (dim c = 0; c < count; c += 2, sums += 2) {
        const int8_t *w = weights + (c & ~3) * job->terms + (c & 3);
        uint32_t first0 = 0, first1 = 0, second0 = 0, second1 = 0;
        for (const int8_t *a = lines, *b = lines + job->line_step; a != end; a++, b++, w += BLOCK_OUTPUTS) {
            first0 += (uint32_t)(*a * w[0]), first1 += (uint32_t)(*a * w[1]);
            second0 += (uint32_t)(*b * w[0]), second1 += (uint32_t)(*b * w[1]);
        }
        sums[0] = first0, sums[1] = first1, sums[RUN] = second0, sums[RUN + 1] = second1;
    }
}

static __attribute__((noinline)) void sum_one(const int8_t *line, dim terms, const int8_t *weights, dim count,
                                              uint32_t *sums)
{
    for (; count > 0; count -= BLOCK_OUTPUTS, sums += BLOCK_OUTPUTS) {
        uint32_t totals[BLOCK_OUTPUTS] = {0};
        for (const int8_t *x = line; x != line + terms; x++, weights += BLOCK_OUTPUTS)
            UNROLL for (int o = 0; o < BLOCK_OUTPUTS; o++) totals[o] += (uint32_t)(*x * weights[o]);
        UNROLL for (int o = 0; o < BLOCK_OUTPUTS; o++) sums[o] = totals[o];
    }
}

INLINE void prepare_two(const product_job *job, const int8_t *lines) { (void)job, (void)lines; }

static __attribute__((noinline)) void multiply_lines(const product_job *job, const int8_t *lines, dim count,
                                                     int8_t *output)
{
    const rescaling *r = &job->rescaling;
    uint32_t sums[2 * RUN];
    for (dim i = 0; i < count; i += 2) {
        const int8_t *line = lines + i * job->line_step;
        int8_t *y = output + i * job->output_step;
        if (i + 1 < count) prepare_two(job, line);
        for (dim c = 0; c < job->outputs; c += RUN) {
            const dim run = min(job->outputs - c, RUN);
            if (i + 1 < count) {
                sum_two(job, line, job->weights + c * job->terms, run, sums);
                put_run(r, c, run, sums + RUN, y + job->output_step + c);
            } else {
                sum_one(line, job->terms, job->weights + c * job->terms, run, sums);
            }
            if (job->wide)
                put_wide(r, c, run, sums, y);
            else
                put_run(r, c, run, sums, y + c);
        }
    }
}

/* For `count` channels, which is a constant. */
INLINE void sum_channels(const depthwise_job *job, const int8_t *x, const int8_t *weights, int count, uint32_t *sums)
{
    uint32_t totals[4] = {0};
    for (const tap_offsets *tap = job->taps; tap != job->end; tap++)
        UNROLL for (int c = 0; c < count; c++)
            totals[c] += (uint32_t)((x[tap->input + c] - job->input_zero) * weights[tap->weight + c]);
    UNROLL for (int c = 0; c < count; c++) sums[c] = totals[c];
}

INLINE void sum_four(const depthwise_job *job, const int8_t *x, const int8_t *weights, uint32_t *sums)
{
    sum_channels(job, x, weights, 4, sums);
}

static __attribute__((noinline)) void sum_taps(const depthwise_job *given, const int8_t *x, const int8_t *weights,
                                               dim count, uint32_t *sums)
{
    const depthwise_job job = *given;
    for (; count >= 4; count -= 4, x += 4, weights += 4, sums += 4) sum_four(&job, x, weights, sums);
    for (; count > 0; count--) sum_channels(&job, x++, weights++, 1, sums++);
}

/* A word at a time: the C libraries of small processors often move single bytes. */
INLINE void move_bytes(int8_t *to, const int8_t *from, dim count)
{
    for (uint32_t word; count >= 4; count -= 4, from += 4, to += 4) {
        memcpy(&word, from, sizeof word);
        memcpy(to, &word, sizeof word);
    }
    while (count-- > 0) *to++ = *from++;
}

INLINE void fill_bytes(int8_t *to, int32_t value, dim count)
{
    const uint32_t word = (uint8_t)value * UINT32_C(0x01010101);
    for (; count >= 4; count -= 4, to += 4) memcpy(to, &word, sizeof word);
    while (count-- > 0) *to++ = (int8_t)value;
}
