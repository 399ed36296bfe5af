/* Softmax, LayerNorm, GroupNorm and the losses. A crew of neighbouring work-items, a power of two in number, shares
 * one pixel's channels. `board` has a float for each item of the work-group. */

typedef struct {
    row_of_floats board;
    int size, member;
    int pixel, channels; /* a crew past the end has no channels, but meets every barrier */
} crew;

INLINE crew crew_of(row_of_floats board, int size, extent e)
{
    const int item = get_global_id(0), pixel = item / size;
    const crew t = {board, size, item % size, pixel, pixel < e.pixels ? e.channels : 0};
    return t;
}

#define EACH_CHANNEL(t) for (int c = (t).member; c < (t).channels; c += (t).size)

/* Every member gets the crew's sum, or its largest value. */
INLINE float pooled(crew t, float own, bool largest)
{
    row_of_floats partials = t.board + (get_local_id(0) - t.member);
    AT(partials, t.member) = own;
    barrier(CLK_LOCAL_MEM_FENCE);
    /* Up to 16 members reduce a share each, and then everyone reduces those. */
    const int shares = min(t.size, 16);
    if (t.member < shares) {
        for (int i = t.member + shares; i < t.size; i += shares)
            own = largest ? fmax(own, AT(partials, i)) : own + AT(partials, i);
        AT(partials, t.member) = own;
    }
    barrier(CLK_LOCAL_MEM_FENCE);
    float result = AT(partials, 0);
    for (int i = 1; i < shares; i++) result = largest ? fmax(result, AT(partials, i)) : result + AT(partials, i);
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
    float sum = 0.0f;
    EACH_CHANNEL(t) sum += exp(channel_of(m, c) - largest);
    return crew_sum(t, sum);
}

/* The output may be the input. */
kernel void softmax(const extent out, const int crew_size, BOARD(board), MAP(input), MAP(output),
                    const flag logarithm)
{
    const crew t = crew_of(BOARD_OF(board), crew_size, out);
    const map x = at_pixel(MAP_OF(input), t, out), y = at_pixel(MAP_OF(output), t, out);
    const float largest = largest_channel(t, x), sum = sum_of_exponentials(t, x, largest);
    const float log_sum = log(sum);
    EACH_CHANNEL(t) {
        const float below = channel_of(x, c) - largest;
        store(y, c * y.channel_stride, logarithm ? below - log_sum : exp(below) / sum);
    }
}

/* The first of the largest wins, and a NaN gives NaN. */
kernel void arg_max(const extent out, MAP(input), MAP(output), const int count, const int step)
{
    const position p = own_position(out);
    if (p.left <= 0) return;
    const map x = MAP_OF(input), y = MAP_OF(output);
    for (int c = 0; c < min(p.left, 4); c++) {
        const int first = offset_of(x, p) + c * x.channel_stride;
        float largest = load(x, first), best = 0.0f;
        for (int i = 0; i < count && !isnan(best); i++) {
            const float value = load(x, first + i * step);
            best = isnan(value) ? value : value > largest ? (float)(i) : best;
            largest = value > largest ? value : largest;
        }
        store(y, offset_of(y, p) + c * y.channel_stride, best);
    }
}

/* Kahan's sum, in x, with what it has lost in y. One member may add a great many values. */
INLINE float2 plus(float2 sum, float term)
{
    PRECISE float corrected = term + sum.y, total = sum.x + corrected, lost = corrected - (total - sum.x);
    return (float2)(total, lost);
}

/* Where the c-th value of a set lies, which takes `width` channels of each row. */
INLINE int place_in_set(map m, int c, int width, divisor by_width) { return c + divide(c, by_width) * (m.row_stride - width); }

INLINE float distance_from(float x, float origin, float mean)
{
    PRECISE float away = x - origin - mean;
    return away;
}

/* y = (x - mean) / sqrt(variance + eps) * weight + bias. Each pixel of `out` is a set of values that share their
 * statistics, and each col a group of channels. The output may be the input. */
kernel void normalize_sets(const extent out, const int crew_size, BOARD(board), MAP(input), MAP(output),
                           ARRAY(weight), ARRAY(bias), const float eps, const int width, const divisor by_width)
{
    const crew t = crew_of(BOARD_OF(board), crew_size, out);
    const map x = at_pixel(MAP_OF(input), t, out), y = at_pixel(MAP_OF(output), t, out);
    /* Distances from one of the values keep their precision where the mean is large. */
    const float origin = t.channels > 0 ? load(x, 0) : 0.0f;
    float2 sum = (float2)(0.0f), squares = sum;
    EACH_CHANNEL(t) sum = plus(sum, load(x, place_in_set(x, c, width, by_width)) - origin);
    const float mean = crew_sum(t, sum.x) / (float)(out.channels);
    EACH_CHANNEL(t) {
        const float away = distance_from(load(x, place_in_set(x, c, width, by_width)), origin, mean);
        squares = plus(squares, away * away);
    }
    const float scale = 1.0f / sqrt(crew_sum(t, squares.x) / (float)(out.channels) + eps);
    const int first_channel = position_of(out, t.pixel, 0).col * width;
    EACH_CHANNEL(t) {
        const int channel = first_channel + c - divide(c, by_width) * width;
        const float normal = distance_from(load(x, place_in_set(x, c, width, by_width)), origin, mean) * scale;
        store(y, place_in_set(y, c, width, by_width),
              normal * load_or(ARRAY_OF(weight), channel, 1.0f) + load_or(ARRAY_OF(bias), channel, 0.0f));
    }
}

