/* Random draws keyed by seed, step, layer, sample and element, so that neither slicing, recomputation nor
 * the number of ranks changes them. */
#ifndef TIML_RANDOM_H
#define TIML_RANDOM_H

#include "kernel.h"
#include "keyed_hash.h"

INLINE uint64_t sample_key(const timl_frame *frame, dim stream, dim sample)
{
    const timl_run *run = frame->run;
    const dim in_batch = run->first_sample + frame->first_sample + sample;
    const uint64_t of_step = timl_keyed_hash(timl_keyed_hash(run->seed, 0), run->step);
    return timl_keyed_hash(timl_keyed_hash(of_step, (uint64_t)stream), (uint64_t)in_batch);
}

/* 24 random bits for each of the elements from `first`. */
INLINE ivec random_bits(uint64_t key, dim first)
{
    uvec x = ((uvec)ivec_lane_numbers() + (uint32_t)first) * 0x9e3779b1u + (uint32_t)key;
    x = (x ^ (x >> 16)) * 0x85ebca6bu + (uint32_t)(key >> 32);
    x = (x ^ (x >> 13)) * 0xc2b2ae35u;
    return (ivec)((x ^ (x >> 16)) >> 8);
}

#endif
