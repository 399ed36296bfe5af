/* int8 depthwise convolution, with weights as [tap][output channel]:
 *
 *   y[pixel][c] = clamp(requantize(bias[c] + sum over taps of (x[pixel + tap][c / multiplier] - input_zero) *
 * weights[tap][c]))
 *
 * It takes a block of channels at a time. Their number is a power of two, and if they fill only a part of a vector,
 * the pixels next to them in the row fill the rest. Terms are bytes where the dot product takes those, and else halves.
 * The vectors of four taps, or two, are zipped so that each lane's word has one channel's terms. That puts the channels
 * out of order, and packing the results puts them back. */
#include "nibbles.h"
#include "requantizer.h"

#include "kernels/conv/sweep.h"

enum { VECTOR_BYTES = sizeof(ivec), LEAST_PITCH = 8, TAPS_OF_3X3 = 9 };

/* One block of channels, over one box. Its `terms`, 4 or 2, are those in a word: they are also the taps that are
 * zipped, and the vectors of sums that those make. */
typedef struct {
    const timl_integer_depthwise_op *op;
    map in, out;
    sweep sweep;
    box box, under;
    scalers scalers;
    const int8_t *stored; /* the layer's weights */
    dim channel, pitch;   /* the block's first and its size, which only a layer of very few channels does not fill */
    char *staged;         /* [sample][row][phase of the stride][col][pitch], so that a tap's pixels adjoin */
    dim phase_cols;
    dim *taps;     /* each one's offset from a window's corner, in staged pixels */
    ivec *weights; /* zipped */
    ivec bias[4];
    requantizer requantizer;
} depthwise_task;

INLINE void zip_taps(int terms, const ivec *taps, ivec *words)
{
#if HAS_DOT_EXTENSION
    if (terms == 4) {
        UNROLL for (int v = 0; v < 4; v++)
            words[v] = ivec_zip(ivec_zip(taps[0], taps[1], 1, v / 2), ivec_zip(taps[2], taps[3], 1, v / 2), 2, v % 2);
        return;
    }
#endif
    UNROLL for (int v = 0; v < terms; v++) words[v] = ivec_join_halves(taps[0], taps[1], v);
}

INLINE ivec plus_taps(int terms, ivec sums, ivec weights, ivec words)
{
#if HAS_DOT_EXTENSION
    if (terms == 4) return ivec_dot_extended(sums, weights, words);
#endif
    return (void)terms, ivec_dot_halves(sums, weights, words);
}

/* The input's zero point, as a vector of terms. */
INLINE ivec padding_of(int terms, const depthwise_task *t)
{
    const uint32_t byte = (uint8_t)(t->op->input_zero ^ BYTE_OFFSET), halfword = (uint16_t)t->op->input_zero;
    return ivec_splat((int32_t)(terms == 4 ? byte * 0x01010101 : halfword * 0x00010001));
}

INLINE void widen_eight(const int8_t *from, char *to)
{
    typedef int16_t halves __attribute__((vector_size(16)));
    int8_t __attribute__((vector_size(8))) bytes;
    memcpy(&bytes, from, sizeof bytes);
    const halves widened = __builtin_convertvector(bytes, halves);
    memcpy(to, &widened, sizeof widened);
}

/* Writes `count` values as terms, with an offset if those are bytes. The count is a constant. */
INLINE void write_terms(int terms, const int8_t *restrict from, char *restrict to, int count, int offset)
{
    if (count == terms * VEC_LANES)
        ivec_store(to, terms == 4 ? ivec_load(from) ^ (int32_t)((uint32_t)offset * UINT32_C(0x01010101))
                                  : ivec_widened(from));
    else if (terms == 2)
        UNROLL for (int i = 0; i < count; i += 8) widen_eight(from + i, to + 2 * i);
    else if (count == 32)
        MOVE_BYTES(32, from, to, offset);
    else if (count == 16)
        MOVE_BYTES(16, from, to, offset);
    else
        MOVE_BYTES(8, from, to, offset);
}

