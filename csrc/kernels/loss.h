/* What the losses share: a sample's score, and the reading of the caller's labels. */
#ifndef TIML_LOSS_H
#define TIML_LOSS_H

#include "lent.h"

typedef struct {
    _Alignas(8) timl_real loss, hits; /* the plan has 16 bytes for these, also where they are floats */
} score;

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

INLINE bool is_finite(timl_real x) { return isfinite(x); }

#endif
