/* Resizes a camera's frame a row at a time. timlpy/_model/camera.py gives the same bytes in Python. */
#pragma once

#include "kernels/kernel.h"

enum { CAMERA_GRAY, CAMERA_RGB888, CAMERA_RGB565, CAMERA_RGB565_BE, CAMERA_YUYV };
enum { CAMERA_LONGEST_PERIOD = 10 };

/* Along one axis: the frame's pixels from `first` on become the input's `count`. In a common unit, each of the frame's
 * is `from_size` long, and each of the input's `to_size`. */
typedef struct {
    dim first, count, from_size, to_size;
    dim stride; /* in the input */
} camera_axis;

/* The functions below are inlined, so that all of this is constant. */
typedef struct {
    int format;
    camera_axis rows, cols;
    dim channels, channel_stride;
    uint32_t reciprocal; /* 2^(23 + dropped_bits) over the area of an input's pixel, rounded down */
    int dropped_bits;
} camera_settings;

/* Gray has only the first. */
typedef struct {
    uint32_t red, green, blue;
} camera_colour;

/* For the smallest cores, GCC would spell a constant's product as many shifts and sums. */
ALWAYS_INLINE int32_t camera_times(int32_t factor, int32_t x)
{
#if defined(__thumb__) && !defined(__thumb2__)
    factor = (int32_t)unforeseen((uintptr_t)factor);
#endif
    return factor * x;
}

ALWAYS_INLINE int32_t camera_byte(int32_t x)
{
#if defined(__thumb__) && !defined(__thumb2__)
    return __builtin_expect((uint32_t)x > 255, 0) ? (x < 0 ? 0 : 255) : x;
#else
    return x < 0 ? 0 : x > 255 ? 255 : x;
#endif
}

ALWAYS_INLINE camera_colour camera_colour_of(int32_t red, int32_t green, int32_t blue)
{
    return (camera_colour){(uint32_t)red, (uint32_t)green, (uint32_t)blue};
}

ALWAYS_INLINE camera_colour camera_gray(int32_t gray) { return camera_colour_of(gray, gray, gray); }

ALWAYS_INLINE camera_colour camera_rgb565(int32_t high, int32_t low, bool is_gray)
{
    const int32_t red = high >> 3, green = (high << 8 | low) >> 5 & 63, blue = low & 31;
    if (is_gray)
        return camera_gray((camera_times(157, red) + camera_times(152, green) + camera_times(60, blue) + 32) >> 6);
    return camera_colour_of(red * 33 >> 2, green * 65 >> 4, blue * 33 >> 2); /* the top bits repeat below */
}

ALWAYS_INLINE camera_colour camera_pixel(const camera_settings *camera, const uint8_t *row, dim col)
{
    const bool is_gray = camera->channels == 1;
    if (camera->format == CAMERA_GRAY) return camera_gray(row[col]);
    if (camera->format == CAMERA_RGB565) return camera_rgb565(row[2 * col + 1], row[2 * col], is_gray);
    if (camera->format == CAMERA_RGB565_BE) return camera_rgb565(row[2 * col], row[2 * col + 1], is_gray);
    if (camera->format == CAMERA_RGB888) {
        const int32_t red = row[3 * col], green = row[3 * col + 1], blue = row[3 * col + 2];
        if (!is_gray) return camera_colour_of(red, green, blue);
        return camera_gray((camera_times(77, red) + camera_times(150, green) + camera_times(29, blue) + 128) >> 8);
    }
    const int32_t y = row[2 * col];
    if (is_gray) return camera_gray(y);
    const uint8_t *pair = row + 2 * (col & ~1);
    const int32_t u = pair[1] - 128, v = pair[3] - 128, rounded = 128 * y + 64;
    return camera_colour_of(camera_byte((rounded + camera_times(179, v)) >> 7),
                            camera_byte((rounded - camera_times(44, u) - camera_times(91, v)) >> 7),
                            camera_byte((rounded + camera_times(227, u)) >> 7));
}

ALWAYS_INLINE camera_colour camera_sum(camera_colour sum, camera_colour more, dim weight)
{
    const uint32_t times = (uint32_t)weight;
#if defined(__thumb__) && !defined(__thumb2__) /* or GCC reads all pixels first, and runs out of registers */
    more.red = (uint32_t)unforeseen(more.red);
#endif
    return (camera_colour){sum.red + times * more.red, sum.green + times * more.green, sum.blue + times * more.blue};
}