/* Where each input makes several outputs, or the layer does not fill a block: `picks` has each term's channel. */
NOINLINE void stage_picked(int terms, const int8_t *from, dim step, const dim *picks, dim pitch, dim count, char *to)
{
    keep_this_call();
    for (dim pixel = 0; pixel < count; pixel++, from += step)
        for (dim i = 0; i < pitch; i++)
            set_integer(terms == 2, to, pixel * pitch + i, terms == 2 ? from[picks[i]] : from[picks[i]] ^ BYTE_OFFSET);
}

/* `count` pixels that are `step` apart. */
INLINE void stage_pixels(int terms, int pitch, const int8_t *from, dim step, dim count, char *to)
{
    const int size = 4 / terms, most = terms * VEC_LANES;
    if (pitch == most || step != pitch || count * pitch < most) {
        for (dim i = 0; i < count; i++) write_terms(terms, from + i * step, to + i * pitch * size, pitch, BYTE_OFFSET);
        return;
    }
    const dim last = count * pitch - most;
    for (dim i = 0; i < last; i += most) write_terms(terms, from + i, to + i * size, most, BYTE_OFFSET);
    write_terms(terms, from + last, to + last * size, most, BYTE_OFFSET);
}

INLINE void stage_block(int terms, int pitch, const depthwise_task *t)
{
    const map in = t->in;
    const box under = t->under;
    const dim piece = pitch * 4 / terms, stride = t->sweep.col.stride, cols = t->phase_cols,
              step = stride * in.col_stride;
    const bool is_picked = t->out.channels != in.channels || in.channels < pitch;
    const ivec padding = padding_of(terms, t);
    dim picks[VECTOR_BYTES];
    for (dim i = 0; is_picked && i < pitch; i++)
        picks[i] = min(t->channel + i, t->out.channels - 1) / (t->out.channels / in.channels);
    for (dim phase = 0; phase < stride; phase++) {
        const dim first = under.cols.begin + phase, before = min(quotient(max(-first, 0) + stride - 1, stride), cols);
        const dim end = min(quotient(max(in.cols - first, 0) + stride - 1, stride), cols);
        char *to = t->staged + phase * cols * piece;
        for (dim sample = under.samples.begin; sample < under.samples.end; sample++)
            for (dim row = under.rows.begin; row < under.rows.end; row++, to += stride * cols * piece) {
                const dim count = row < 0 || row >= in.rows ? 0 : max(end - before, 0);
                for (dim i = 0; i < before; i++) memcpy(to + i * piece, &padding, (size_t)piece);
                for (dim i = before + count; i < cols; i++) memcpy(to + i * piece, &padding, (size_t)piece);
                if (!count) continue;
                const int8_t *from = bytes_at(&in, sample, row, first + before * stride);
                if (is_picked)
                    stage_picked(terms, from, step, picks, pitch, count, to + before * piece);
                else
                    stage_pixels(terms, pitch, from + t->channel, step, count, to + before * piece);
            }
    }
}

/* A row of the scalers, in the order of the zipped channels. */
INLINE void zip_scalers(int terms, int pitch, const depthwise_task *t, int row, ivec *zipped)
{
    const int32_t *numbers = scaler_row(t->scalers, row, t->channel);
    UNROLL for (int v = 0; v < terms; v++)
        UNROLL for (int lane = 0; lane < VEC_LANES; lane += 4)
            memcpy((int32_t *)(zipped + v) + lane, numbers + (terms * lane + 4 * v) % pitch, 4 * sizeof *numbers);
}

