/* Random draws keyed by seed, step, layer, sample and element, so that neither slicing, recomputation nor
 * the number of ranks changes them. */
#pragma once

#include "kernels/kernel.h"
#include "keyed_hash.h"
#include "run.h"

INLINE uint64_t sample_key(const timl_frame *frame, dim stream, dim sample)
{
    const timl_run *run = frame->run;
    const dim in_batch = run->first_sample + frame->first_sample + sample;
    const uint64_t of_step = timl_keyed_hash(timl_keyed_hash(run->seed, 0), run->step);
    return timl_keyed_hash(timl_keyed_hash(of_step, (uint64_t)stream), (uint64_t)in_batch);
}

/* Where a sample's crop starts in its padded image, and whether it is then mirrored. */
typedef struct {
    dim top, left;
    bool mirrored;
} framing;

/* Every Input draws the same numbers, so that an image stays in line with its mask and its targets. */
INLINE framing framing_of(const timl_frame *frame, dim sample, dim spare_rows, dim spare_cols, bool random_crop, bool random_mirror)
{
    const uint64_t key = random_crop || random_mirror ? sample_key(frame, 0, sample) : 0;
    return (framing){random_crop ? (dim)(timl_keyed_hash(key, 0) % (uint64_t)(spare_rows + 1)) : spare_rows / 2,
                     random_crop ? (dim)(timl_keyed_hash(key, 1) % (uint64_t)(spare_cols + 1)) : spare_cols / 2,
                     random_mirror && timl_keyed_hash(key, 2) % 2};
}

/* 24 random bits for each of the elements from `first`. */
INLINE ivec random_bits(uint64_t key, dim first)
{
    uvec x = ((uvec)ivec_lane_numbers() + (uint32_t)first) * 0x9e3779b1u + (uint32_t)key;
    x = (x ^ (x >> 16)) * 0x85ebca6bu + (uint32_t)(key >> 32);
    x = (x ^ (x >> 13)) * 0xc2b2ae35u;
    return (ivec)((x ^ (x >> 16)) >> 8);
}
