/* Kernels in which each value needs no neighbour, so the output may be an input. A zero stride broadcasts. */

/* The caller's samples, as bytes or floats: (x - mean) * scale. The output starts at their row crop.x and col
 * crop.y. Beyond their crop.z rows and crop.w cols they are zero, and so is a mean image. */
kernel void input(const extent out, const int4 crop, MAP(raw), const flag is_bytes, MAP(means), ARRAY(scales),
                  const float mean, const float scale, MAP(output))
{
    const position p = own_position(out);
    if (p.left <= 0) return;
    const position from = {p.sample, p.row + crop.x, p.col + crop.y, p.channel, p.left};
    const bool in_border = !within(from.row, crop.z) || !within(from.col, crop.w);
    const map raw = MAP_OF(raw), means = MAP_OF(means);
    float4 x;
    if (in_border) {
        x = (float4)(0.0f);
    } else if (is_bytes) {
        const int4 channels = min((int4)(0, 1, 2, 3), (int4)(p.left - 1));
        const int4 at = raw.offset + offset_of(raw, from) + channels * raw.channel_stride;
        x = (float4)(get_byte(raw.data, at.x), get_byte(raw.data, at.y), get_byte(raw.data, at.z), get_byte(raw.data, at.w));
    } else {
        x = read(raw, from);
    }
    if (!(in_border && means.row_stride != 0)) x -= load4_or(means, offset_of(means, from), p.left, mean);
    write(MAP_OF(output), p, x * load4_or(ARRAY_OF(scales), p.channel, p.left, scale));
}

/* An absent input gives `value`. */
kernel void copy(const extent out, MAP(input), MAP(output), const float value)
{
    const position p = own_position(out);
    const map input = MAP_OF(input);
    if (p.left > 0) write(MAP_OF(output), p, load4_or(input, offset_of(input, p), p.left, value));
}

/* With no other map, it is BatchNorm or Scale. */
kernel void add(const extent out, SOURCE(input), SOURCE(other), MAP(output), const float low, const float high)
{
    const position p = own_position(out);
    if (p.left <= 0) return;
    float4 x = READ_SOURCE(input, p);
    if (present(MAP_OF(other))) x += READ_SOURCE(other, p);
    write(MAP_OF(output), p, limit4(x, low, high));
}

kernel void multiply(const extent out, SOURCE(input), SOURCE(other), MAP(output), const float low, const float high)
{
    const position p = own_position(out);
    if (p.left <= 0) return;
    float4 x = READ_SOURCE(input, p);
    if (present(MAP_OF(other))) x *= READ_SOURCE(other, p);
    write(MAP_OF(output), p, limit4(x, low, high));
}

/* A NaN on either side comes through. */
kernel void maximum(const extent out, SOURCE(input), SOURCE(other), MAP(output), const float low, const float high)
{
    const position p = own_position(out);
    if (p.left <= 0) return;
    const float4 x = READ_SOURCE(input, p), y = present(MAP_OF(other)) ? READ_SOURCE(other, p) : x;
    write(MAP_OF(output), p, limit4(larger4(x, y), low, high));
}

INLINE float4 softplus(float4 x) { return limit4(x, 0.0f, INFINITY) + log1p(exp(-fabs(x))); }

/* The usual exponents are quicker without pow, and a root of minus infinity is then NaN, as in PyTorch. */
INLINE float4 power(float4 x, float exponent)
{
    if (exponent == 2.0f) return x * x;
    if (fabs(exponent) == 0.5f) return exponent > 0.0f ? sqrt(x) : 1.0f / sqrt(x);
    return pow(x, (float4)(exponent));
}

INLINE float4 activate4(int function, float4 x, float4 alpha)
{
    switch (function) {
    case GELU: return x * (0.5f * erfc(-M_SQRT1_2_F * x));
    case GELU_TANH: return x / (1.0f + exp(-x * (1.59576912f + 0.0713548163f * x * x))); /* its tanh, as a sigmoid */
    case MISH: return x * tanh(softplus(x));
    case SOFTPLUS: return softplus(x);
    case EXP: return exp(x);
    case LOG: return log(x);
    case SQRT: return sqrt(x);
    case ABS: return fabs(x);
    case RECIPROCAL: return 1.0f / x;
    case POWER: return power(x, alpha.x);
    default:
        return (float4)(activate(function, x.x, alpha.x), activate(function, x.y, alpha.y),
                        activate(function, x.z, alpha.z), activate(function, x.w, alpha.w));
    }
}

kernel void activation(const extent out, MAP(input), MAP(output), const int function, const float alpha, ARRAY(slopes))
{
    const position p = own_position(out);
    if (p.left <= 0) return;
    const float4 alphas = load4_or(ARRAY_OF(slopes), p.channel, p.left, alpha);
    write(MAP_OF(output), p, activate4(function, read(MAP_OF(input), p), alphas));
}

/* Finishes a convolution whose terms were cut into parts, adding them in a fixed order. */
kernel void sum_parts(const extent out, MAP(partial), const int parts, SINK)
{
    const position p = own_position(out);
    if (p.left <= 0) return;
    const map partial = MAP_OF(partial);
    const sink s = SINK_OF;
    const int at = offset_of(partial, p), step = out.pixels * partial.col_stride;
    float4 sum = (float4)(0.0f);
    for (int part = 0; part < parts; part++) sum += load4(partial, at + part * step, p.left);
    finish(s, p, sum);
}

/* Folds (x - mean) / sqrt(variance + eps) * weight + bias into an earlier x * scale + shift.
 * Where a center is wanted, the mean stays apart, so that a large one costs no precision. */
kernel void fold(ARRAY(earlier_scale), ARRAY(earlier_shift), ARRAY(weight), ARRAY(bias), ARRAY(mean), ARRAY(variance),
                 ARRAY(center), ARRAY(scale), ARRAY(shift), const float eps, const int channels)
{
    const int c = get_global_id(0);
    if (c >= channels) return;
    const float mean = load_or(ARRAY_OF(mean), c, 0.0f);
    float gain = load(ARRAY_OF(weight), c), offset = load_or(ARRAY_OF(bias), c, 0.0f);
    if (present(ARRAY_OF(variance))) gain /= sqrt(load(ARRAY_OF(variance), c) + eps);
    if (present(ARRAY_OF(center)))
        store(ARRAY_OF(center), c, mean);
    else
        offset += (load_or(ARRAY_OF(earlier_shift), c, 0.0f) - mean) * gain;
    store(ARRAY_OF(scale), c, gain * load_or(ARRAY_OF(earlier_scale), c, 1.0f));
    store(ARRAY_OF(shift), c, offset);
}
