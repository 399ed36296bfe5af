/* The losses, from logits, with their gradients. Each sample's loss and hits go to `scores`, and `total`
 * adds them in order. The gradient may overwrite the input. */
#include "kernels/pointwise/softmax.h"
#include "loss.h"
#include "loss_in_bulk.h"

INLINE vec target_of(const prediction *p, dim first, dim count) { return read_channels(p->format, p->target, first, count); }

/* Among equal scores the first ranks highest, as with argmax. */
static bool within_top(const prediction *p, dim label, dim top)
{
    const float own = vec_lane(load(p->x, label, 1), 0);
    vec ahead = vec_zero();
    EACH_VECTOR(0, p->channels) {
        const vec x = load(p->x, c, n);
        const ivec earlier = ivec_first_n(max(label - c, 0));
        ahead += vec_where(ivec_first_n(n) & ((x > own) | ((x == own) & earlier)), vec_splat(1));
    }
    return own == own && vec_sum(ahead) < (float)top;
}

/* Soft targets, or a label when there are none. */
static score cross_entropy(const prediction *p, dim label, dim top)
{
    if (p->target) {
        label = 0;
        float largest = -INFINITY;
        EACH_VECTOR(0, p->channels) {
            const vec target = target_of(p, c, n);
            for (dim lane = 0; lane < min(n, VEC_LANES); lane++)
                if (vec_lane(target, lane) > largest) largest = vec_lane(target, lane), label = c + lane;
        }
    }
    const bool hit = within_top(p, label, top);
    const normaliser z = normaliser_of(p->x, p->channels);
    const float log_sum = logf(z.sum);
    vec losses = vec_zero(), weights = vec_zero();
    const float kept = 1 - p->smoothing, spread = p->smoothing / (float)p->channels;
#define WEIGHTED_TARGET \
    (((p->target ? target_of(p, c, n) : vec_where(ivec_lane_numbers() == (int32_t)(label - c), vec_splat(1))) * kept + \
      vec_where(ivec_first_n(n), vec_splat(spread))) * load_or(p->class_weight, c, n, 1))
    EACH_VECTOR(0, p->channels) {
        const vec target = WEIGHTED_TARGET;
        losses += vec_where(target != 0, target * (z.largest - load(p->x, c, n) + log_sum));
        weights += target;
    }
    const float weight = vec_sum(weights);
    if (p->gradient)
        EACH_VECTOR(0, p->channels)
            vec_store_n(p->gradient + c, (probability(z, load(p->x, c, n)) * weight - WEIGHTED_TARGET) * p->scale, n);
#undef WEIGHTED_TARGET
    /* A NaN anywhere among the logits must show, even in a class that weighs nothing. */
    return (score){vec_sum(losses) + opaque_zero() * log_sum, hit};
}

static score binary_cross_entropy(const prediction *p)
{
    vec losses = vec_zero(), hits = vec_zero();
    EACH_VECTOR(0, p->channels) {
        const vec x = load(p->x, c, n), target = target_of(p, c, n);
        losses += vec_where(ivec_first_n(n), vec_max(vec_zero(), x) - x * target + vec_log(1.0f + vec_exp(-vec_abs(x))));
        hits += vec_where(ivec_first_n(n) & ((x > 0) == (target > 0.5f)), vec_splat(1));
        if (p->gradient) vec_store_n(p->gradient + c, (vec_sigmoid(x) - target) * p->scale, n);
    }
    return (score){vec_sum(losses), vec_sum(hits)};
}

static score squared_error(const prediction *p)
{
    vec losses = vec_zero();
    EACH_VECTOR(0, p->channels) {
        const vec error = load(p->x, c, n) - target_of(p, c, n);
        losses += error * error;
        if (p->gradient) vec_store_n(p->gradient + c, error * (2 * p->scale), n);
    }
    return (score){vec_sum(losses), 0};
}

