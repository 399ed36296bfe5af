#include "optimizer_state.h"

/* Always in the same order, so that every run gives the same bits. */
INLINE vec summed(const float *gradient, dim copies, dim stride, dim n)
{
    vec sum = vec_load_n(gradient, n);
    assert(VEC_LANES > 1 || copies == 1);
    for (dim copy = 1; VEC_LANES > 1 && copy < copies; copy++) sum += vec_load_n(gradient + copy * stride, n);
    return sum;
}

static void sgd(const learner *given, dim first, dim count, const float *gradient, dim copies, dim stride)
{
    keep_this_call();
    const learner l = *given;
    const float lr = (float)l.lr, decay = (float)l.weight_decay, momentum = (float)l.run->beta1;
    const bool nesterov = l.run->rule == TIML_NESTEROV;
    float *weights = l.values + first;
    EACH_VECTOR(0, count) {
        const vec weight = vec_load_n(weights + c, n), clipped = l.factor * summed(gradient + c, copies, stride, n);
        vec g = vec_fma(vec_splat(decay), weight, clipped);
        if (l.mean) {
            const vec velocity = momentum * load_moment(&l, l.mean, first + c, n) + g;
            store_moment(&l, l.mean, first + c, velocity, n);
            g = nesterov ? g + momentum * velocity : velocity;
        }
        vec_store_n(weights + c, weight - lr * g, n);
    }
}

static void adam(const learner *given, dim first, dim count, const float *gradient, dim copies, dim stride)
{
    keep_this_call();
    const learner l = *given;
    const timl_run *run = l.run;
    const bool decoupled = run->rule == TIML_ADAMW;
    const float decay = decoupled ? 0 : (float)l.weight_decay;
    const float shrink = decoupled ? (float)(1 - l.lr * l.weight_decay) : 1;
    const float fresh1 = (float)(1 - run->beta1), beta2 = (float)run->beta2, fresh2 = (float)(1 - run->beta2);
    const float eps = (float)run->eps, step_size = l.step_size, correction = l.square_correction;
    float *weights = l.values + first;
    EACH_VECTOR(0, count) {
        const vec weight = vec_load_n(weights + c, n), earlier = load_moment(&l, l.mean, first + c, n);
        const vec g = vec_fma(vec_splat(decay), weight, l.factor * summed(gradient + c, copies, stride, n));
        const vec mean = earlier + fresh1 * (g - earlier);
        const vec square = beta2 * load_moment(&l, l.square, first + c, n) + fresh2 * g * g;
        const vec size = vec_sqrt(square) * correction + eps;
        store_moment(&l, l.mean, first + c, mean, n);
        store_moment(&l, l.square, first + c, square, n);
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
    learner l = learner_of(&op->learner, frame);
    const float *factor = address(&op->factor, frame);
    if (factor) l.factor = *factor;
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

/* Each shard adds to its own sum. Short runs keep a long tensor's sum accurate. */
KERNEL(sum_squares)
{
    enum { RUN = 4096 };
    const range share = share_of_weights(&op->gradient, frame);
    const float *gradient = address(&op->gradient, frame);
    timl_real total = 0;
    for (dim first = share.begin; first < share.end; first += RUN) {
        vec squares = vec_zero();
        EACH_VECTOR(first, min(first + RUN, share.end)) {
            const vec g = summed(gradient + c, op->copies, op->gradient.sample_stride, n);
            squares = vec_fma(g, g, squares);
        }
        total += vec_sum(squares);
    }
    *(float *)scratch(&op->sums, frame) += (float)total;
}

/* The factor that brings the norm of all gradients within the limit. */
KERNEL(clip)
{
    float squares = 0;
    for (dim copy = 0; copy < op->copies; copy++) squares += *copy_of(&op->sums, frame, copy);
    const float factor = (float)op->limit / (sqrtf(squares) + 1e-6f);
    *(float *)address(&op->factor, frame) = factor > 1 ? 1 : factor;
}
