/* What each op's entry does, in any exported file. */
#pragma once

#include "kernels/kernel.h"

/* Member by member: an initialiser calls memset, which the C libraries of small processors do a byte at a time. */
ALWAYS_INLINE void start_frame(timl_frame *frame, void *arena, const void *flash, timl_run *run, dim samples)
{
    frame->arena = arena;
    frame->flash = flash;
    frame->run = run;
    frame->first_sample = 0;
    frame->samples = samples;
    frame->time = 0;
    frame->shard = 0;
    frame->shards = 1;
    frame->first_row = 0;
    frame->end_row = 0;
}

/* At turn t of a loop, an op makes `count` rows from first + t * count on, as far as they are among its `total`. */
typedef struct {
    dim first, count, total;
} timl_band;

/* Notes the op's rows in the frame, and says whether it has any. Without a band, it makes them all. */
ALWAYS_INLINE bool has_rows(timl_frame *frame, const timl_band *band)
{
    if (!band) {
        frame->end_row = 0;
        return true;
    }
    frame->first_row = max(band->first + frame->time * band->count, 0);
    frame->end_row = min(band->first + (frame->time + 1) * band->count, band->total);
    return frame->first_row < frame->end_row;
}