/* The absolute error, or Huber's loss, which is half the square up to an error of 1. */
static score absolute_error(const prediction *p, bool huber)
{
    vec losses = vec_zero();
    EACH_VECTOR(0, p->channels) {
        const vec error = load(p->x, c, n) - target_of(p, c, n), one = vec_splat(1);
        const vec slope = huber ? vec_clamp(error, -one, one) : vec_where(error > 0, one) - vec_where(error < 0, one);
        losses += huber ? slope * (error - 0.5f * slope) : vec_abs(error);
        if (p->gradient) vec_store_n(p->gradient + c, slope * p->scale, n);
    }
    return (score){vec_sum(losses), 0};
}

/* The values themselves are the loss. */
static score own_values(const prediction *p)
{
    vec losses = vec_zero();
    EACH_VECTOR(0, p->channels) {
        losses += load(p->x, c, n);
        if (p->gradient) vec_store_n(p->gradient + c, vec_splat(p->scale), n);
    }
    return (score){vec_sum(losses), 0};
}

static score loss_of_values(dim function, const prediction *p)
{
    return function == TIML_MSE                    ? squared_error(p)
           : function == TIML_BINARY_CROSS_ENTROPY ? binary_cross_entropy(p)
           : function == TIML_MINIMIZE             ? own_values(p)
                                                   : absolute_error(p, function == TIML_HUBER);
}

/* Of a pixel whose label is ignored. A logit that is not finite must still show, as backward would spread it. */
static score no_loss(const prediction *p)
{
    const float zero = opaque_zero();
    vec zeros = vec_zero();
    EACH_VECTOR(0, p->gradient ? p->channels : 0) {
        zeros += zero * load(p->x, c, n);
        vec_store_n(p->gradient + c, vec_zero(), n);
    }
    return (score){vec_sum(zeros), 0};
}

KERNEL(loss)
{
    const map in = map_of(&op->input, frame), gradient = map_of(&op->gradient, frame);
    const lent labels = lent_of(&op->labels, frame), targets = lent_of(&op->targets, frame);
    assert(targets.data || op->function == TIML_MINIMIZE || (labels.data && op->function == TIML_CROSS_ENTROPY));
    score *scores = address(&op->scores, frame);
    prediction p = {.channels = in.channels, .format = &targets.format, .class_weight = address(&op->class_weight, frame),
                    .smoothing = (float)op->smoothing};
    const range samples = shard_of(frame->samples, frame), rows = band_of(in.rows, frame);
    for (span s = {.sample = samples.begin}; s.sample < samples.end; s.sample++) {
        const timl_real weight = sample_weight_of(&op->sample_weight, frame, s.sample);
        p.scale = (float)(frame->run->losses[op->index].scale * weight);
        score sum = rows.begin ? scores[s.sample] : (score){0, 0};
        for (s.row = rows.begin; s.row < rows.end; s.row++) {
            score row = {0, 0}; /* short sums keep a float's precision */
            for (s.col = score_in_bulk(op, frame, loss_of_values, &p, s, &row); s.col < in.cols; s.col++) {
                p.x = at(&in, &s);
                p.target = targets.data ? lent_pixel(&targets, frame, s.sample, s.row, s.col) : NULL;
                p.gradient = at_or_none(&gradient, &s).data;
                const score one = op->function != TIML_CROSS_ENTROPY ? loss_of_values(op->function, &p)
                                  : op->ignores && labels.data && is_label(&labels, frame, &s, op->ignored) ? no_loss(&p)
                                  : cross_entropy(&p, labels.data ? label_at(&labels, frame, &s, in.channels) : 0, frame->run->top);
                row.loss += one.loss;
                row.hits += one.hits;
            }
            sum.loss += row.loss * weight;
            sum.hits += row.hits;
        }
        scores[s.sample] = sum;
    }
}

KERNEL(total)
{
    timl_loss_sums *loss = &frame->run->losses[op->index];
    const score *scores = address(&op->scores, frame);
    for (dim sample = 0; sample < frame->samples; sample++) {
        loss->sum += scores[sample].loss * loss->scale;
        loss->hits += scores[sample].hits;
    }
    frame->run->stopped = op->must_be_finite && !is_finite(loss->sum);
}