/* Each tap's weights as a vector of terms. Zeros fill up the last taps that are zipped together. */
INLINE void spread_weights(int terms, int pitch, const depthwise_task *t)
{
    const dim taps = taps_of(&t->sweep), filters = t->out.channels;
    for (dim tap = 0; tap < taps; tap++) {
        const int8_t *from = t->stored + tap * filters + t->channel;
        int8_t few[LEAST_PITCH] = {0};
        if (pitch == LEAST_PITCH) {
            copy_few_bytes(few, from, min(filters, pitch), pitch);
            from = few;
        }
        UNROLL for (int i = 0; i < terms * VEC_LANES; i += pitch)
            write_terms(terms, from, (char *)(t->weights + tap) + i * 4 / terms, pitch, 0);
    }
    for (dim tap = taps; tap % terms; tap++) t->weights[tap] = ivec_splat(0);
}

INLINE void prepare_block(int terms, int pitch, depthwise_task *t, bool has_weights)
{
    ivec multipliers[4], shifts[4], bias[4];
    if (!has_weights) {
        spread_weights(terms, pitch, t);
        zip_scalers(terms, pitch, t, MULTIPLIER_ROW, multipliers);
        zip_scalers(terms, pitch, t, SHIFT_ROW, shifts);
        zip_scalers(terms, pitch, t, BIAS_ROW, bias);
    }
    stage_block(terms, pitch, t);
    if (has_weights) return;
    const ivec padding = padding_of(terms, t);
    ivec on_padding[4] = {{0}}, words[4];
    for (ivec *weights = t->weights, *end = weights + taps_of(&t->sweep); weights < end; weights += terms) {
        zip_taps(terms, weights, words);
        UNROLL for (int v = 0; v < terms; v++) {
            weights[v] = words[v];
            on_padding[v] = plus_taps(terms, on_padding[v], words[v], padding);
        }
    }
    UNROLL for (int v = 0; v < terms; v++) t->bias[v] = (ivec)((uvec)bias[v] - (uvec)on_padding[v]);
    prepare_requantizer(&t->requantizer, terms, multipliers, shifts,
                        byte_limits_of(t->op->output_zero, t->op->low, t->op->high));
}

/* Adds `terms` taps, of which the first `count` have weights. */
INLINE void add_zipped_taps(int terms, dim count, const char *window, const dim *offsets, dim piece,
                            const ivec *weights, ivec *sums)
{
    ivec taps[4], words[4];
    UNROLL for (int i = 0; i < terms; i++) taps[i] = i < count ? ivec_load_once(window + offsets[i] * piece) : taps[0];
    zip_taps(terms, taps, words);
    UNROLL for (int v = 0; v < terms; v++) sums[v] = plus_taps(terms, sums[v], weights[v], words[v]);
}

/* Where a box's results go. The steps are between vectors in a row, rows and samples. */
typedef struct {
    int8_t *first;
    dim step, row_step, sample_step;
} destination;

INLINE void store_results(factor_way way, int terms, const requantizer *r, byte_limits l, const ivec *sums, int8_t *y)
{
    ivec results[4];
    UNROLL for (int v = 0; v < 4; v++) results[v] = v < terms ? scaled_by(way, r, v, sums[v]) : results[v - terms];
    ivec bytes = ivec_packed(results, l);
    const ivec words = ivec_lane_numbers();
    if (terms == 2 && VEC_LANES > 4) bytes = (ivec)vec_permute((vec)bytes, (words / 2 * 4 + words % 2) % VEC_LANES);
    memcpy(y, &bytes, (size_t)(terms * VEC_LANES));
}

/* With a constant number of `held` taps, their weights and offsets stay in registers. Otherwise that is 0.
 * Each turn finishes the one before it, so that neither half waits for a long chain of instructions. */
