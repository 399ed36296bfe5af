/* The bytes that a device stores of what it has learned. */
#pragma once

#include "frame.h"

/* How the learned bytes begin. The weights, running statistics and optimiser state follow. */
typedef struct {
    uint32_t model[2], layout, bytes;
    uint64_t step;
} learned_head;

/* How they end: Fletcher's checksum of all the words before it, which is their sum and the sum of those sums. */
typedef struct {
    uint64_t words, sums;
} checksum;

/* Of `size` learned bytes, at any alignment. */
INLINE checksum checksum_of(const void *learned, size_t size)
{
    checksum total = {0, 0};
    for (size_t i = 0; i < size - sizeof total; i += sizeof(uint32_t)) {
        uint32_t word;
        memcpy(&word, (const char *)learned + i, sizeof word);
        total.words += word;
        total.sums += total.words;
    }
    return total;
}

/* After each change, so that a pointer to the learned bytes is always fit to store from. */
INLINE void write_checksum(void *learned, size_t size)
{
    const checksum total = checksum_of(learned, size);
    memcpy((char *)learned + size - sizeof total, &total, sizeof total);
}

INLINE bool has_its_checksum(const void *learned, size_t size)
{
    const checksum total = checksum_of(learned, size);
    return !memcmp((const char *)learned + size - sizeof total, &total, sizeof total);
}
