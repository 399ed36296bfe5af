/* What the kernels take from their language, in GLSL ES 3.10. ../opencl/prelude.cl has the same names, and says what
 * they are for. Before this come a shader's storage blocks and their accessors, `first_group` and `board_floats`. */

#define INLINE
#define float2 vec2
#define float4 vec4
#define int2 ivec2
#define int4 ivec4
#define UNROLL /* NVIDIA's compiler is asked by a pragma, and others choose for themselves */
#define ALWAYS_EAGER true
#define MOST_SPLITS (ON_CPU == 1 ? 1 : 16) /* with more, llvmpipe takes seconds over each build */
#define flag bool
#define natural int
#define storage int /* the number of a binding */

#ifdef GL_EXT_gpu_shader5
#define PRECISE precise
#else
#define PRECISE
#endif

/* A work-group's size is a power of two. The mask tells the compiler that the int is not negative. */
#define get_local_id(axis) int(gl_LocalInvocationID[axis] & (gl_WorkGroupSize[axis] - 1u))
#define get_local_size(axis) int(gl_WorkGroupSize[axis])
#define get_group_id(axis) (first_group[axis] + int(gl_WorkGroupID[axis]))
#define get_global_id(axis) (get_group_id(axis) * get_local_size(axis) + get_local_id(axis))

#define SINK_OF sink(output_map, scale_map, shift_map, addend_map, low, high)

#define row_of_floats int
#define BOARD_OF(name) 0
#define BOARD_PAST(name, fours) (4 * (fours))
#define FLOAT_IN(name, i) name[i]
#define FOUR_IN(name, i) vec4(name[4 * (i)], name[4 * (i) + 1], name[4 * (i) + 2], name[4 * (i) + 3])
#define LOCAL_FLOATS(name, count) shared float name[count]
#define AT(row, i) board_floats[(row) + (i)]
#define FOUR_AT(row, i) FOUR_IN(board_floats, ((row) >> 2) + (i))

void SET_FOUR_AT(int row, int i, vec4 x)
{
    int first = 4 * ((row >> 2) + i);
    board_floats[first] = x.x;
    board_floats[first + 1] = x.y;
    board_floats[first + 2] = x.z;
    board_floats[first + 3] = x.w;
}

/* GLSL lets a compiler assume that no float is NaN, so the tests for one read the bits. */
#define INFINITY uintBitsToFloat(0x7f800000u)
#define NAN uintBitsToFloat(0x7fc00000u)
#define isnan is_nan
bool is_nan(float x) { return (floatBitsToUint(x) & 0x7fffffffu) > 0x7f800000u; }
bvec4 is_nan(vec4 x) { return greaterThan(floatBitsToUint(x) & 0x7fffffffu, uvec4(0x7f800000u)); }

float limit(float x, float low, float high) { return is_nan(x) ? x : min(max(x, low), high); }
vec4 limit4(vec4 x, float low, float high) { return mix(min(max(x, low), high), x, is_nan(x)); }
vec4 larger4(vec4 x, vec4 y) { return mix(mix(max(x, y), y, is_nan(y)), x, is_nan(x)); }

/* Rounds to nearest and even, as packHalf2x16 need not. */
uint half_bits(float x)
{
    uint bits = floatBitsToUint(x), size = bits & 0x7fffffffu;
    uint normal = min((size - 0x38000000u + 0xfffu + ((size >> 13) & 1u)) >> 13, 0x7c00u);
    uint tiny = uint(roundEven(min(abs(x), 1.0) * 16777216.0));
    return ((bits >> 16) & 0x8000u) | (size > 0x7f800000u ? 0x7e00u : size < 0x38800000u ? tiny : normal);
}

float get_byte(int data, int at) { return float((get_word(data, at >> 2) >> (8 * (at & 3))) & 0xffu); }
int get_int(int data, int at) { return int(get_word(data, at)); }
float get_float(int data, int at) { return uintBitsToFloat(get_word(data, at)); }
float get_half(int data, int at) { return unpackHalf2x16(get_word(data, at >> 1) >> (16 * (at & 1))).x; }
vec4 get_floats(int data, int at) { return uintBitsToFloat(get_quad(data, at >> 2)); }
void put_float(int data, int at, float x) { put_word(data, at, floatBitsToUint(x)); }
void put_floats(int data, int at, vec4 x) { put_quad(data, at >> 2, floatBitsToUint(x)); }

vec4 get_halves(int data, int at)
{
    uvec2 pair = get_pair(data, at >> 2);
    return vec4(unpackHalf2x16(pair.x), unpackHalf2x16(pair.y));
}

/* Another invocation may be writing the word's other half. */
void put_half(int data, int at, float x)
{
    int shift = 16 * (at & 1);
    put_bits(data, at >> 1, 0xffffu << shift, half_bits(x) << shift);
}

