/* Softmax, LayerNorm, GroupNorm and the losses. A crew of neighbouring work-items, a power of two in number, shares
 * one pixel's channels. `board` has a float for each item of the work-group. */

typedef struct {
    local float *board;
    int size, member;
    int pixel, channels; /* a crew past the end has no channels, but meets every barrier */
} crew;

INLINE crew crew_of(local float *board, int size, extent e)
{
    const int item = get_global_id(0), pixel = item / size;
    const crew t = {board, size, item % size, pixel, pixel < e.pixels ? e.channels : 0};
    return t;
}

#define EACH_CHANNEL(t) for (int c = (t).member; c < (t).channels; c += (t).size)

/* Every member gets the crew's sum, or its largest value. */
INLINE float pooled(crew t, float own, bool largest)
{
    local float *seats = t.board + get_local_id(0) - t.member;
    seats[t.member] = own;
    barrier(CLK_LOCAL_MEM_FENCE);
    /* Up to 16 members reduce a share each, and then everyone reduces those. */
    const int shares = min(t.size, 16);
    if (t.member < shares) {
        for (int i = t.member + shares; i < t.size; i += shares) own = largest ? fmax(own, seats[i]) : own + seats[i];
        seats[t.member] = own;
    }
    barrier(CLK_LOCAL_MEM_FENCE);
    float result = seats[0];
    for (int i = 1; i < shares; i++) result = largest ? fmax(result, seats[i]) : result + seats[i];
    barrier(CLK_LOCAL_MEM_FENCE);
    return result;
}

INLINE float crew_sum(crew t, float own) { return pooled(t, own, false); }
INLINE float crew_largest(crew t, float own) { return pooled(t, own, true); }

/* The same map, moved to the crew's pixel. */
INLINE map at_pixel(map m, crew t, extent e)
{
    m.offset += offset_of(m, position_of(e, t.pixel, 0));
    return m;
}

INLINE float channel_of(map m, int c) { return load(m, c * m.channel_stride); }

INLINE float largest_channel(crew t, map m)
{
    float largest = -INFINITY;
    EACH_CHANNEL(t) largest = fmax(largest, channel_of(m, c));
    return crew_largest(t, largest);
}

INLINE float sum_of_exponentials(crew t, map m, float largest)
{
    float sum = 0;
    EACH_CHANNEL(t) sum += exp(channel_of(m, c) - largest);
    return crew_sum(t, sum);
}

/* The output may be the input. */
kernel void softmax(const extent out, const int crew_size, local float *board, MAP(input), MAP(output),
                    const int logarithm)
{
    const crew t = crew_of(board, crew_size, out);
    const map x = at_pixel(MAP_OF(input), t, out), y = at_pixel(MAP_OF(output), t, out);
    const float largest = largest_channel(t, x), sum = sum_of_exponentials(t, x, largest);
    const float log_sum = log(sum);
    EACH_CHANNEL(t) {
        const float below = channel_of(x, c) - largest;
        store(y, c * y.channel_stride, logarithm ? below - log_sum : exp(below) / sum);
    }
}

/* Kahan's sum, in x, with what it has lost in y. One member may add a great many values. */
INLINE float2 plus(float2 sum, float term)
{
    const float corrected = term + sum.y, total = sum.x + corrected;
    return (float2)(total, corrected - (total - sum.x));
}

/* Where the c-th value of a set lies, which takes `width` channels of each row. */
INLINE int place_in_set(map m, int c, int width, divisor by_width) { return c + divide(c, by_width) * (m.row_stride - width); }

/* y = (x - mean) / sqrt(variance + eps) * weight + bias. Each pixel of `out` is a set of values that share their
 * statistics, and each col a group of channels. The output may be the input. */