/* The losses, from logits. `scores` gets a loss and a count of hits for each pixel. */
INLINE void report(crew t, map scores, float loss, float hits, float answer)
{
    if (t.member != 0 || t.channels == 0) return;
    store(scores, 3 * t.pixel, loss);
    store(scores, 3 * t.pixel + 1, hits);
    store(scores, 3 * t.pixel + 2, answer); /* the best class, or how many binary answers are yes */
}

/* The first channel that has this value, or with none the first of all. */
INLINE int first_with(crew t, map m, float value)
{
    float countdown = -INFINITY;
    EACH_CHANNEL(t) if (channel_of(m, c) == value) countdown = fmax(countdown, -(float)(c));
    countdown = crew_largest(t, countdown);
    return countdown < -(float)(t.channels) ? 0 : min((int)(-countdown), t.channels - 1);
}

/* `targets` holds a float for each channel, or with `are_labels` an int for each pixel. */
kernel void cross_entropy(const extent out, const int crew_size, BOARD(board), MAP(input), ARRAY(targets),
                          ARRAY(scores), ARRAY(class_weight), const flag are_labels, const int top,
                          const float smoothing, const flag ignores, const int ignored)
{
    const crew t = crew_of(BOARD_OF(board), crew_size, out);
    const map x = at_pixel(MAP_OF(input), t, out);
    map soft = ARRAY_OF(targets);
    soft.offset += t.pixel * t.channels;
    crew readers = t;
    readers.channels = are_labels ? 0 : t.channels;
    int label = first_with(readers, soft, largest_channel(readers, soft));
    if (are_labels && t.channels > 0) label = load_int(ARRAY_OF(targets), t.pixel);
    const bool counts = !(are_labels && ignores && label == ignored);
    if (!counts) label = 0;

    const float largest = largest_channel(t, x), log_sum = log(sum_of_exponentials(t, x, largest));
    const float own = t.channels > 0 ? channel_of(x, label) : 0.0f;
    float loss = 0.0f, ahead = 0.0f;
    EACH_CHANNEL(t) {
        const float logit = channel_of(x, c);
        const float given = are_labels ? (float)(c == label) : load(soft, c);
        const float share = given * (1.0f - smoothing) + smoothing / (float)(t.channels);
        const float target = share * load_or(ARRAY_OF(class_weight), c, 1.0f);
        if (target != 0.0f) loss += target * (largest - logit + log_sum);
        ahead += (float)(logit > own || (logit == own && c < label)); /* among equals the first ranks highest */
    }
    loss = crew_sum(t, loss);
    ahead = crew_sum(t, ahead);
    const float best = (float)(first_with(t, x, largest));
    /* A NaN anywhere among the logits must show, even in a class that weighs nothing. */
    if (isnan(log_sum)) loss = log_sum;
    report(t, ARRAY_OF(scores), counts ? loss : 0.0f, (float)(counts && !isnan(own) && ahead < (float)(top)), best);
}

/* Binary cross-entropy, the absolute error, Huber's loss, the values themselves, or else the squared error. */
kernel void elementwise_loss(const extent out, const int crew_size, BOARD(board), MAP(input), ARRAY(targets),
                             ARRAY(scores), const flag binary, const flag mae, const flag huber, const flag minimize)
{
    const crew t = crew_of(BOARD_OF(board), crew_size, out);
    const map logits = at_pixel(MAP_OF(input), t, out);
    float loss = 0.0f, hits = 0.0f, yes = 0.0f;
    EACH_CHANNEL(t) {
        const float x = channel_of(logits, c), target = load_or(ARRAY_OF(targets), t.pixel * t.channels + c, 0.0f);
        const float error = fabs(x - target);
        if (binary) loss += limit(x, 0.0f, INFINITY) - x * target + log1p(exp(-fabs(x)));
        else if (huber) loss += error < 1.0f ? 0.5f * error * error : error - 0.5f;
        else if (minimize) loss += x;
        else loss += mae ? error : error * error;
        hits += (float)(binary && (x > 0.0f) == (target > 0.5f));
        yes += (float)(x > 0.0f);
    }
    loss = crew_sum(t, loss);
    hits = crew_sum(t, hits);
    yes = crew_sum(t, yes);
    report(t, ARRAY_OF(scores), loss, hits, yes);
}
