/* With one lane, these are the C library's. */
#pragma once

#include "vec.h"

INLINE vec vec_exp(vec x) { return expf(x); }
INLINE vec vec_expm1(vec x) { return expm1f(x); }
INLINE vec vec_tanh(vec x) { return tanhf(x); }
INLINE vec vec_log(vec x) { return logf(x); }
INLINE vec vec_sigmoid(vec x) { return 1.0f / (1.0f + expf(-x)); }
