/* Reads labels and targets. */
#pragma once

#include "kernels/kernel.h"

typedef struct {
    dim channel_stride; /* bytes */
} timl_format;

/* Labels or targets, which lie in the arena. */
typedef struct {
    const char *data; /* NULL where the loss does not take them */
    timl_format format;
    const timl_view *view;
} lent;

INLINE lent lent_of(const timl_view *view, const timl_frame *frame)
{
    return (lent){address(view, frame), {view->channel_stride * (dim)sizeof(float)}, view};
}

INLINE const char *lent_pixel(const lent *array, const timl_frame *frame, dim sample, dim row, dim col)
{
    const timl_view *view = array->view;
    (void)frame;
    return array->data + (sample * view->sample_stride + row * view->row_stride + col * view->col_stride) * 4;
}

INLINE vec read_channels(const timl_format *format, const char *pixel, dim first, dim count)
{
    float lanes[VEC_LANES] = {0};
    for (dim lane = 0; lane < min(count, VEC_LANES); lane++)
        memcpy(lanes + lane, pixel + (first + lane) * format->channel_stride, sizeof(float));
    return vec_load(lanes);
}

/* In exported C, all samples weigh the same. */
INLINE timl_real sample_weight_of(const timl_view *view, const timl_frame *frame, dim sample)
{
    (void)view;
    (void)frame;
    (void)sample;
    return 1;
}

/* A label that is no class has made the loss's scale NaN already. */
INLINE dim label_at(const lent *labels, const timl_frame *frame, const span *s, dim classes)
{
    int32_t label;
    memcpy(&label, lent_pixel(labels, frame, s->sample, s->row, s->col), sizeof label);
    return label >= 0 && label < classes ? label : 0;
}

INLINE bool is_label(const lent *labels, const timl_frame *frame, const span *s, dim number)
{
    int32_t label;
    memcpy(&label, lent_pixel(labels, frame, s->sample, s->row, s->col), sizeof label);
    return label == number;
}
