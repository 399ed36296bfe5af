/* The losses of several pixels at once: few channels would leave a pixel's own vector nearly empty. */
#pragma once

#include "functions.h"
#include "kernels/training/loss.h"

enum { FEW_CLASSES = 24, FEW_CHANNELS = 8 };

/* Of `count` labelled pixels from `s` on, which are `step` apart. Each has a lane. */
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

/* For any other loss, neighbouring pixels are one pixel of many channels, once their targets lie likewise. */
static score loss_of_pixels(const timl_loss_op *op, const timl_frame *frame, value_loss *loss, prediction p, span s,
                            dim count)
{
    static const timl_format floats = {
        .element = TIML_FLOAT32, .element_size = sizeof(float), .channel_stride = sizeof(float)};
    const lent targets = lent_of(&op->targets, frame);
    float gathered[FEW_CHANNELS * VEC_LANES];
    timl_format along_a_row = targets.format;
    along_a_row.channel_stride = targets.format.col_stride;
    for (dim c = 0; targets.data && c < p.channels; c++) {
        const char *first = lent_pixel(&targets, frame, s.sample, s.row, s.col) + c * targets.format.channel_stride;
        const vec values = read_channels(&along_a_row, first, 0, count);
        for (dim lane = 0; lane < count; lane++) gathered[lane * p.channels + c] = values[lane];
    }
    p.target = (const char *)gathered;
    p.format = &floats;
    p.channels *= count;
    return loss(op->function, &p);
}

/* Adds to `sum` the scores of as many pixels of the row at `s` as it returns. */
INLINE dim score_in_bulk(const timl_loss_op *op, const timl_frame *frame, value_loss *loss, const prediction *common,
                         span s, score *sum)
{
    const map in = map_of(&op->input, frame), gradient = map_of(&op->gradient, frame);
    const bool has_classes = op->function == TIML_CROSS_ENTROPY;
    const bool has_few = has_classes ? lent_of(&op->labels, frame).data && in.channels <= FEW_CLASSES
                                     : in.channels <= FEW_CHANNELS && in.col_stride == in.channels;
    const bool lie_alike = !in.values.half && (!gradient.values.data || gradient.col_stride == in.col_stride);
    if (!has_few || !lie_alike || 2 * in.cols < VEC_LANES) return 0;
    prediction p = *common;
    for (s.col = 0; s.col < in.cols; s.col += VEC_LANES) {
        const dim count = min(VEC_LANES, in.cols - s.col);
        p.x = at(&in, &s);
        p.gradient = at_or_none(&gradient, &s).data;
        const score part = has_classes ? cross_entropy_of_pixels(op, frame, &p, s, count, in.col_stride)
                                       : loss_of_pixels(op, frame, loss, p, s, count);
        sum->loss += part.loss;
        sum->hits += part.hits;
    }
    return in.cols;
}
