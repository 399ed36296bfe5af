#define _GNU_SOURCE
#include "runtime/process.h"

#ifdef _OPENMP
#include <assert.h>
#include <ctype.h>
#include <omp.h>
#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#ifdef __linux__
#include <link.h>
#include <sys/syscall.h>
#include <unistd.h>
#endif

#include "runtime/runtime.h"

#ifdef __linux__
/* Whether this process is a fork that has not gone on to run another program: see `flags` in proc(5). */
static bool is_fork(void)
{
    enum { PF_FORKNOEXEC = 0x40 };
    char status[256] = "";
    FILE *file = fopen("/proc/self/stat", "re");
    if (!file) return false;
    status[fread(status, 1, sizeof status - 1, file)] = '\0';
    fclose(file);
    const char *after_name = strrchr(status, ')');
    unsigned flags;
    return after_name && sscanf(after_name, ") %*c %*d %*d %*d %*d %*d %u", &flags) == 1 && (flags & PF_FORKNOEXEC);
}

typedef struct {
    uintptr_t address;
    int libraries_before;
} library_search;

static int holds_address(struct dl_phdr_info *library, size_t size, void *context)
{
    (void)size;
    library_search *search = context;
    for (int i = 0; i < library->dlpi_phnum; i++) {
        const uintptr_t start = library->dlpi_addr + library->dlpi_phdr[i].p_vaddr;
        if (library->dlpi_phdr[i].p_type == PT_LOAD && search->address - start < library->dlpi_phdr[i].p_memsz)
            return 1;
    }
    search->libraries_before++;
    return 0;
}

/* How many libraries were loaded before the one that holds `address`. */
static int load_order(uintptr_t address)
{
    library_search search = {address, 0};
    dl_iterate_phdr(holds_address, &search);
    return search.libraries_before;
}

/* An OpenMP that was loaded along with this library is fresh. One that was here before may be the parent's. */
static bool may_have_inherited_openmp(void)
{
    return load_order((uintptr_t)omp_get_max_threads) < load_order((uintptr_t)is_fork) && is_fork();
}
#else
static bool may_have_inherited_openmp(void) { return false; }
#endif

/* GNU OpenMP hangs in a forked child once any library has used it. The fork may come before this library, or after. */
static atomic_int forked;
static void note_fork(void) { atomic_store(&forked, true); }

__attribute__((constructor)) static void watch_for_forks(void)
{
    if (may_have_inherited_openmp()) note_fork();
    pthread_atfork(NULL, NULL, note_fork);
}

bool timl_forked_under_openmp(void) { return atomic_load(&forked); }

/* The address space that one of OpenMP's threads takes: a stack as the environment or else the system says. */
static size_t openmp_stack_bytes(void)
{
    const size_t guard_bytes = 128 << 10;
    const char *setting = getenv("OMP_STACKSIZE"), *units = "BKMG";
    if (!setting) setting = getenv("GOMP_STACKSIZE");
    size_t count = 0;
    char letter = 'K';
    const bool is_set = setting && sscanf(setting, "%zu %c", &count, &letter) >= 1;
    const char *unit = strchr(units, toupper((unsigned char)letter));
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    if (is_set && unit) pthread_attr_setstacksize(&attributes, count << 10 * (unit - units));
    pthread_attr_getstacksize(&attributes, &count);
    pthread_attr_destroy(&attributes);
    return (count / guard_bytes + 2) * guard_bytes;
}

/* Untouched pages, which count against the limits but take no memory; or NULL. */
static void *reserve(size_t bytes)
{
    void *pages = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    return pages == MAP_FAILED ? NULL : pages;
}

/* It has a stack of our own, because the C library would keep one of its own after the thread has ended. */
typedef struct {
    pthread_mutex_t *gate;
    size_t stack_bytes;
    void *stack;
    pthread_t thread;
    long id;
} trial_thread;

static void *wait_at_gate(void *context)
{
    trial_thread *trial = context;
#ifdef __linux__
    trial->id = syscall(SYS_gettid);
#endif
    pthread_mutex_lock(trial->gate);
    pthread_mutex_unlock(trial->gate);
    return NULL;
}

static bool start_trial(trial_thread *trial)
{
    if (!(trial->stack = reserve(trial->stack_bytes))) return false;
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setstack(&attributes, trial->stack, trial->stack_bytes);
    const bool started = pthread_create(&trial->thread, &attributes, wait_at_gate, trial) == 0;
    pthread_attr_destroy(&attributes);
    if (!started) munmap(trial->stack, trial->stack_bytes);
    return started;
}

static void end_trial(const trial_thread *trial)
{
    pthread_join(trial->thread, NULL);
    munmap(trial->stack, trial->stack_bytes);
#ifdef __linux__
    /* A joined thread counts against the limits on processes for a moment longer. A debugger may keep it for more. */
    for (int tries = 0; tries < 1000 && syscall(SYS_tgkill, getpid(), trial->id, 0) == 0; tries++) sched_yield();
#endif
}

/* How many more threads like OpenMP's, up to `wanted`, can exist at once. Only trying tells: the limit may be on
 * address space, on data, on a user's processes or on a cgroup's. */
static int startable_threads(int wanted)
{
    assert(wanted <= TIML_MOST_THREADS);
    trial_thread trials[TIML_MOST_THREADS];
    pthread_mutex_t gate = PTHREAD_MUTEX_INITIALIZER;
    const size_t stack_bytes = openmp_stack_bytes();
    pthread_mutex_lock(&gate);
    int started = 0;
    for (; started < wanted; started++) {
        trials[started] = (trial_thread){.gate = &gate, .stack_bytes = stack_bytes};
        if (!start_trial(&trials[started])) break;
    }
    pthread_mutex_unlock(&gate);
    for (int i = 0; i < started; i++) end_trial(&trials[i]);
    pthread_mutex_destroy(&gate);
    return started;
}

int timl_affordable_team(int threads)
{
    assert(1 < threads && threads <= TIML_MOST_THREADS);
    /* OpenMP keeps the threads of each caller's last team, so only a larger one needs new threads. */
    static _Thread_local int last_team = 1;
    if (threads <= last_team) return last_team = threads;
    /* The stacks must leave room for what OpenMP allocates beside them, and for Python to go on. */
    const size_t spare_bytes = 4 << 20;
    void *spare = reserve(spare_bytes);
    if (!spare) return last_team;
    last_team += startable_threads(threads - last_team);
    munmap(spare, spare_bytes);
    return last_team;
}

int timl_bound_cpus(void)
{
    enum { MOST_CPUS = 8192 };
    const omp_proc_bind_t policy = omp_get_proc_bind();
    if (policy == omp_proc_bind_false) return 0;
    const omp_proc_bind_t beside_caller = 2; /* OpenMP 5.1 renamed it from `master` to `primary` */
    /* Places may overlap. */
    bool seen[MOST_CPUS] = {false};
    int cpus = 0;
    for (int place = 0; place < omp_get_num_places(); place++) {
        const int count = omp_get_place_num_procs(place);
        if (count < 1 || (policy == beside_caller && place != omp_get_place_num())) continue;
        int ids[count];
        omp_get_place_proc_ids(place, ids);
        for (int i = 0; i < count; i++) {
            cpus += !seen[ids[i] % MOST_CPUS];
            seen[ids[i] % MOST_CPUS] = true;
        }
    }
    return cpus;
}

#else

int timl_bound_cpus(void) { return 0; }

#endif
