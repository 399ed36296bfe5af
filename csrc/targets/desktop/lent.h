/* Reads the arrays that the caller lends to a run, where they lie: of any type, byte order, strides and alignment. */
#pragma once

#include "kernels/kernel.h"

typedef struct {
    const char *data; /* NULL where this run lacks the array */
    timl_format format;
} lent;

INLINE lent lent_of(const timl_view *view, const timl_frame *frame)
{
    if (view->base < 0) return (lent){0};
    const char *base = frame->run->bases[view->base];
    return (lent){base ? base + view->offset : NULL, frame->run->formats[view->base]};
}

/* Channel 0 of a pixel, in the `sample`th of the frame's samples. */
INLINE const char *lent_pixel(const lent *array, const timl_frame *frame, dim sample, dim row, dim col)
{
    const timl_format *f = &array->format;
    const dim in_batch = frame->first_sample + sample;
    const dim index = frame->run->order ? frame->run->order[in_batch] : in_batch;
    return array->data + index * f->sample_stride + row * f->row_stride + col * f->col_stride;
}

/* The number at `p`, by the slow way that serves every format. */
#define read_number FOR_ISA(timl_read_number)
SHARED double read_number(const timl_format *format, const char *p);

/* Channels [first, first + count) of a pixel, as far as a vector holds them. Other lanes are 0. */
#define read_channels FOR_ISA(timl_read_channels)
SHARED vec read_channels(const timl_format *format, const char *pixel, dim first, dim count);

/* Raw numbers, each with a mean and a scale. The raw step counts bytes. */
typedef struct {
    const char *raw;
    const float *mean, *scale;
    dim raw_step, mean_step, scale_step;
    const timl_format *format;
} raw_line;

/* to[i] = (raw[i] - mean[i]) * scale[i] */
#define read_line FOR_ISA(timl_read_line)
SHARED void read_line(raw_line l, dim count, float *to);

INLINE bool is_label(const lent *labels, const timl_frame *frame, const span *s, dim wanted)
{
    return read_number(&labels->format, lent_pixel(labels, frame, s->sample, s->row, s->col)) == (double)wanted;
}

/* The caller has checked the labels, but another thread may since have changed them. */
INLINE dim label_at(const lent *labels, const timl_frame *frame, const span *s, dim classes)
{
    const char *p = lent_pixel(labels, frame, s->sample, s->row, s->col);
    int64_t label;
    if (labels->format.element == TIML_INT64 && !labels->format.swapped) {
        memcpy(&label, p, sizeof label);
        return label >= 0 && label < classes ? label : 0;
    }
    const double number = read_number(&labels->format, p);
    return number >= 0 && number < (double)classes ? (dim)number : 0;
}

/* The factor on a sample's loss: 1 where this run has no weights. */
INLINE timl_real sample_weight_of(const timl_view *view, const timl_frame *frame, dim sample)
{
    const lent weights = lent_of(view, frame);
    return weights.data ? read_number(&weights.format, lent_pixel(&weights, frame, sample, 0, 0)) : 1;
}

INLINE bool is_finite(timl_real x) { return isfinite(x); }
