/* The library. Its build names the instruction set, as TIML_ISA and TIML_SIMD_HEADER. */
#pragma once

#include "compiler.h"
#include "runtime/cpu.h"
#include <assert.h>
#include <math.h>

#define TIML_HAS_INT16 1
#define TIML_HAS_INT4 1

/* Before the prototype of a function that several kernels' files call. */
#define SHARED

/* The library is never built with -ffast-math. */
#define KEEP_AS_WRITTEN(x) (void)(x)
