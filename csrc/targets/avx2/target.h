/* Turns AVX2 and FMA on for this file alone. */
#pragma once

#include "targets/exported/basics.h"

#if defined(__clang__)
#include <immintrin.h>
#pragma clang attribute push(__attribute__((target("avx2,fma,f16c"))), apply_to = function)
#else
#pragma GCC target("avx2,fma,f16c")
#include <immintrin.h>
#endif

#define TIML_ISA avx2
#define TIML_SIMD_HEADER "avx2.h"
#define KEEP_AS_WRITTEN(x) __asm__("" : "+x"(x))
