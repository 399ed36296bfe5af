/* Reads the tables of the `resample` ops, which ops.h describes. */
#pragma once

#include "kernels/kernel.h"

typedef struct {
    int32_t index;
    union {
        float weight;
        int32_t whole_weight; /* for a map of integers */
    };
} weighted_tap;

typedef struct {
    const weighted_tap *first;
    dim count;
} tap_list;

INLINE tap_list taps_for(const int32_t *table, dim outputs, dim output)
{
    return (tap_list){(const weighted_tap *)(table + outputs + 1) + table[output], table[output + 1] - table[output]};
}
