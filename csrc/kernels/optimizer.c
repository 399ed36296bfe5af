#include "optimizer.h"

learner learner_of(const timl_learner *l, const timl_frame *frame)
{
    const timl_run *run = frame->run;
    learner result = {address(&l->values, frame), address(&l->mean, frame), address(&l->square, frame), run, 0, 0};
    if (result.square) {
        const double steps = fmax((double)run->step - (double)l->first_step + 1, 1);
        result.step_size = (float)(run->lr / (1 - pow(run->beta1, steps)));
        result.square_correction = (float)(1 / sqrt(1 - pow(run->beta2, steps)));
    }
    return result;
}

/* Always in the same order, so that every run gives the same bits. */
INLINE vec summed(const float *gradient, dim copies, dim stride, dim n)
{
    vec sum = vec_load_n(gradient, n);
    for (dim copy = 1; copy < copies; copy++) sum += vec_load_n(gradient + copy * stride, n);
    return sum;
}

static void sgd(const learner *l, dim first, dim count, const float *gradient, dim copies, dim stride)
{
    const float lr = (float)l->run->lr, decay = (float)l->run->weight_decay, momentum = (float)l->run->beta1;
    const bool nesterov = l->run->rule == TIML_NESTEROV;
    float *weights = l->values + first, *velocities = l->mean ? l->mean + first : NULL;
    EACH_VECTOR(0, count) {
        const vec weight = vec_load_n(weights + c, n);
        vec g = summed(gradient + c, copies, stride, n) + decay * weight;
        if (velocities) {
            const vec velocity = momentum * vec_load_n(velocities + c, n) + g;
            vec_store_n(velocities + c, velocity, n);
            g = nesterov ? g + momentum * velocity : velocity;
        }
        vec_store_n(weights + c, weight - lr * g, n);
    }
}

static void adam(const learner *l, dim first, dim count, const float *gradient, dim copies, dim stride)
{
    const timl_run *run = l->run;
    const bool decoupled = run->rule == TIML_ADAMW;
    const float decay = decoupled ? 0 : (float)run->weight_decay;
    const float shrink = decoupled ? (float)(1 - run->lr * run->weight_decay) : 1;
    const float fresh1 = (float)(1 - run->beta1), beta2 = (float)run->beta2, fresh2 = (float)(1 - run->beta2);
    const float eps = (float)run->eps, step_size = l->step_size, correction = l->square_correction;
    float *weights = l->values + first, *means = l->mean + first, *squares = l->square + first;
    EACH_VECTOR(0, count) {
        const vec weight = vec_load_n(weights + c, n), earlier = vec_load_n(means + c, n);
        const vec g = summed(gradient + c, copies, stride, n) + decay * weight;
        const vec mean = earlier + fresh1 * (g - earlier);
        const vec square = beta2 * vec_load_n(squares + c, n) + fresh2 * g * g;
        const vec size = vec_sqrt(square) * correction + eps;
        vec_store_n(means + c, mean, n);
        vec_store_n(squares + c, square, n);
        /* With eps 0, a weight that has had no gradient would become 0 / 0. */
        vec_store_n(weights + c, shrink * weight - step_size * vec_where(size != 0, mean / size), n);
    }
}

void update_weights(const learner *l, dim first, dim count, const float *gradient, dim copies, dim stride)
{
    (l->square ? adam : sgd)(l, first, count, gradient, copies, stride);
}

static range share_of_weights(const timl_view *gradient, const timl_frame *frame)
{
    const range lines = shard_of(ceil_div(gradient->channels, TIML_PANEL), frame);
    return (range){lines.begin * TIML_PANEL, min(lines.end * TIML_PANEL, gradient->channels)};
}

KERNEL(update)
{
    const learner l = learner_of(&op->learner, frame);
    const range share = share_of_weights(&op->gradient, frame);
    const float *gradient = address(&op->gradient, frame);
    update_weights(&l, share.begin, length(share), gradient + share.begin, op->copies, op->gradient.sample_stride);
}

KERNEL(sum_copies)
{
    const range share = share_of_weights(&op->gradient, frame);
    const float *gradient = address(&op->gradient, frame);
    float *output = address(&op->output, frame);
    EACH_VECTOR(share.begin, share.end) vec_store_n(output + c, summed(gradient + c, op->copies, op->gradient.sample_stride, n), n);
}
