/* The vector layer with one lane, in plain C. A comparison gives 1, where a vector's gives all ones. */

#define VEC_LANES 1
#define HAS_WIDE_FACTOR 0

typedef float vec;
typedef int32_t ivec;
typedef uint32_t uvec;

INLINE vec vec_load(const float *p) { return *p; }
INLINE void vec_store(float *p, vec v) { *p = v; }

/* `n` counts the values that are left, which is at least this one. */
INLINE vec vec_load_n(const float *p, dim n) { return (void)n, *p; }
INLINE void vec_store_n(float *p, vec v, dim n) { (void)n, *p = v; }
INLINE vec vec_zero(void) { return 0; }
INLINE vec vec_splat(float x) { return x; }
INLINE ivec ivec_splat(int32_t x) { return x; }
INLINE ivec ivec_not(ivec mask) { return !mask; }
INLINE ivec ivec_select(ivec mask, ivec yes, ivec no) { return mask ? yes : no; }
INLINE vec vec_select(ivec mask, vec yes, vec no) { return mask ? yes : no; }
INLINE vec vec_where(ivec mask, vec yes) { return mask ? yes : 0; }
INLINE vec vec_nan_where(ivec mask, vec v) { return mask ? NAN : v; }
INLINE float vec_lane(vec v, dim lane) { return (void)lane, v; }
INLINE vec vec_from(ivec v) { return (float)v; }
INLINE ivec ivec_from(vec v) { return (int32_t)v; }
INLINE ivec ivec_lane_numbers(void) { return 0; }
INLINE ivec ivec_first_n(dim n) { return n > 0; }

INLINE ivec bits_of(vec v)
{
    ivec bits;
    memcpy(&bits, &v, sizeof bits);
    return bits;
}

INLINE vec vec_with_bits(ivec bits)
{
    vec v;
    memcpy(&v, &bits, sizeof v);
    return v;
}

INLINE vec vec_fma(vec a, vec b, vec c) { return a * b + c; }

/* A NaN in b comes through. Under -ffast-math that takes a test, and a kernel's own test of a is lost as well. */
#if defined(__FINITE_MATH_ONLY__) && __FINITE_MATH_ONLY__
INLINE vec vec_max(vec a, vec b) { return IS_NAN(a) ? a : IS_NAN(b) ? b : a > b ? a : b; }
INLINE vec vec_min(vec a, vec b) { return IS_NAN(a) ? a : IS_NAN(b) ? b : a < b ? a : b; }
#else
INLINE vec vec_max(vec a, vec b) { return a > b ? a : b; }
INLINE vec vec_min(vec a, vec b) { return a < b ? a : b; }
#endif

INLINE float vec_sum(vec v) { return v; }
INLINE float vec_largest(vec v, dim n) { return (void)n, v; }
INLINE vec vec_abs(vec x) { return fabsf(x); }
INLINE vec vec_sqrt(vec x) { return sqrtf(x); }
INLINE vec vec_exp(vec x) { return expf(x); }
INLINE vec vec_expm1(vec x) { return expm1f(x); }
INLINE vec vec_tanh(vec x) { return tanhf(x); }
INLINE vec vec_log(vec x) { return logf(x); }

INLINE ivec ivec_load_bytes(const uint8_t *p) { return *p; }
INLINE void ivec_store_bytes(uint8_t *p, ivec v) { *p = (uint8_t)v; }
INLINE ivec ivec_load(const int32_t *p) { return *p; }
INLINE void ivec_store(int32_t *p, ivec v) { *p = v; }
INLINE ivec ivec_load_int8(const int8_t *p, dim n) { return (void)n, *p; }
INLINE void ivec_store_int8(int8_t *p, ivec v, dim n) { (void)n, *p = (int8_t)v; }
INLINE ivec ivec_max(ivec a, ivec b) { return a > b ? a : b; }
INLINE ivec ivec_min(ivec a, ivec b) { return a < b ? a : b; }

/* (x * m + 2^30) >> 31, for m >= 0. */
INLINE ivec ivec_high_product(ivec x, ivec m) { return (int32_t)(((int64_t)x * m + (1 << 30)) >> 31); }

INLINE void transpose(const float *from, dim from_step, float *to, dim to_step, dim rows, dim cols)
{
    for (dim row = 0; row < rows; row++)
        for (dim col = 0; col < cols; col++) to[col * to_step + row] = from[row * from_step + col];
}

/* One value at a time, the plain ways are just as fast. */
INLINE bool combine_few_channels(const void *op, const void *frame) { return (void)op, (void)frame, false; }
INLINE bool copy_turned(const void *op, const void *frame) { return (void)op, (void)frame, false; }

INLINE void take_alternate(const float *from, float *to, dim count)
{
    for (dim i = 0; i < count; i++) to[i] = from[2 * i];
}

INLINE int leading_zeros(uint64_t x)
{
    int count = 0;
    for (int bits = 32; bits; bits /= 2)
        if (!(x >> (64 - bits))) x <<= bits, count += bits;
    return count;
}
