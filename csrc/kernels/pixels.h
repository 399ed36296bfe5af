/* A block of a map's pixels, such as a convolution has just written. */
#pragma once

#include "kernel.h"

/* From the element `first` on: samples, rows and cols. */
typedef struct {
    dim first, counts[3], steps[3];
} pixel_block;
