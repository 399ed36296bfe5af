/* What exported C has in place of the runtime: 32-bit arguments, one thread, and no halves. */
#pragma once

#include "finite.h"
#include "vec.h"

/* Where a view's bytes are. */
enum { TIML_ABSENT, TIML_ARENA, TIML_FLASH };

/* A (sample, row, col, channel) tensor. The offset and the steps count bytes, and the strides elements. */
typedef struct {
    int16_t base, element;
    timl_int offset;
    timl_int slice_step, time_step; /* added for each sample before a slice, and at each turn of a loop */
    timl_int rows, cols, channels;
    timl_int sample_stride, row_stride, col_stride, channel_stride;
} timl_view;

/* Where some constants or scratch start. */
typedef struct {
    unsigned base : 2, offset : 30;
} timl_place;

#include "ops.h"

typedef struct timl_run timl_run;

/* What a kernel is told. */
typedef struct {
    char *arena;
    const char *flash;
    timl_run *run; /* NULL in a prediction */
    timl_int first_sample, samples, time;
    timl_int shard, shards;
    timl_int first_row, end_row; /* in a band, the rows that the op makes now; else both 0 */
} timl_frame;

#define HAS_THREADS false

/* A kernel is compiled into its op's entry. */
#define KERNEL_NAME(name) timl_##name
#define KERNEL(name) ALWAYS_INLINE void KERNEL_NAME(name)(const timl_##name##_op *op, const timl_frame *frame)
#define DECLARE_KERNEL(name) KERNEL(name);

/* Says that a pointer into the arena or the flash is not NULL. GCC would else compile that case too, and warn of it. */
INLINE void *not_null(void *pointer)
{
    if (!pointer) __builtin_unreachable();
    return pointer;
}

INLINE char *base_of(int base, const timl_frame *frame)
{
    return base == TIML_FLASH ? (char *)frame->flash : frame->arena;
}

/* NULL for an absent view. */
ALWAYS_INLINE void *address(const timl_view *view, const timl_frame *frame)
{
    if (view->base == TIML_ABSENT) return NULL;
    const timl_int offset = view->offset + frame->first_sample * view->slice_step + frame->time * view->time_step;
    return not_null(base_of(view->base, frame) + offset);
}

INLINE void *start_of(timl_place place, const timl_frame *frame)
{
    return place.base == TIML_ABSENT ? NULL : base_of(place.base, frame) + place.offset;
}

/* Floats. */
typedef struct {
    void *data;
    bool half; /* never */
} values;

INLINE values values_of(const timl_view *view, const timl_frame *frame)
{
    return (values){address(view, frame), false};
}

INLINE values advance(values v, dim elements) { return (values){(float *)v.data + elements, false}; }
INLINE values present(values v) { return (values){not_null(v.data), false}; }

INLINE vec load(values v, dim at, dim n) { return vec_load_n((const float *)v.data + at, n); }
INLINE void store(values v, dim at, vec x, dim n) { vec_store_n((float *)v.data + at, x, n); }
