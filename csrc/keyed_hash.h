/* The one source of random numbers: first weights, dropout masks and crops. */
#pragma once

#include <stdint.h>

/* The `index`th number of the stream called `key`: SplitMix64, whose state after `index` steps needs no stepping. */
static inline uint64_t timl_keyed_hash(uint64_t key, uint64_t index)
{
    uint64_t x = key + (index + 1) * UINT64_C(0x9e3779b97f4a7c15);
    x = (x ^ (x >> 30)) * UINT64_C(0xbf58476d1ce4e5b9);
    x = (x ^ (x >> 27)) * UINT64_C(0x94d049bb133111eb);
    return x ^ (x >> 31);
}
