#include "lent.h"

typedef union {
    char bytes[sizeof(long double)];
    int8_t int8;
    uint8_t uint8;
    int16_t int16;
    uint16_t uint16;
    int32_t int32;
    uint32_t uint32;
    int64_t int64;
    uint64_t uint64;
    float float32;
    double float64;
    long double long_double;
} number;

double read_number(const timl_format *format, const char *p)
{
    const dim size = format->element_size;
    assert(size <= (dim)sizeof(number));
    number n = {{0}};
    for (dim i = 0; i < size; i++) n.bytes[i] = p[format->swapped ? size - 1 - i : i];
    switch (format->element) {
    case TIML_INT8: return n.int8;
    case TIML_UINT8: return n.uint8;
    case TIML_INT16: return n.int16;
    case TIML_UINT16: return n.uint16;
    case TIML_INT32: return n.int32;
    case TIML_UINT32: return n.uint32;
    case TIML_INT64: return (double)n.int64;
    case TIML_UINT64: return (double)n.uint64;
    case TIML_FLOAT16: return vec_load_half_part(&n.uint16, 1)[0];
    case TIML_FLOAT32: return n.float32;
    case TIML_FLOAT64: return n.float64;
    default: assert(format->element == TIML_LONG_DOUBLE); return (double)n.long_double;
    }
}

vec read_channels(const timl_format *format, const char *pixel, dim first, dim count)
{
    const dim step = format->channel_stride;
    const char *p = pixel + first * step;
    float lanes[VEC_LANES] = {0};
    count = min(count, VEC_LANES);
    if (format->element != TIML_FLOAT32 || format->swapped)
        for (dim lane = 0; lane < count; lane++) lanes[lane] = (float)read_number(format, p + lane * step);
    else if (step == sizeof(float) && (uintptr_t)p % sizeof(float) == 0)
        return vec_load_n((const float *)(const void *)p, count);
    else
        for (dim lane = 0; lane < count; lane++) memcpy(&lanes[lane], p + lane * step, sizeof(float));
    return vec_load(lanes);
}

enum { ANY_TYPE = -1 };

/* The caller's array may be unaligned. */
INLINE float read_raw(const timl_format *format, const char *p, int type)
{
    float narrow;
    double wide;
    int16_t sound;
    if (type == ANY_TYPE) return (float)read_number(format, p);
    if (type == TIML_INT16) return memcpy(&sound, p, sizeof sound), sound;
    if (type == TIML_INT8) return *(const int8_t *)p;
    if (type == TIML_UINT8) return *(const uint8_t *)p;
    if (type == TIML_FLOAT32) return memcpy(&narrow, p, sizeof narrow), narrow;
    return memcpy(&wide, p, sizeof wide), (float)wide;
}

INLINE void convert_typed(raw_line l, int type, dim size, dim count, float *to)
{
    if (!l.mean_step && !l.scale_step && l.raw_step == size) { /* the compiler makes vectors of this */
        const float mean = *l.mean, scale = *l.scale;
        for (dim i = 0; i < count; i++) to[i] = (read_raw(l.format, l.raw + i * size, type) - mean) * scale;
    } else {
        for (dim i = 0; i < count; i++)
            to[i] = (read_raw(l.format, l.raw + i * l.raw_step, type) - l.mean[i * l.mean_step]) *
                    l.scale[i * l.scale_step];
    }
}

void read_line(raw_line l, dim count, float *to)
{
    const dim type = l.format->swapped ? ANY_TYPE : l.format->element;
    if (type == TIML_UINT8)
        convert_typed(l, TIML_UINT8, sizeof(uint8_t), count, to);
    else if (type == TIML_FLOAT32)
        convert_typed(l, TIML_FLOAT32, sizeof(float), count, to);
    else if (type == TIML_FLOAT64)
        convert_typed(l, TIML_FLOAT64, sizeof(double), count, to);
    else if (type == TIML_INT8)
        convert_typed(l, TIML_INT8, sizeof(int8_t), count, to);
    else if (type == TIML_INT16)
        convert_typed(l, TIML_INT16, sizeof(int16_t), count, to);
    else
        convert_typed(l, ANY_TYPE, l.format->element_size, count, to);
}
