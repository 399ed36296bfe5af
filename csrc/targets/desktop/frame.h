/* The library's kernels run under the runtime, on any number of threads, and on maps of floats or halves. */
#pragma once

#include "runtime/runtime.h"
#include "vec.h"

typedef timl_int dim;

#define HAS_THREADS true

#define KERNEL_NAME(name) FOR_ISA(timl_##name)
#define KERNEL(name) void KERNEL_NAME(name)(const timl_##name##_op *op, const timl_frame *frame)
#define DECLARE_KERNEL(name) KERNEL(name);

/* NULL for an absent view, and for one of the caller's arrays that this run does not have. */
INLINE void *address(const timl_view *view, const timl_frame *frame)
{
    char *base = view->base < 0 ? NULL : frame->run->bases[view->base];
    if (!base) return NULL;
    return base + (view->offset + frame->strand * view->strand_step + frame->first_sample * view->slice_step +
                   frame->time * view->time_step);
}

/* Floats or halves. */
typedef struct {
    void *data;
    bool half;
} values;

INLINE values values_of(const timl_view *v, const timl_frame *frame)
{
    return (values){address(v, frame), v->element == TIML_FLOAT16};
}

INLINE values advance(values v, dim elements) { return (values){(char *)v.data + elements * (v.half ? 2 : 4), v.half}; }

INLINE vec load(values v, dim at, dim n)
{
    if (__builtin_expect(!v.half, 1)) return vec_load_n((const float *)v.data + at, n);
    const half *p = (const half *)v.data + at;
    return n >= VEC_LANES ? vec_load_half(p) : vec_load_half_part(p, (int)n);
}

INLINE void store(values v, dim at, vec x, dim n)
{
    if (__builtin_expect(!v.half, 1))
        vec_store_n((float *)v.data + at, x, n);
    else if (n >= VEC_LANES)
        vec_store_half((half *)v.data + at, x);
    else
        vec_store_half_part((half *)v.data + at, x, (int)n);
}

INLINE values present(values v) { return v; }
