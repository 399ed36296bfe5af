/* A cross-entropy with a labelled pixel in each lane: few classes would leave a pixel's own vector nearly empty. */
#pragma once

#include "functions.h"
#include "kernels/training/loss.h"

enum { FEW_CLASSES = 24 };

/* Of `count` pixels from `s` on, which are `step` apart. */
static score cross_entropy_of_pixels(const timl_loss_op *op, const timl_frame *frame, const prediction *p, span s,
                                     dim count, dim step)
{
    const lent labels = lent_of(&op->labels, frame);
    const float *logits = p->x.data;
    float x[FEW_CLASSES][VEC_LANES], owns[VEC_LANES] = {0}, classes[VEC_LANES] = {0}, counts[VEC_LANES] = {0};
    if (count < VEC_LANES) memset(x, 0, sizeof x);
    for (dim lane = 0; lane < count; lane++, s.col++) {
        const dim label = label_at(&labels, frame, &s, p->channels);
        for (dim c = 0; c < p->channels; c++) x[c][lane] = logits[lane * step + c];
        owns[lane] = logits[lane * step + label];
        classes[lane] = (float)label;
        counts[lane] = !(op->ignores && is_label(&labels, frame, &s, op->ignored));
    }
    const vec own = vec_load(owns), label = vec_load(classes), one = vec_splat(1);
    const ivec counted = vec_load(counts) > 0;
    vec largest = vec_splat(-INFINITY), ahead = vec_zero(), zeros = vec_zero();
    for (dim c = 0; c < p->channels; c++) {
        const vec each = vec_load(x[c]);
        largest = vec_max(largest, each);
        ahead += vec_where((each > own) | ((each == own) & (label > (float)c)), one);
        zeros += opaque_zero() * each;
    }
    vec grown[FEW_CLASSES], targets[FEW_CLASSES], sum = vec_zero(), weight = vec_zero(), losses = vec_zero();
    for (dim c = 0; c < p->channels; c++) sum += grown[c] = vec_exp(vec_load(x[c]) - largest);
    const vec log_sum = vec_log(sum);
    for (dim c = 0; c < p->channels; c++) {
        targets[c] = vec_where(label == (float)c, vec_splat(1 - p->smoothing)) + p->smoothing / (float)p->channels;
        if (p->class_weight) targets[c] *= p->class_weight[c];
        losses += vec_where(targets[c] != 0, targets[c] * (largest - vec_load(x[c]) + log_sum));
        weight += targets[c];
    }
    for (dim c = 0; c < (p->gradient ? p->channels : 0); c++) {
        vec_store(x[c], vec_where(counted, (grown[c] / sum * weight - targets[c]) * p->scale));
        for (dim lane = 0; lane < count; lane++) p->gradient[lane * step + c] = x[c][lane];
    }
    const vec hits = vec_where(counted & (own == own) & (ahead < (float)frame->run->top), one);
    return (score){vec_sum(vec_select(counted, losses + opaque_zero() * log_sum, p->gradient ? zeros : vec_zero())),
                   vec_sum(hits)};
}

/* Adds to `sum` the scores of as many pixels of the row at `s` as it returns. */
INLINE dim score_in_bulk(const timl_loss_op *op, const timl_frame *frame, const prediction *common, span s, score *sum)
{
    const map in = map_of(&op->input, frame), gradient = map_of(&op->gradient, frame);
    const bool has_few_classes =
        op->function == TIML_CROSS_ENTROPY && lent_of(&op->labels, frame).data && in.channels <= FEW_CLASSES;
    const bool lie_alike = !in.values.half && (!gradient.values.data || gradient.col_stride == in.col_stride);
    if (!has_few_classes || !lie_alike || 2 * in.cols < VEC_LANES) return 0;
    prediction p = *common;
    for (s.col = 0; s.col < in.cols; s.col += VEC_LANES) {
        p.x = at(&in, &s);
        p.gradient = at_or_none(&gradient, &s).data;
        const score part = cross_entropy_of_pixels(op, frame, &p, s, min(VEC_LANES, in.cols - s.col), in.col_stride);
        sum->loss += part.loss;
        sum->hits += part.hits;
    }
    return in.cols;
}
