/* What every kernel uses. Kernels are OpenCL C that gles/translation.py can turn into GLSL, so they have no pointers,
 * and nothing converts by itself: a float is 0.0f, a test is a bool, and a cast is (type)(value). The names that are
 * not defined here come from each language's prelude. A helper in a hot loop has one return: NVIDIA's GLSL compiler
 * makes a loop of a function with more.
 *
 * The structs mirror arguments.py. Offsets and strides count elements. A kernel's parameters are filled by name, and in
 * 256 bytes at most. HALVES is false in a build that meets no half, which removes the tests for one. */

/* IN_FOURS: channels lie side by side, in whole and aligned fours. */
enum { PRESENT = 1, IS_HALF = 2, IN_FOURS = 4 };

/* Division by a number that the host knows, as a multiplication and a shift. */
typedef struct {
    uint multiplier, shift;
} divisor;

INLINE int divide(int n, divisor d) { return (int)((mul_hi((uint)(n), d.multiplier) + (uint)(n)) >> d.shift); }

typedef struct {
    int offset, flags;
} array_argument;

typedef struct {
    int offset, flags, sample_stride, row_stride, col_stride, channel_stride;
} map_argument;

/* Floats or halves, as (sample, row, col, channel). An array is a map with only channels. */
typedef struct {
    storage data;
    int offset, flags, sample_stride, row_stride, col_stride, channel_stride;
} map;

INLINE map map_of(storage data, map_argument a)
{
    const map m = {data, a.offset, a.flags, a.sample_stride, a.row_stride, a.col_stride, a.channel_stride};
    return m;
}

INLINE map array_of(storage data, array_argument a)
{
    const map m = {data, a.offset, a.flags, 0, 0, 0, 1};
    return m;
}

INLINE bool present(map m) { return (m.flags & PRESENT) != 0; }
INLINE bool holds_halves(map m) { return HALVES && (m.flags & IS_HALF) != 0; }
INLINE bool in_fours(map m) { return (m.flags & IN_FOURS) != 0; }

/* Tells the compiler a map's type, for a loop that cannot afford to test it. */
INLINE map typed(map m, bool is_half)
{
    m.flags = (m.flags & ~IS_HALF) | (is_half ? IS_HALF : 0);
    return m;
}

INLINE float load(map m, int at)
{
    at += m.offset;
    return holds_halves(m) ? get_half(m.data, at) : get_float(m.data, at);
}

INLINE void store(map m, int at, float x)
{
    at += m.offset;
    if (holds_halves(m))
        put_half(m.data, at, x);
    else
        put_float(m.data, at, x);
}

INLINE float4 load_aligned(map m, int at)
{
    at += m.offset;
    return holds_halves(m) ? get_halves(m.data, at) : get_floats(m.data, at);
}

/* Four channels, of which the first `left` exist. The others read as zero, and are not written. */
INLINE float4 load4(map m, int at, int left)
{
    const int step = m.channel_stride;
    return in_fours(m) ? load_aligned(m, at)
                       : (float4)(load(m, at), left > 1 ? load(m, at + step) : 0.0f,
                                  left > 2 ? load(m, at + 2 * step) : 0.0f, left > 3 ? load(m, at + 3 * step) : 0.0f);
}

INLINE void store4(map m, int at, int left, float4 x)
{
    if (!in_fours(m)) {
        store(m, at, x.x);
        if (left > 1) store(m, at + m.channel_stride, x.y);
        if (left > 2) store(m, at + 2 * m.channel_stride, x.z);
        if (left > 3) store(m, at + 3 * m.channel_stride, x.w);
    } else if (holds_halves(m)) {
        put_halves(m.data, m.offset + at, x);
    } else {
        put_floats(m.data, m.offset + at, x);
    }
}

INLINE int load_int(map m, int at) { return get_int(m.data, m.offset + at); }
INLINE float load_or(map m, int at, float otherwise) { return present(m) ? load(m, at) : otherwise; }

INLINE float4 load4_or(map m, int at, int left, float otherwise)
{
    return present(m) ? load4(m, at, left) : (float4)(otherwise);
}

