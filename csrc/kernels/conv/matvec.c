/* A Linear layer on one sample. Each weight is used once, so this only streams them, several panels at a time. */
#include "sweep.h"
#include "tile.h"

enum { STREAMS = VEC_LANES < 16 ? 8 : 4, COLUMNS = STREAMS * VEC_LANES, AHEAD = 8 };

/* Inputs that are zero, as half are after a ReLU, need none of their weights. `rows` gets AHEAD spare entries. */
static dim drop_zeros(float *x, dim count, dim *rows)
{
    dim kept = 0;
    for (dim i = 0; i < count; i++) {
        const float value = x[i];
        x[kept] = value;
        rows[kept] = i * TIML_PANEL;
        kept += value != 0;
    }
    for (dim i = 0; i < AHEAD; i++) rows[kept + i] = 0;
    return kept;
}

INLINE void sum_columns(const float *x, const dim *rows, dim count, values weights, const dim columns[STREAMS], vec totals[STREAMS])
{
    vec sums[STREAMS] = {0};
    for (dim k = 0; k < count; k++) {
        const vec factor = vec_splat(x[k]);
        const values row = advance(weights, rows ? rows[k] : k * TIML_PANEL);
        UNROLL for (int v = 0; v < STREAMS; v++) {
            if (rows && v * VEC_LANES % TIML_PANEL == 0) __builtin_prefetch(advance(weights, rows[k + AHEAD] + columns[v]).data);
            sums[v] = vec_fma(factor, load(row, columns[v], VEC_LANES), sums[v]);
        }
    }
    UNROLL for (int v = 0; v < STREAMS; v++) totals[v] = sums[v];
}

KERNEL(matvec)
{
    assert(frame->samples == 1);
    const source in = source_of(&op->input, frame);
    const sink out = sink_of(&op->output, frame);
    const values weights = map_of(&op->weights, frame).values;
    const dim panel = in.map.channels * TIML_PANEL;
    float *staged = scratch(&op->staged, frame);
    dim *rows = scratch(&op->tables, frame), count = in.map.channels;
    if (staged) stage(&in, &(box){{0, 1}, {0, 1}, {0, 1}}, (range){0, count}, NULL, staged, count);
    if (rows) count = drop_zeros(staged, count, rows);
    const float *x = staged ? staged : in.map.values.data;

    const range panels = shard_of(ceil_div(out.map.channels, TIML_PANEL), frame);
    const dim end = min(panels.end * TIML_PANEL, out.map.channels);
    const dim strips = ceil_div(end - panels.begin * TIML_PANEL, COLUMNS);
    for (dim strip = 0; strip < strips; strip++) {
        /* Every other step of a time loop starts with the weights that were read last, and are still near. */
        const dim first = panels.begin * TIML_PANEL + (frame->time % 2 ? strips - 1 - strip : strip) * COLUMNS;
        dim columns[STREAMS];
        vec sums[STREAMS];
        UNROLL for (int v = 0; v < STREAMS; v++) columns[v] = in_panels(first + v * VEC_LANES < end ? first + v * VEC_LANES : first, panel);
        if (weights.half)
            sum_columns(x, rows, count, (values){weights.data, true}, columns, sums);
        else if (rows)
            sum_columns(x, rows, count, (values){weights.data, false}, columns, sums);
        else
            sum_columns(x, NULL, count, (values){weights.data, false}, columns, sums);
        EACH_VECTOR(first, min(first + COLUMNS, end)) {
            const epilogue e = epilogue_at(&out, c, n);
            finish(&e, 0, sums[(c - first) / VEC_LANES]);
        }
    }
}
