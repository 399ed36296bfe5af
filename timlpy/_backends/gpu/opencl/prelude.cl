/* What the kernels take from their language, in OpenCL C. ../gles/prelude.glsl has the same names. */

#define INLINE static inline __attribute__((always_inline))
#define GROUP_OF(items) __attribute__((reqd_work_group_size(items, 1, 1)))

/* A CPU's driver vectorises across work-items; unrolling for it only makes the build several times slower. */
#if ON_CPU
#define UNROLL
#else
#define UNROLL _Pragma("unroll")
#endif

#define ALWAYS_EAGER false /* true where a load in a branch holds up those after it */
#define MOST_SPLITS 16     /* the items that may share one sum of a recurrent layer */
#define PRECISE /* a variable whose sums must be taken as written, which here all are */

typedef int flag;     /* a kernel's parameter that is true or false */
typedef uint natural; /* never negative, which makes division cheaper; it mixes with ints */
typedef global void *storage;

#define MAP(name) storage name##_data, const map_argument name##_argument
#define ARRAY(name) storage name##_data, const array_argument name##_argument
#define MAP_OF(name) map_of(name##_data, name##_argument)
#define ARRAY_OF(name) array_of(name##_data, name##_argument)

#define SOURCE(name) \
    MAP(name), ARRAY(name##_center), ARRAY(name##_scale), ARRAY(name##_shift), const float name##_low, const float name##_high
#define READ_SOURCE(name, p) \
    read_source(MAP_OF(name), ARRAY_OF(name##_center), ARRAY_OF(name##_scale), ARRAY_OF(name##_shift), name##_low, \
                name##_high, p)

#define SINK MAP(output), ARRAY(scale), ARRAY(shift), ARRAY(addend), const float low, const float high
#define SINK_OF {MAP_OF(output), ARRAY_OF(scale), ARRAY_OF(shift), ARRAY_OF(addend), low, high}

/* `at` counts elements. Four at once are aligned. */
INLINE float get_byte(storage data, int at) { return ((global uchar *)data)[at]; }
INLINE int get_int(storage data, int at) { return ((global int *)data)[at]; }
INLINE float get_float(storage data, int at) { return ((global float *)data)[at]; }
INLINE float get_half(storage data, int at) { return vload_half(at, (global half *)data); }
INLINE float4 get_floats(storage data, int at) { return *(global float4 *)((global float *)data + at); }
INLINE float4 get_halves(storage data, int at) { return vloada_half4(0, (global half *)data + at); }
INLINE void put_float(storage data, int at, float x) { ((global float *)data)[at] = x; }
INLINE void put_half(storage data, int at, float x) { vstore_half(x, at, (global half *)data); }
INLINE void put_floats(storage data, int at, float4 x) { *(global float4 *)((global float *)data + at) = x; }
INLINE void put_halves(storage data, int at, float4 x) { vstorea_half4(x, 0, (global half *)data + at); }

/* Some floats of the local memory that the launch gives. A count can be added to one. */
typedef local float *row_of_floats;
#define BOARD(name) local float4 *name##_fours
#define BOARD_OF(name) ((local float *)name##_fours)
#define BOARD_PAST(name, fours) ((local float *)(name##_fours + (fours))) /* which the compiler knows is aligned */
#define AT(row, i) (row)[i]
#define FOUR_AT(row, i) ((local float4 *)(row))[i]
#define SET_FOUR_AT(row, i, x) FOUR_AT(row, i) = (x)

/* A local array that is written a float at a time, and read in fours. */
#define LOCAL_FLOATS(name, count) local float4 name[(count) / 4]
#define FLOAT_IN(name, i) ((local float *)name)[i]
#define FOUR_IN(name, i) name[i]

/* Unlike the built-in clamp and fmax, these keep a NaN. */
INLINE float limit(float x, float low, float high) { return x < low ? low : x > high ? high : x; }
INLINE float4 limit4(float4 x, float low, float high) { return x < low ? (float4)low : x > high ? (float4)high : x; }
INLINE float4 larger4(float4 x, float4 y) { return (x > y) | isnan(x) ? x : y; }
