/* Runs a function under Unicorn, and counts how often each basic block runs and how often it waits for the flash.
 * Python loads this as a library, and gives each block its cycles afterwards. */
#include <stdlib.h>
#include <unicorn/unicorn.h>

enum { LINE_BYTES = 8, MEMORY_BYTES = 16 << 20, LINES = MEMORY_BYTES / LINE_BYTES, RAM = 0x20000000 };
enum { RETURN_ADDRESS = MEMORY_BYTES - 16, TABLE_BITS = 18, TABLE_ROWS = 1 << TABLE_BITS };
enum { IT_BITS = 0x0600fc00 };

/* One block, under one call site. `branches` counts the visits that did not fall through from the block before. */
typedef struct {
    uint32_t site, start, size;
    uint64_t visits, branches, misses;
} block_count;

/* The flash's lines that were used last, in a ring from the newest to the oldest. Number 0 is the ring's head. */
typedef struct {
    uint32_t free_lines;
    struct {
        uint32_t newer, older;
        bool is_cached;
    } line[LINES + 2];
} lru_cache;

typedef struct {
    const bool *is_caller; /* for each halfword of flash, whether it belongs to a function that calls the layers */
    block_count *table, *current;
    uint32_t rows, site, end;
    lru_cache *code, *data;
} trace;

static void unlink_line(lru_cache *cache, uint32_t at)
{
    cache->line[cache->line[at].newer].older = cache->line[at].older;
    cache->line[cache->line[at].older].newer = cache->line[at].newer;
}

/* Returns how many lines were not in the cache. */
static uint32_t read_flash(lru_cache *cache, uint32_t start, uint32_t size)
{
    uint32_t misses = 0;
    for (uint32_t at = start / LINE_BYTES + 1; at <= (start + size - 1) / LINE_BYTES + 1; at++) {
        if (cache->line[at].is_cached) {
            unlink_line(cache, at);
        } else if (cache->free_lines) {
            cache->free_lines--;
            misses++;
        } else {
            const uint32_t oldest = cache->line[0].newer;
            unlink_line(cache, oldest);
            cache->line[oldest].is_cached = false;
            misses++;
        }
        const uint32_t newest = cache->line[0].older;
        cache->line[at].is_cached = true;
        cache->line[at].newer = 0;
        cache->line[at].older = newest;
        cache->line[newest].newer = at;
        cache->line[0].older = at;
    }
    return misses;
}

static lru_cache *new_cache(uint32_t bytes)
{
    lru_cache *cache = calloc(1, sizeof *cache);
    if (!cache) abort();
    cache->free_lines = bytes / LINE_BYTES;
    return cache;
}

static block_count *row_of(trace *t, uint32_t start, uint32_t size)
{
    uint32_t at = (start + t->site * 40503u) * 2654435761u >> (32 - TABLE_BITS);
    for (;; at = (at + 1) % TABLE_ROWS) {
        block_count *row = &t->table[at];
        if (row->start == start && row->site == t->site && row->size == size) return row;
        if (row->visits) continue;
        *row = (block_count){.site = t->site, .start = start, .size = size};
        t->rows++;
        return row;
    }
}

static void on_block(uc_engine *uc, uint64_t start, uint32_t size, void *context)
{
    trace *t = context;
    const bool repeats = start == t->current->start && size == t->current->size;
    if (!repeats) {
        if (t->is_caller[start / 2]) t->site = start + size - 2;
        t->current = row_of(t, start, size);
        if (t->rows > TABLE_ROWS / 2) uc_emu_stop(uc);
    }
    t->current->visits++;
    t->current->branches += start != t->end;
    t->end = start + size;
    /* A loop of one block that found all its lines in the cache will find them again. */
    const bool is_cached = repeats && size <= 512;
    if (t->code && !is_cached) t->current->misses += read_flash(t->code, start, size);
}

static void on_load(uc_engine *uc, uc_mem_type type, uint64_t start, int size, int64_t value, void *context)
{
    trace *t = context;
    t->current->misses += read_flash(t->data, start, size);
    /* For this hook, Unicorn stores the state of an IT block, which would then apply to the next basic block too. */
    uint32_t status;
    uc_reg_read(uc, UC_ARM_REG_CPSR, &status);
    if (status & IT_BITS) uc_reg_write(uc, UC_ARM_REG_CPSR, &(uint32_t){status & ~IT_BITS});
}

/* `table` has TABLE_ROWS rows of zeros. Caches of 0 bytes mean a flash with no wait states. Returns NULL, or an error.
 */
const char *trace_call(bool is_arm, void *flash, void *ram, uint32_t function, uint32_t global_pointer,
                       const bool *is_caller, uint32_t code_cache, uint32_t data_cache, block_count *table)
{
    const uint32_t stack = RAM + MEMORY_BYTES, back = RETURN_ADDRESS | is_arm;
    uc_engine *uc;
    uc_err error = is_arm ? uc_open(UC_ARCH_ARM, UC_MODE_THUMB | UC_MODE_MCLASS, &uc)
                          : uc_open(UC_ARCH_RISCV, UC_MODE_RISCV32, &uc);
    if (error) return uc_strerror(error);
    if (is_arm) uc_ctl_set_cpu_model(uc, UC_CPU_ARM_CORTEX_M4);
    uc_mem_map_ptr(uc, 0, MEMORY_BYTES, UC_PROT_ALL, flash);
    uc_mem_map_ptr(uc, RAM, MEMORY_BYTES, UC_PROT_READ | UC_PROT_WRITE, ram);
    uc_reg_write(uc, is_arm ? UC_ARM_REG_SP : UC_RISCV_REG_SP, &stack);
    uc_reg_write(uc, is_arm ? UC_ARM_REG_LR : UC_RISCV_REG_RA, &back);
    if (!is_arm) uc_reg_write(uc, UC_RISCV_REG_GP, &global_pointer);

    block_count before = {0};
    trace t = {.is_caller = is_caller, .table = table, .current = &before};
    uc_hook hook;
    if (table) uc_hook_add(uc, &hook, UC_HOOK_BLOCK, on_block, &t, 1, 0);
    if (table && code_cache) {
        t.code = new_cache(code_cache);
        t.data = new_cache(data_cache);
        uc_hook_add(uc, &hook, UC_HOOK_MEM_READ, on_load, &t, 0, MEMORY_BYTES - 1);
    }
    error = uc_emu_start(uc, function, RETURN_ADDRESS, 0, 0);
    uc_close(uc);
    free(t.code);
    free(t.data);
    if (t.rows > TABLE_ROWS / 2) return "the program has too many basic blocks";
    return error ? uc_strerror(error) : NULL;
}
