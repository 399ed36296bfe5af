/* Turns planes into pixels, and pixels into planes. */
#pragma once

#include "kernels/kernel.h"

/* to[col * to_step + row] = from[row * from_step + col]. The two must not overlap. */
#define transpose FOR_ISA(timl_transpose)
SHARED void transpose(const float *from, dim from_step, float *to, dim to_step, dim rows, dim cols);

/* to[i] = from[2 * i] */
#define take_alternate FOR_ISA(timl_take_alternate)
SHARED void take_alternate(const float *from, float *to, dim count);