void put_halves(int data, int at, vec4 x)
{
    put_pair(data, at >> 2, uvec2(half_bits(x.x) | (half_bits(x.y) << 16), half_bits(x.z) | (half_bits(x.w) << 16)));
}

/* The functions of OpenCL C that GLSL lacks, or leaves undefined for some arguments. */
#define M_SQRT1_2_F 0.70710678
#define as_float intBitsToFloat
#define fabs abs
#define fmax max
#define FOR_FOUR(f) vec4 f(vec4 x) { return vec4(f(x.x), f(x.y), f(x.z), f(x.w)); }

uint mul_hi(uint a, uint b)
{
    uint high, low;
    umulExtended(a, b, high, low);
    return high;
}

float whole_exp(float x) { return is_nan(x) ? x : x > 88.72284 ? INFINITY : x < -104.0 ? 0.0 : exp(x); }
float whole_log(float x) { return is_nan(x) || x < 0.0 ? NAN : x == 0.0 ? -INFINITY : isinf(x) ? x : log(x); }
float whole_sqrt(float x) { return is_nan(x) || x < 0.0 ? NAN : x == 0.0 || isinf(x) ? x : sqrt(x); }
FOR_FOUR(whole_exp)
FOR_FOUR(whole_log)
FOR_FOUR(whole_sqrt)
#define exp whole_exp
#define log whole_log
#define sqrt whole_sqrt

/* Near zero these are Taylor's series. */
float expm1(float x)
{
    float series = x + x * x * (0.5 + x * (1.0 / 6.0 + x * (1.0 / 24.0 + x * (1.0 / 120.0 + x * (1.0 / 720.0)))));
    return is_nan(x) ? x : abs(x) < 0.25 ? series : exp(x) - 1.0;
}

/* Twice the inverse tanh of x / (2 + x). */
float log1p(float x)
{
    float t = x / (2.0 + x), s = t * t;
    float series = 2.0 * t * (1.0 + s * (1.0 / 3.0 + s * (0.2 + s * (1.0 / 7.0 + s * (1.0 / 9.0)))));
    return is_nan(x) ? x : abs(x) < 0.4 ? series : log(1.0 + x);
}

float whole_tanh(float x)
{
    float t = expm1(-2.0 * abs(x));
    return (x < 0.0 ? t : -t) / (t + 2.0);
}

/* The polynomial is a least-squares fit to log(erfc(z) / t) + z * z, within 3e-7. */
float erfc(float x)
{
    float z = abs(x), t = 1.0 / (1.0 + 0.5 * z), u = t - 0.5;
    float fit = 0.279341509 + u * (0.113516322 + u * (-0.266583844 + u * (-0.0517452153 + u * 0.177068148)));
    fit = -0.671794088 + u * (1.34528525 + u * (0.189373866 + u * (-0.375050714 + u * (-0.157993246 + u * fit))));
    float tail = t * exp(fit - z * z);
    return x < 0.0 ? 2.0 - tail : tail;
}

/* To keep more digits, a small whole exponent is multiplied out, and otherwise the power of two in x is raised apart. */
float whole_pow(float x, float y)
{
    bool is_whole = floor(y) == y, is_odd = is_whole && floor(0.5 * y) != 0.5 * y;
    float size = abs(x), power = 1.0;
    if (y == 0.0) return 1.0;
    if (is_nan(x) || (x < 0.0 && !is_whole && !isinf(x))) return NAN;
    if (size == 0.0 || isinf(x)) {
        power = (size == 0.0) == (y > 0.0) ? 0.0 : INFINITY;
    } else if (is_whole && abs(y) < 64.0) {
        size = y < 0.0 ? 1.0 / size : size;
        for (int n = int(abs(y)); n > 0; n >>= 1, size *= size) power *= (n & 1) == 1 ? size : 1.0;
    } else {
        int twos;
        float fraction = frexp(size, twos), leading = uintBitsToFloat(floatBitsToUint(y) & 0xffffff00u);
        PRECISE float exact = leading * float(twos), whole = floor(exact + y * log2(fraction));
        PRECISE float rest = (exact - whole) + (y - leading) * float(twos) + y * log2(fraction);
        power = whole > 127.0 ? INFINITY : whole < -126.0 ? 0.0 : ldexp(exp2(rest), int(whole));
    }
    return is_odd && floatBitsToInt(x) < 0 ? -power : power;
}

FOR_FOUR(log1p)
FOR_FOUR(whole_tanh)
FOR_FOUR(erfc)
vec4 whole_pow(vec4 x, vec4 y)
{
    return vec4(whole_pow(x.x, y.x), whole_pow(x.y, y.y), whole_pow(x.z, y.z), whole_pow(x.w, y.w));
}
#define tanh whole_tanh
#define pow whole_pow
