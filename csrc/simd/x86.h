/* The x86 intrinsics that the kernels use.
 *
 * GCC spends longer reading all of <immintrin.h> than compiling most kernels, so it is given only the parts that
 * are needed. They refuse to be included alone unless that header's guard is defined. */
#pragma once

#if defined(__clang__) || __GNUC__ > 15 /* a later GCC may divide its headers otherwise */
#include <immintrin.h>
#else
/* Each part needs those above it. */
// clang-format off
#define _IMMINTRIN_H_INCLUDED
#include <smmintrin.h>
#include <avxintrin.h>
#include <avx2intrin.h>
#include <fmaintrin.h>
#include <f16cintrin.h>
#ifdef __AVX512F__
#include <avx512fintrin.h>
#ifdef TIML_INTEGER_VEC_H
#include <avx512vlintrin.h>
#include <avx512bwintrin.h>
#include <avx512vlbwintrin.h>
#endif
#endif
// clang-format on
#endif
