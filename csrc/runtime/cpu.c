#define _POSIX_C_SOURCE 200809L
#include "runtime/cpu.h"

#include <stdlib.h>
#include <string.h>
#include <time.h>

#if defined(__aarch64__) && defined(__linux__)
#include <sys/auxv.h>
#endif

#if defined(__x86_64__)
#include <cpuid.h>
#endif

#include "runtime/runtime.h"
#include "runtime/sanitizer.h"

#if defined(__x86_64__) || defined(__i386__)
#include <xmmintrin.h>

uint64_t timl_flush_denormals(void)
{
    const unsigned mode = _mm_getcsr();
    _mm_setcsr(0x9fc0); /* flush to zero, denormals are zero, round to nearest, no traps */
    return mode;
}

void timl_restore_float_mode(uint64_t mode) { _mm_setcsr((unsigned)mode); }
void timl_pause(void) { _mm_pause(); }

#elif defined(__aarch64__)

uint64_t timl_flush_denormals(void)
{
    uint64_t mode;
    __asm__ volatile("mrs %0, fpcr" : "=r"(mode));
    timl_restore_float_mode(UINT64_C(1) << 24); /* flush to zero, round to nearest, no traps */
    return mode;
}

void timl_restore_float_mode(uint64_t mode) { __asm__ volatile("msr fpcr, %0" : : "r"(mode)); }
void timl_pause(void) { __asm__ volatile("isb"); }

#elif defined(__arm__) && defined(__ARM_FP)

uint64_t timl_flush_denormals(void)
{
    uint32_t mode;
    __asm__ volatile("vmrs %0, fpscr" : "=r"(mode));
    timl_restore_float_mode(1u << 24); /* flush to zero, round to nearest, no traps */
    return mode;
}

void timl_restore_float_mode(uint64_t mode) { __asm__ volatile("vmsr fpscr, %0" : : "r"((uint32_t)mode)); }
void timl_pause(void) {}

#else

uint64_t timl_flush_denormals(void) { return 0; }
void timl_restore_float_mode(uint64_t mode) { (void)mode; }
void timl_pause(void) {}

#endif

double timl_now(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + 1e-9 * (double)now.tv_nsec;
}

bool timl_isa_runs_here(const timl_isa *isa)
{
    if (!isa->kernels) return false;
#if defined(__x86_64__)
    /* Every processor with AVX2 and FMA has F16C, POPCNT and BMI1. */
    if (!strcmp(isa->name, "avx2")) return __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma");
#ifndef TIML_EMULATE_AVX512
    if (!strcmp(isa->name, "avx512"))
        return __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512dq") &&
               __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512vl");
#endif
#endif
    return true;
}

static bool has_dot_extension, has_avx_vnni;

__attribute__((constructor)) static void look_for_dot_extension(void)
{
    const char *plain = getenv("TIMLPY_PLAIN_DOT");
    if (plain && !strcmp(plain, "1")) return;
#if defined(__x86_64__)
    __builtin_cpu_init();
    has_dot_extension = __builtin_cpu_supports("avx512vnni");
    enum { AVX_VNNI = 1 << 4 };
    unsigned features, others[3];
    has_avx_vnni = __get_cpuid_count(7, 1, &features, others, others + 1, others + 2) && (features & AVX_VNNI);
#elif defined(__aarch64__) && defined(__linux__)
    enum { DOT_PRODUCT = 1 << 20 }; /* HWCAP_ASIMDDP */
    has_dot_extension = getauxval(AT_HWCAP) & DOT_PRODUCT;
#elif defined(__ARM_FEATURE_DOTPROD)
    has_dot_extension = true;
#endif
}

bool timl_has_dot_extension(void) { return has_dot_extension; }
bool timl_has_avx_vnni(void) { return has_avx_vnni; }

bool timl_is_sanitized(void) { return TIML_SANITIZED; }
