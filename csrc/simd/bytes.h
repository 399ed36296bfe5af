/* Moves bytes. These targets' C libraries do that well. */
#pragma once

#include "vec.h"

ALWAYS_INLINE void move_bytes(int8_t *to, const int8_t *from, dim count) { memmove(to, from, (size_t)count); }