INLINE void convolve_sample(factor_way way, int terms, int held, const depthwise_task *t, const char *staged,
                            destination to)
{
    const dim piece = t->pitch * 4 / terms, taps = taps_of(&t->sweep), row_bytes = length(t->box.cols) * piece;
    const dim down = t->sweep.row.stride * t->sweep.col.stride * t->phase_cols * piece;
    const byte_limits l = t->requantizer.limits;
    ivec weights[TAPS_OF_3X3 + 3], sums[4] = {{0}};
    dim offsets[TAPS_OF_3X3];
    UNROLL for (int i = 0; i < held; i++) offsets[i] = t->taps[i] * piece;
    const int zipped = (held + terms - 1) / terms * terms;
    UNROLL for (int i = 0; i < zipped; i++) weights[i] = t->weights[i];
    int8_t *last = to.first;
    for (dim row = 0, rows = length(t->box.rows); row < rows; row++)
        for (dim done = 0, at = row * to.row_step; done < row_bytes; done += VECTOR_BYTES, at += to.step) {
            const char *window = (const char *)unforeseen((uintptr_t)(staged + row * down + done));
            ivec next[4];
            UNROLL for (int v = 0; v < terms; v++) next[v] = t->bias[v];
            UNROLL for (int i = 0; i < held; i += terms)
                add_zipped_taps(terms, held - i, window, offsets + i, 1, weights + i, next);
            for (dim i = 0; !held && i < taps; i += terms)
                add_zipped_taps(terms, terms, window, t->taps + i, piece, t->weights + i, next);
            store_results(way, terms, &t->requantizer, l, sums, last);
            UNROLL for (int v = 0; v < terms; v++) sums[v] = next[v];
            last = to.first + at;
        }
    store_results(way, terms, &t->requantizer, l, sums, last);
}

/* Takes results of `pitch` bytes a pixel to the output, which has `count` of them. */
INLINE void scatter_pixels(int pitch, dim count, const depthwise_task *t, const int8_t *results, int8_t *output)
{
    const map out = t->out;
    const dim samples = length(t->box.samples), rows = length(t->box.rows), cols = length(t->box.cols);
    for (dim sample = 0; sample < samples; sample++)
        for (dim row = 0; row < rows; row++)
            for (dim col = 0; col < cols; col++, results += pitch)
                if (count == pitch)
                    memcpy(output + offset_in(&out, sample, row, col), results, (size_t)pitch);
                else
                    copy_few_bytes(output + offset_in(&out, sample, row, col), results, count, pitch / 2);
}

INLINE void run_task(int terms, depthwise_task *t, bool has_weights)
{
    const int most = terms * VEC_LANES;
    if (most >= 64 && t->pitch == 64)
        prepare_block(terms, min(64, most), t, has_weights);
    else if (most >= 32 && t->pitch == 32)
        prepare_block(terms, min(32, most), t, has_weights);
    else if (most >= 16 && t->pitch == 16)
        prepare_block(terms, min(16, most), t, has_weights);
    else
        prepare_block(terms, LEAST_PITCH, t, has_weights);
    /* Unless whole vectors suit the output, the results take the place of the staged pixels that are spent. */
    const dim pitch = t->pitch, filters = t->out.channels, cols = length(t->box.cols), step = t->out.col_stride;
    const bool is_direct = pitch <= filters && (pitch == most || (step == pitch && cols * pitch % most == 0));
    int8_t *output = bytes_at(&t->out, t->box.samples.begin, t->box.rows.begin, t->box.cols.begin) +
                     t->sweep.output_offset + t->channel;
    destination to = {output, pitch == most ? step : most, t->out.row_stride, t->out.sample_stride};
    if (!is_direct)
        to = (destination){(int8_t *)t->staged - VECTOR_BYTES, most, cols * pitch, length(t->box.rows) * cols * pitch};
    const dim sample_bytes = length(t->under.rows) * t->sweep.col.stride * t->phase_cols * pitch * 4 / terms;
    for (dim sample = 0; sample < length(t->box.samples); sample++) {
        const char *staged = t->staged + sample * sample_bytes;
        const destination own = {to.first + sample * to.sample_step, to.step, to.row_step, 0};
        if (taps_of(&t->sweep) == TAPS_OF_3X3)
            IN_ITS_WAY(t->requantizer.way, convolve_sample, terms, TAPS_OF_3X3, t, staged, own);
        else
            convolve_sample(t->requantizer.way, terms, 0, t, staged, own);
    }
    if (is_direct) return;
    if (most > 32 && pitch == 32)
        scatter_pixels(32, 32, t, to.first, output);
    else if (most > 16 && pitch == 16)
        scatter_pixels(16, 16, t, to.first, output);
    else if (filters >= LEAST_PITCH)
        scatter_pixels(LEAST_PITCH, LEAST_PITCH, t, to.first, output);
    else
        scatter_pixels(LEAST_PITCH, filters, t, to.first, output);
}

