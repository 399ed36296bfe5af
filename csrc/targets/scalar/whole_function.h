/* For a function that is all assembly, and saves its own registers. */
#pragma once

#include "targets/exported/basics.h"

/* Compilers put their profiling calls, coverage counters and stack guards even in a naked function, where those spoil
 * its arguments and its caller's frame. Some GCCs before 9 also assume that it changes no register. */
#if defined(__clang__) && defined(__has_attribute)
#if __has_attribute(no_profile_instrument_function)
#define UNTOUCHED no_instrument_function, no_profile_instrument_function
#else
#define UNTOUCHED no_instrument_function
#endif
#elif defined(__GNUC__) && __GNUC__ >= 11
#define UNTOUCHED no_instrument_function, no_profile_instrument_function, no_stack_protector
#elif defined(__GNUC__) && __GNUC__ >= 7
#define UNTOUCHED no_instrument_function, no_profile_instrument_function, optimize("no-stack-protector", "no-ipa-ra")
#else
#define UNTOUCHED no_instrument_function, optimize("no-stack-protector", "no-ipa-ra")
#endif

#define ASSEMBLY static MAYBE_UNUSED __attribute__((naked, noinline, UNTOUCHED))
