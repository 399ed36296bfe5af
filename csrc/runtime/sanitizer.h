/* Under AddressSanitizer, only the arena's live buffers may be touched. */
#ifndef TIML_SANITIZER_H
#define TIML_SANITIZER_H

#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/asan_interface.h>
#define TIML_SANITIZED true
#else
#define ASAN_POISON_MEMORY_REGION(start, bytes) ((void)(start), (void)(bytes))
#define ASAN_UNPOISON_MEMORY_REGION(start, bytes) ((void)(start), (void)(bytes))
#define TIML_SANITIZED false
#endif

#endif
