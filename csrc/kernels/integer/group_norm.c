/* Integer GroupNorm. All pixels are one row. */
#include "normalize.h"

/* For each channel of a block of whole groups. They lie in the scratch. */
typedef struct {
    int64_t *sums, *squares;
    int32_t *means, *multipliers, *shifts;
} channel_statistics;

INLINE void sum_integer_channels(bool int16, const map *in, dim sample, range channels, const channel_statistics *of)
{
    int64_t *restrict sums = of->sums, *restrict squares = of->squares;
    const dim count = length(channels);
    for (dim c = 0; c < count; c++) sums[c] = squares[c] = 0;
    for (dim col = 0; col < in->cols; col++) {
        const void *x = integers_at(int16, in, sample, 0, col);
        for (dim c = 0; c < count; c++) {
            const int32_t value = integer_at(int16, x, channels.begin + c);
            sums[c] += value;
            squares[c] += value * value;
        }
    }
}

INLINE void join_integer_groups(bool int16, const timl_integer_group_norm_op *op, dim count,
                                const channel_statistics *of)
{
    const dim size = op->group_channels;
    for (dim first = 0; first < count; first += size) {
        int64_t sum = 0, squares = 0;
        for (dim c = first; c < first + size; c++) {
            sum += of->sums[c];
            squares += of->squares[c];
        }
        const standardiser by = standardiser_of(sum, squares, size * op->input.cols, mean_fraction_bits(int16),
                                                (int64_t)op->eps << op->eps_shift);
        for (dim c = first; c < first + size; c++) {
            of->means[c] = by.mean;
            of->multipliers[c] = by.multiplier;
            of->shifts[c] = by.shift;
        }
    }
    for (dim c = count; c < round_up(count, VEC_LANES); c++) of->means[c] = of->multipliers[c] = of->shifts[c] = 0;
}

INLINE void normalize_integer_groups(bool int16, const timl_integer_group_norm_op *op, const timl_frame *frame)
{
    const map in = map_of(&op->input, frame), out = map_of(&op->output, frame);
    const scalers table = scalers_of(&op->scalers, frame);
    const limits l = limits_of(op->output_zero, op->low, op->high);
    const dim block = op->block_channels, blocks = ceil_div(in.channels, block), room = round_up(block, VEC_LANES);
    int64_t *sums = scratch(&op->sums, frame);
    int32_t *means = (int32_t *)(sums + 2 * block);
    const channel_statistics of = {sums, sums + block, means, means + room, means + 2 * room};
    assert(in.rows == 1 && op->sums.channels >= 4 * block + 3 * room);
    const range units = shard_of(frame->samples * blocks, frame);
    for (dim unit = units.begin; unit < units.end; unit++) {
        const dim sample = unit / blocks;
        const range channels = within(unit % blocks * block, block, in.channels);
        sum_integer_channels(int16, &in, sample, channels, &of);
        join_integer_groups(int16, op, length(channels), &of);
        EACH_VECTOR(0, length(channels))
        {
            const fixed_point inverse = factor_from(ivec_load(of.multipliers + c), ivec_load(of.shifts + c));
            const ivec mean = ivec_load(of.means + c);
            const dim channel = channels.begin + c;
            for (dim col = 0; col < in.cols; col++) {
                const ivec x = load_integers(int16, integers_at(int16, &in, sample, 0, col), channel, n);
                const ivec y = clamp(normalized(int16, x, mean, &inverse, table, channel), &l);
                store_integers(int16, integers_at(int16, &out, sample, 0, col), channel, y, n);
            }
        }
    }
}

KERNEL(integer_group_norm) { IN_ITS_WIDTH(&op->input, normalize_integer_groups, op, frame); }