/* The map that a launch walks. `pixels` counts those of every sample. */
typedef struct {
    int pixels, rows, cols, channels;
    divisor by_rows, by_cols, by_fours;
} extent;

typedef struct {
    int sample, row, col, channel;
    int left; /* channels from this one on; not positive for a work-item past the end */
} position;

INLINE position position_of(extent e, int pixel, int channel)
{
    const int line = divide(pixel, e.by_cols), sample = divide(line, e.by_rows);
    const position p =
        {sample, line - sample * e.rows, pixel - line * e.cols, channel, pixel < e.pixels ? e.channels - channel : 0};
    return p;
}

INLINE position position_of_four(extent e, int four)
{
    const int pixel = divide(four, e.by_fours);
    return position_of(e, pixel, 4 * (four - pixel * ((e.channels + 3) / 4)));
}

/* For kernels in which a work-item takes four channels of one pixel. */
INLINE position own_position(extent e) { return position_of_four(e, get_global_id(0)); }

/* A loop that the items of a work-group share out. */
#define EACH(i, count) for (int i = get_local_id(0); i < (count); i += get_local_size(0))

INLINE int offset_in(map m, int sample, int row, int col, int channel)
{
    return sample * m.sample_stride + row * m.row_stride + col * m.col_stride + channel * m.channel_stride;
}

INLINE int offset_of(map m, position p) { return offset_in(m, p.sample, p.row, p.col, p.channel); }
INLINE float4 read(map m, position p) { return load4(m, offset_of(m, p), p.left); }
INLINE void write(map m, position p, float4 x) { store4(m, offset_of(m, p), p.left, x); }

/* A SOURCE is a map, read as limit((x - center) * scale + shift). */
INLINE float4 read_source(map m, map center, map scale, map shift, float low, float high, position p)
{
    float4 x = read(m, p);
    if (present(scale))
        x = (x - load4_or(center, p.channel, p.left, 0.0f)) * load4(scale, p.channel, p.left) +
            load4_or(shift, p.channel, p.left, 0.0f);
    return limit4(x, low, high);
}

/* A SINK is a map, written as limit(y * scale + shift + addend). The addend has the map's strides. */
typedef struct {
    map output, scale, shift, addend;
    float low, high;
} sink;

INLINE float4 scale_at(sink s, position p) { return load4_or(s.scale, p.channel, p.left, 1.0f); }
INLINE float4 shift_at(sink s, position p) { return load4_or(s.shift, p.channel, p.left, 0.0f); }

INLINE void finish_scaled(sink s, position p, float4 y)
{
    const int at = offset_of(s.output, p);
    if (present(s.addend)) y += load4(s.addend, at, p.left);
    store4(s.output, at, p.left, limit4(y, s.low, s.high));
}

INLINE void finish(sink s, position p, float4 sum) { finish_scaled(s, p, sum * scale_at(s, p) + shift_at(s, p)); }

/* A window, with the size of the map that it moves over. */
typedef struct {
    int input_rows, input_cols, rows, cols, row_stride, col_stride, row_dilation, col_dilation, top, left;
} window;

INLINE bool within(int index, int size) { return (uint)(index) < (uint)(size); }
INLINE bool inside(window w, int row, int col) { return within(row, w.input_rows) && within(col, w.input_cols); }

INLINE float sigmoid(float x) { return 1.0f / (1.0f + exp(-x)); }
INLINE float hard_sigmoid(float x) { return limit(x + 3.0f, 0.0f, 6.0f) * (1.0f / 6.0f); }

/* The functions that a recurrent cell may also have. elementwise.cl has the rest. */
INLINE float activate(int function, float x, float alpha)
{
    switch (function) {
    case RELU: return limit(x, 0.0f, INFINITY);
    case RELU6: return limit(x, 0.0f, 6.0f);
    case PRELU:
    case LEAKY_RELU: return x > 0.0f ? x : alpha * x;
    case ELU: return x > 0.0f ? x : alpha * expm1(x);
    case SIGMOID: return sigmoid(x);
    case TANH: return tanh(x);
    case SILU: return x * sigmoid(x);
    case HARD_SIGMOID: return hard_sigmoid(x);
    case HARD_SWISH: return x * hard_sigmoid(x);
    default: return NAN;
    }
}
