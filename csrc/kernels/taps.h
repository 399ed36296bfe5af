/* Reads the tables of the `resample` ops, which ops.h describes. */
#ifndef TIML_TAPS_H
#define TIML_TAPS_H

#include "kernel.h"

typedef struct {
    int32_t index;
    float weight;
} tap;

typedef struct {
    const tap *first;
    dim count;
} taps;

INLINE taps taps_for(const int32_t *table, dim outputs, dim output)
{
    return (taps){(const tap *)(table + outputs + 1) + table[output], table[output + 1] - table[output]};
}

#endif