NOINLINE void run_with_bytes(depthwise_task *t, bool has_weights)
{
    run_task(HAS_DOT_EXTENSION ? 4 : 2, t, has_weights);
}
NOINLINE void run_with_halves(depthwise_task *t, bool has_weights) { run_task(2, t, has_weights); }

/* The last tap's offset stands for those that only fill up its zip. */
static void list_staged_taps(depthwise_task *t)
{
    const axis down = t->sweep.row, across = t->sweep.col;
    t->phase_cols = quotient(length(t->under.cols) + across.stride - 1, across.stride);
    for (dim col = 0; col < across.taps; col++) {
        const dim reach = col * across.dilation, steps = quotient(reach, across.stride);
        const dim offset = (reach - steps * across.stride) * t->phase_cols + steps;
        for (dim row = 0; row < down.taps; row++)
            t->taps[row * across.taps + col] = row * down.dilation * across.stride * t->phase_cols + offset;
    }
    for (dim tap = taps_of(&t->sweep); tap % 4; tap++) t->taps[tap] = t->taps[tap - 1];
}

KERNEL(integer_depthwise)
{
    const timl_blocking *most = &op->blocking;
    const bool extended = has_dot_extension();
    depthwise_task t;
    t.op = op;
    t.in = map_of(&op->input, frame);
    t.out = map_of(&op->output, frame);
    t.sweep = within_band(sweep_of(&op->window, &t.out, false, 0), frame);
    t.scalers = scalers_of(&op->scalers, frame);
    t.stored = as_bytes(&op->weights, scratch(&op->unpacked, frame), frame);
    t.staged = (char *)scratch(&op->staged, frame) + VECTOR_BYTES;
    t.weights = scratch(&op->packed, frame);
    t.taps = scratch(&op->tables, frame);
    assert(op->packed.channels >= round_up(taps_of(&t.sweep), 4) * VEC_LANES &&
           op->tables.channels >= 2 * round_up(taps_of(&t.sweep), 4));

    const dim filters = t.out.channels;
    dim widest = (extended ? 4 : 2) * VEC_LANES;
    while (widest > max(filters, LEAST_PITCH)) widest /= 2;
    const dim blocks = quotient(filters + widest - 1, widest);
    const range units = shard_of(count_boxes(&t.sweep, most, frame->samples) * blocks, frame);
    for (dim unit = units.begin; unit < units.end;) {
        const dim index = quotient(unit, blocks);
        t.box = box_at(&t.sweep, most, frame->samples, index);
        t.under = box_under(&t.sweep, &t.box);
        list_staged_taps(&t);
        assert(length(t.under.samples) * length(t.under.rows) * t.sweep.col.stride * t.phase_cols * widest *
                       (extended ? 1 : 2) +
                   2 * VECTOR_BYTES <=
               4 * op->staged.channels);
        for (dim first = (unit - index * blocks) * widest; first < filters && unit < units.end;
             first += widest, unit++) {
            /* The last block may overlap the one before it. */
            t.pitch = widest;
            while (t.pitch / 2 >= max(filters - first, LEAST_PITCH)) t.pitch /= 2;
            t.channel = max(min(first, filters - t.pitch), 0);
            (extended ? run_with_bytes : run_with_halves)(&t, blocks == 1 && unit > units.begin);
        }
    }
}