kernel void normalize_sets(const extent out, const int crew_size, local float *board, MAP(input), MAP(output),
                           ARRAY(weight), ARRAY(bias), const float eps, const int width, const divisor by_width)
{
    const crew t = crew_of(board, crew_size, out);
    const map x = at_pixel(MAP_OF(input), t, out), y = at_pixel(MAP_OF(output), t, out);
    /* Distances from one of the values keep their precision where the mean is large. */
    const float origin = t.channels ? load(x, 0) : 0;
    float2 sum = 0, squares = 0;
    EACH_CHANNEL(t) sum = plus(sum, load(x, place_in_set(x, c, width, by_width)) - origin);
    const float mean = crew_sum(t, sum.x) / out.channels;
    EACH_CHANNEL(t) {
        const float away = load(x, place_in_set(x, c, width, by_width)) - origin - mean;
        squares = plus(squares, away * away);
    }
    const float scale = 1 / sqrt(crew_sum(t, squares.x) / out.channels + eps);
    const int first_channel = position_of(out, t.pixel, 0).col * width;
    EACH_CHANNEL(t) {
        const int channel = first_channel + c - divide(c, by_width) * width;
        const float normal = (load(x, place_in_set(x, c, width, by_width)) - origin - mean) * scale;
        store(y, place_in_set(y, c, width, by_width),
              normal * load_or(ARRAY_OF(weight), channel, 1) + load_or(ARRAY_OF(bias), channel, 0));
    }
}

/* The losses, from logits. `scores` gets a loss and a count of hits for each pixel. */
INLINE void report(crew t, map scores, float loss, float hits, float answer)
{
    if (t.member || !t.channels) return;
    store(scores, 3 * t.pixel, loss);
    store(scores, 3 * t.pixel + 1, hits);
    store(scores, 3 * t.pixel + 2, answer); /* the best class, or how many binary answers are yes */
}

/* `targets` holds a float for each channel, or with `are_labels` an int for each pixel. */
kernel void cross_entropy(const extent out, const int crew_size, local float *board, MAP(input), ARRAY(targets),
                          ARRAY(scores), ARRAY(class_weight), const int are_labels, const int top,
                          const float smoothing, const int ignores, const int ignored)
{
    const crew t = crew_of(board, crew_size, out);
    const map x = at_pixel(MAP_OF(input), t, out);
    const global float *soft = (global float *)targets_data + targets_argument.offset + t.pixel * t.channels;
    int label = are_labels && t.channels ? ((global int *)targets_data)[targets_argument.offset + t.pixel] : 0;
    const bool counts = !(are_labels && ignores && label == ignored);
    if (!counts) label = 0;
    if (!are_labels)
        for (int c = 1; c < t.channels; c++) label = soft[c] > soft[label] ? c : label;

    const float largest = largest_channel(t, x), log_sum = log(sum_of_exponentials(t, x, largest));
    const float own = t.channels ? channel_of(x, label) : 0;
    float loss = 0, ahead = 0, best = t.channels;
    EACH_CHANNEL(t) {
        const float logit = channel_of(x, c);
        const float share = (are_labels ? c == label : soft[c]) * (1 - smoothing) + smoothing / t.channels;
        const float target = share * load_or(ARRAY_OF(class_weight), c, 1);
        if (target != 0) loss += target * (largest - logit + log_sum);
        ahead += logit > own || (logit == own && c < label); /* among equals the first ranks highest */
        if (logit == largest) best = fmin(best, (float)c);
    }
    /* A NaN anywhere among the logits must show, even in a class that weighs nothing. */
    loss = crew_sum(t, loss) + 0 * log_sum;
    ahead = crew_sum(t, ahead);
    best = -crew_largest(t, -best);
    report(t, ARRAY_OF(scores), counts ? loss : 0, counts && !isnan(own) && ahead < top, best < t.channels ? best : 0);
}

/* Binary cross-entropy, the absolute error, Huber's loss, or else the squared error. */
kernel void elementwise_loss(const extent out, const int crew_size, local float *board, MAP(input), ARRAY(targets),
                             ARRAY(scores), const int binary, const int mae, const int huber)
{
    const crew t = crew_of(board, crew_size, out);
    const map logits = at_pixel(MAP_OF(input), t, out);
    float loss = 0, hits = 0, yes = 0;
    EACH_CHANNEL(t) {
        const float x = channel_of(logits, c), target = load(ARRAY_OF(targets), t.pixel * t.channels + c);
        const float error = fabs(x - target);
        if (binary) loss += (x < 0 ? 0 : x) - x * target + log1p(exp(-fabs(x)));
        else if (huber) loss += error < 1 ? 0.5f * error * error : error - 0.5f;
        else loss += mae ? error : error * error;
        hits += binary && (x > 0) == (target > 0.5f);
        yes += x > 0;
    }
    loss = crew_sum(t, loss);
    hits = crew_sum(t, hits);
    yes = crew_sum(t, yes);
    report(t, ARRAY_OF(scores), loss, hits, yes);
}
