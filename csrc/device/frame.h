/* What exported C has in place of the runtime: 32-bit arguments, one thread, and no halves.
 *
 * A name that a header in this folder defines replaces the library's. See docs/architecture.md. */

typedef int32_t timl_int;
typedef int32_t timl_flag;
typedef float timl_real;

/* Where a view's bytes are. */
enum { ABSENT, ARENA, FLASH };

/* A (sample, row, col, channel) tensor. The offset and the steps count bytes, and the strides elements. */
typedef struct {
    int16_t base, element;
    timl_int offset;
    timl_int slice_step, time_step; /* added for each sample before a slice, and at each turn of a loop */
    timl_int rows, cols, channels;
    timl_int sample_stride, row_stride, col_stride, channel_stride;
} timl_view;

/* Where some constants or scratch start. The direct convolutions take these for all but their maps. */
typedef struct {
    unsigned base : 2, offset : 30;
} timl_place;

/* One loss: the factor on it and on its gradient, and its sums. */
typedef struct {
    float scale, sum, hits;
} timl_loss_sums;

/* What changes from one call to the next. All but the bases are for training. */
typedef struct {
    void *bases[FLASH + 1];
    uint64_t seed, step;
    timl_int first_sample, top;
    timl_loss_sums *losses;
    timl_rule rule;
    float lr, weight_decay, beta1, beta2, eps;
    bool stopped; /* a loss was not finite */
} timl_run;

/* What a kernel is told. */
typedef struct {
    timl_run *run;
    timl_int first_sample, samples, time;
    timl_int shard, shards;
    timl_int first_row, end_row; /* in a band, the rows that the op makes now; else both 0 */
} timl_frame;

/* Says that a pointer into the arena or the flash is not NULL. GCC would else compile that case too, and warn of it. */
INLINE void *not_null(void *pointer)
{
    if (!pointer) __builtin_unreachable();
    return pointer;
}

/* NULL for an absent view. */
INLINE void *address(const timl_view *view, const timl_frame *frame)
{
    if (view->base == ABSENT) return NULL;
    const timl_int offset = view->offset + frame->first_sample * view->slice_step + frame->time * view->time_step;
    return not_null((char *)frame->run->bases[view->base] + offset);
}

INLINE void *start_of(timl_place place, const timl_frame *frame)
{
    return place.base == ABSENT ? NULL : (char *)frame->run->bases[place.base] + place.offset;
}

INLINE range shard_of(dim total, const timl_frame *frame)
{
    (void)frame;
    return (range){0, total};
}

/* Whether an op has rows to make at this turn of a band: `count` from first + turn * count on, among its `total`. */
INLINE bool has_rows(timl_frame *frame, dim first, dim count, dim total)
{
    frame->first_row = max(first + frame->time * count, 0);
    frame->end_row = min(first + (frame->time + 1) * count, total);
    return frame->first_row < frame->end_row;
}

INLINE values values_of(const timl_view *view, const timl_frame *frame)
{
    return (values){address(view, frame), false};
}

INLINE values advance(values v, dim elements) { return (values){(float *)v.data + elements, false}; }
INLINE values at_or_none(const map *m, const span *s)
{
    return m->values.data ? (values){not_null(at(m, s).data), false} : m->values;
}

INLINE vec load(values v, dim at, dim n) { return vec_load_n((const float *)v.data + at, n); }
INLINE void store(values v, dim at, vec x, dim n) { vec_store_n((float *)v.data + at, x, n); }
