/* Walks a program. Every member of a team walks every step; an op is one round. */
#include "runtime/cpu.h"
#include "runtime/threads.h"

enum { HEADER_WORDS = sizeof(timl_step) / sizeof(timl_int), LOOP_WORDS = sizeof(timl_loop) / sizeof(timl_int) };

typedef struct {
    const timl_isa *isa;
    const timl_int *program;
    timl_int words;
    timl_run *run;
    /* The teams inside a slice loop's strands. */
    timl_counter strand_done[TIML_MOST_THREADS / 2], strand_claims[TIML_MOST_THREADS];
} replay;

typedef struct {
    replay *replay;
    const timl_step *step;
    timl_frame frame;
    bool alone; /* this is the only thread */
} job;

static void walk(replay *state, const timl_int *at, const timl_int *end, timl_seat *seat, timl_frame frame);

static const timl_loop *loop_of(const timl_step *step) { return (const timl_loop *)(step + 1); }

static void walk_body(replay *state, const timl_step *step, timl_seat *seat, timl_frame frame)
{
    const timl_int *words = (const timl_int *)step;
    walk(state, words + HEADER_WORDS + LOOP_WORDS, words + step->words, seat, frame);
}

static void run_op(void *context, timl_int shard)
{
    const job *op = context;
    timl_frame frame = op->frame;
    frame.shard = shard;
    frame.shards = op->step->shards;
    if (!frame.run->stopped) op->replay->isa->kernels[op->step->kind](op->step + 1, &frame);
}

#define KIND(name) KIND_##name,
enum { TIML_OPS(KIND) };

/* Integer sums are the same in any order, and these kernels' scratch suits a share of any size. */
static bool takes_any_shards(timl_int kind)
{
    return kind == KIND_integer_conv || kind == KIND_integer_depthwise || kind == KIND_integer_combine;
}

/* With no team there is no round, which saves a small op a tenth of its time. */
static void run_op_alone(const replay *state, const timl_step *step, timl_frame *frame)
{
    frame->shards = takes_any_shards(step->kind) ? 1 : step->shards;
    for (frame->shard = 0; frame->shard < frame->shards && !frame->run->stopped; frame->shard++) state->isa->kernels[step->kind](step + 1, frame);
}

static void run_turns(replay *state, const timl_step *step, timl_seat *seat, timl_frame frame)
{
    for (; frame.time < loop_of(step)->count; frame.time++) walk_body(state, step, seat, frame);
}

/* A loop of one shard is one round: the other threads need not hear of each of its steps. */
static void run_turns_alone(void *context, timl_int shard)
{
    const job *loop = context;
    timl_seat alone = {NULL, NULL, shard, 1, 0, 0};
    run_turns(loop->replay, loop->step, &alone, loop->frame);
}

static void run_band(replay *state, const timl_step *step, timl_seat *seat, timl_frame frame)
{
    const timl_band *band = (const timl_band *)(step + 1);
    const timl_int first = band->first + frame.time * band->count, end = first + band->count;
    frame.first_row = first > 0 ? first : 0;
    frame.end_row = end < band->total ? end : band->total;
    if (frame.first_row < frame.end_row) walk(state, (const timl_int *)(band + 1), (const timl_int *)step + step->words, seat, frame);
}

/* A strand takes an even share of the samples, in even slices. */
static void run_strand(replay *state, const timl_step *step, timl_seat *seat, timl_frame frame, timl_int strand)
{
    const timl_loop *loop = loop_of(step);
    const timl_int first = frame.samples * strand / loop->strands;
    const timl_int samples = frame.samples * (strand + 1) / loop->strands - first;
    const timl_int slices = (samples + loop->count - 1) / loop->count;
    frame.strand = strand;
    for (timl_int slice = 0; slice < slices; slice++) {
        frame.first_sample = first + samples * slice / slices;
        frame.samples = first + samples * (slice + 1) / slices - frame.first_sample;
        walk_body(state, step, seat, frame);
    }
}

static void run_parts(replay *state, const timl_step *step, timl_seat *seat, timl_frame frame)
{
    const timl_int samples = frame.samples, count = loop_of(step)->count;
    for (; frame.first_sample < samples; frame.first_sample += count) {
        frame.samples = samples - frame.first_sample < count ? samples - frame.first_sample : count;
        walk_body(state, step, seat, frame);
    }
}

static void run_strand_member(void *context, timl_int shard)
{
    const job *loop = context;
    const timl_int members = loop->step->shards, strand = shard / members;
    timl_seat seat = {NULL, NULL, 0, 1, 0, 0};
    if (members > 1 && !loop->alone) {
        timl_counter *claims = loop->replay->strand_claims + strand * members;
        seat = (timl_seat){&loop->replay->strand_done[strand], claims, shard % members, members, 0, 0};
    } else if (shard % members) {
        return;
    }
    run_strand(loop->replay, loop->step, &seat, loop->frame, strand);
}

static void clear_strand_teams(void *context, timl_int shard)
{
    const job *loop = context;
    const timl_int strands = loop_of(loop->step)->strands;
    for (timl_int strand = shard; strand < strands; strand++) atomic_store(&loop->replay->strand_done[strand].value, 0);
    for (timl_int i = 0; i < strands * loop->step->shards; i++) atomic_store(&loop->replay->strand_claims[i].value, 0);
}

static void walk(replay *state, const timl_int *at, const timl_int *end, timl_seat *seat, timl_frame frame)
{
    double *seconds = seat->member == 0 && frame.strand == 0 ? state->run->seconds : NULL;
    for (const timl_step *step; at < end; at += step->words) {
        step = (const timl_step *)at;
        if (step->kind >= 0 && seat->members == 1 && !seconds) {
            run_op_alone(state, step, &frame);
            continue;
        }
        job work = {state, step, frame, seat->members == 1};
        const double start = seconds ? timl_now() : 0;
        if (step->kind == TIML_TIME_LOOP && step->shards == 1) {
            timl_round(seat, 1, run_turns_alone, &work);
        } else if (step->kind == TIML_TIME_LOOP) {
            run_turns(state, step, seat, frame);
        } else if (step->kind == TIML_BAND) {
            run_band(state, step, seat, frame);
        } else if (step->kind == TIML_PART_LOOP) {
            run_parts(state, step, seat, frame);
        } else if (step->kind != TIML_SLICE_LOOP) {
            timl_round(seat, step->shards, run_op, &work);
        } else if (loop_of(step)->strands == 1) {
            run_strand(state, step, seat, frame, 0);
        } else {
            if (step->shards > 1) timl_round(seat, 1, clear_strand_teams, &work);
            timl_round(seat, loop_of(step)->strands * step->shards, run_strand_member, &work);
        }
        if (seconds) seconds[at - state->program] += timl_now() - start;
    }
}

static void walk_program(timl_seat *seat, void *context)
{
    replay *state = context;
    const timl_frame frame = {.run = state->run, .samples = state->run->samples};
    walk(state, state->program, state->program + state->words, seat, frame);
}

void timl_replay(const timl_isa *isa, const timl_int *program, timl_int words, int shards, int threads, timl_run *run)
{
    replay state; /* its counters are cleared by the loops that use them */
    state.isa = isa;
    state.program = program;
    state.words = words;
    state.run = run;
    timl_with_team(shards, threads < shards ? threads : shards, walk_program, &state);
}