/* Gives the place of the next pixel's sums. */
ALWAYS_INLINE uint32_t *camera_add(const camera_settings *camera, camera_colour colour, dim weight, uint32_t *sums)
{
    *sums++ += (uint32_t)weight * colour.red;
    if (camera->channels == 1) return sums;
    *sums++ += (uint32_t)weight * colour.green;
    *sums++ += (uint32_t)weight * colour.blue;
    return sums;
}

/* Adds a frame's row, so many times, to the sums of one of the input's. */
ALWAYS_INLINE void camera_add_row(const camera_settings *camera, const uint8_t *row, dim weight, uint32_t *sums)
{
    const dim from_size = camera->cols.from_size, to_size = camera->cols.to_size;
    const uint32_t *end = sums + camera->cols.count * camera->channels;
    const camera_colour black = {0, 0, 0};
    camera_colour latest = black;
    dim col = camera->cols.first, left = 0; /* of the latest pixel, for the input's next */
    while (sums != end) {
        /* It sums whole pixels, and then takes off the part of the last that is left. */
        camera_colour sum = camera_sum(black, latest, left), whole = black;
        for (left -= to_size; left < 0; left += from_size) {
            latest = camera_pixel(camera, row, col++);
            whole = camera_sum(whole, latest, 1);
        }
        sums = camera_add(camera, camera_sum(camera_sum(sum, whole, from_size), latest, -left), weight, sums);
    }
}

/* The same where a few of the frame's pixels make fewer of the input's. Unrolled, each one's share is a constant. */
ALWAYS_INLINE void camera_add_row_in_periods(const camera_settings *camera, const uint8_t *row, dim weight,
                                             uint32_t *sums)
{
    const dim from_size = camera->cols.from_size, to_size = camera->cols.to_size;
    const uint32_t *end = sums + camera->cols.count * camera->channels;
    const camera_colour black = {0, 0, 0};
    for (dim first = camera->cols.first; sums != end; first += to_size) {
        camera_colour sum = black;
        dim room = to_size;
        UNROLL for (dim i = 0; i < CAMERA_LONGEST_PERIOD; i++) {
            if (i >= to_size) continue;
            const camera_colour colour = camera_pixel(camera, row, first + i);
            sum = camera_sum(sum, colour, room < from_size ? room : from_size);
            room -= from_size;
            if (room > 0) continue;
            sums = camera_add(camera, sum, weight, sums);
            sum = camera_sum(black, colour, -room);
            room += to_size;
        }
    }
}

/* The rounded mean. Small cores have no instruction to divide, and the guess is at most 1 low. */
ALWAYS_INLINE uint8_t camera_mean(const camera_settings *camera, uint32_t sum)
{
    const uint32_t area = (uint32_t)(camera->rows.to_size * camera->cols.to_size), total = sum + area / 2;
    const uint32_t guess = (total >> camera->dropped_bits) * camera->reciprocal >> 23;
    return (uint8_t)(total - guess * area >= area ? guess + 1 : guess);
}

/* Writes one of the input's rows, and clears the sums for the next. */
ALWAYS_INLINE void camera_finish_row(const camera_settings *camera, uint32_t *sums, uint8_t *output)
{
    for (dim col = 0; col < camera->cols.count; col++)
        UNROLL for (dim c = 0; c < camera->channels; c++) {
            output[col * camera->cols.stride + c * camera->channel_stride] = camera_mean(camera, *sums);
            *sums++ = (uint32_t)unforeseen(0); /* or it would call memset, which is slow on small processors */
        }
}

/* `input` is the place of its first pixel's red or gray. */
ALWAYS_INLINE void camera_take_row(const camera_settings *camera, dim row, const uint8_t *pixels, uint32_t *sums,
                                   uint8_t *input)
{
    const camera_axis *rows = &camera->rows;
    if (row < rows->first || row - rows->first >= rows->count * rows->to_size / rows->from_size) return;
    if (row == rows->first) memset(sums, 0, sizeof *sums * (size_t)(camera->cols.count * camera->channels));
    const dim top = (row - rows->first) * rows->from_size, bottom = top + rows->from_size;
    for (dim at = top, made = top / rows->to_size; at < bottom; made++) {
        const dim edge = (made + 1) * rows->to_size;
        if (camera->cols.from_size <= camera->cols.to_size && camera->cols.to_size <= CAMERA_LONGEST_PERIOD)
            camera_add_row_in_periods(camera, pixels, min(edge, bottom) - at, sums);
        else
            camera_add_row(camera, pixels, min(edge, bottom) - at, sums);
        if (edge <= bottom) camera_finish_row(camera, sums, input + made * rows->stride);
        at = edge;
    }
}
