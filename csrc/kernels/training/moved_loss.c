/* A loss whose targets move with each sample's random crop and mirror.
 *
 * Targets lie under the central crop. The plain loss takes the pixels that a sample's own crop shares with that one.
 * These then weigh as much as all of the sample's targets, so the batch's mean keeps its divisor. */
#include "loss.h"
#include "random.h"

typedef struct {
    range rows, cols;
} region;

INLINE dim area_of(region r) { return length(r.rows) * length(r.cols); }

/* Those of `size` places that are still among them after a shift. */
INLINE range shared_after(dim size, dim shift)
{
    return (range){min(max(shift, 0), size), max(min(size + shift, size), 0)};
}

/* What some of a sample's targets add to the divisors of the loss and of the accuracy. */
typedef struct {
    timl_real weight;
    dim count;
} worth;

static worth worth_of(const timl_moved_loss_op *op, const timl_frame *frame, dim sample, region r)
{
    const lent labels = lent_of(&op->labels, frame);
    const float *class_weight = address(&op->class_weight, frame);
    if (!labels.data || !(class_weight || op->ignores)) return (worth){(timl_real)area_of(r), area_of(r)};
    worth sum = {0, 0};
    for (span s = {.sample = sample, .row = r.rows.begin}; s.row < r.rows.end; s.row++)
        for (s.col = r.cols.begin; s.col < r.cols.end; s.col++) {
            if (op->ignores && is_label(&labels, frame, &s, op->ignored)) continue;
            sum.weight += class_weight ? class_weight[label_at(&labels, frame, &s, op->input.channels)] : 1;
            sum.count++;
        }
    return sum;
}

/* Narrows a map of floats to one sample's pixels, which are mirrored if `direction` is -1. */
static void narrow_map(timl_view *view, dim sample, region r, dim direction)
{
    const dim col = direction < 0 ? r.cols.end - 1 : r.cols.begin;
    const dim first = sample * view->sample_stride + r.rows.begin * view->row_stride + col * view->col_stride;
    view->offset += first * (dim)sizeof(float);
    view->rows = length(r.rows);
    view->cols = length(r.cols);
    view->col_stride *= direction;
}

static void narrow_targets(timl_view *view, const timl_frame *frame, dim sample, region r)
{
    const lent array = lent_of(view, frame);
    if (!array.data) return;
    const char *corner = lent_pixel(&array, frame, sample, r.rows.begin, r.cols.begin);
    view->offset += (dim)(corner - lent_pixel(&array, frame, 0, 0, 0));
}

/* Scales the gradient within `judged`, and clears it elsewhere. A logit there that is not finite must still show in
 * the loss, as backward would spread it. */
static void finish_sample(const timl_moved_loss_op *op, const timl_frame *frame, dim sample, region judged, float gain,
                          score *result)
{
    const map in = map_of(&op->input, frame), gradient = map_of(&op->gradient, frame);
    if (!gradient.values.data) return;
    for (dim row = 0; row < in.rows; row++)
        for (dim col = 0; col < in.cols; col++) {
            const float *x = pixel(&in, sample, row, col).data;
            float *dx = pixel(&gradient, sample, row, col).data;
            const bool is_judged =
                row >= judged.rows.begin && row < judged.rows.end && col >= judged.cols.begin && col < judged.cols.end;
            for (dim c = 0; c < in.channels; c++) {
                if (!is_judged && !is_finite(x[c])) result->loss = x[c];
                dx[c] = is_judged ? dx[c] * gain : 0;
            }
        }
}

KERNEL(moved_loss)
{
    const region all = {{0, op->input.rows}, {0, op->input.cols}};
    timl_frame alone = *frame;
    alone.samples = 1;
    alone.shard = 0;
    alone.shards = 1;
    const range samples = shard_of(frame->samples, frame);
    for (dim sample = samples.begin; sample < samples.end; sample++) {
        const framing drawn = framing_of(frame, sample, op->spare_rows, op->spare_cols, true, op->random_mirror);
        const dim down = (drawn.top - op->spare_rows / 2) * op->row_zoom;
        const dim right = (drawn.left - op->spare_cols / 2) * op->col_zoom;
        const region targets = {shared_after(op->input.rows, down), shared_after(op->input.cols, right)};
        const region judged = {shared_after(op->input.rows, -down),
                               shared_after(op->input.cols, drawn.mirrored ? right : -right)};

        timl_loss_op part;
        memcpy(&part, op, sizeof part); /* both ops begin with the same fields */
        narrow_map(&part.input, sample, judged, drawn.mirrored ? -1 : 1);
        narrow_map(&part.gradient, sample, judged, drawn.mirrored ? -1 : 1);
        part.scores.offset += sample * op->scores.sample_stride * (dim)sizeof(float);
        score *result = address(&part.scores, frame);
        *result = (score){0, 0};
        if (area_of(targets)) {
            narrow_targets(&part.labels, frame, sample, targets);
            narrow_targets(&part.targets, frame, sample, targets);
            narrow_targets(&part.sample_weight, frame, sample, all);
            KERNEL_NAME(loss)(&part, &alone);
        }
        if (!down && !right) continue;

        const worth full = worth_of(op, frame, sample, all), seen = worth_of(op, frame, sample, targets);
        const timl_real gain = seen.weight > 0 ? full.weight / seen.weight : 1;
        result->loss *= gain;
        result->hits *= (timl_real)full.count / (timl_real)max(seen.count, 1);
        finish_sample(op, frame, sample, judged, (float)gain, result);
    }
}
