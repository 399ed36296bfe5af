/* What every target of exported C begins with. */
#pragma once

#define TIML_EXPORTED

#include "compiler.h"
#include <math.h>
#include <stdbool.h>
#include <stddef.h>
#include <string.h>

/* An exported file says first which of these formats its layers have. */
#ifndef TIML_HAS_INT16
#define TIML_HAS_INT16 1
#define TIML_HAS_INT4 1
#endif

/* All kernels are in one file, and none of their names leaves it. */
#define SHARED static MAYBE_UNUSED

/* An assert says what the plan has made sure of. */
#undef assert
#define assert(condition) ((void)0)

typedef int32_t timl_int;
typedef int32_t timl_flag;
typedef int16_t timl_short;
typedef float timl_real;
typedef timl_int dim;
