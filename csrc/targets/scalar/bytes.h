/* Moves and fills bytes. The C libraries of small processors often do that one at a time. */
#pragma once

#include "vec.h"

#if defined(__ARM_FEATURE_UNALIGNED) || defined(__x86_64__) || defined(__i386__)
#define HAS_UNALIGNED_WORDS true
#else
#define HAS_UNALIGNED_WORDS false
#endif

#if defined(__GNUC__)
#define ALIGNED(pointer) __builtin_assume_aligned(pointer, 4)
#else
#define ALIGNED(pointer) (pointer)
#endif

ALWAYS_INLINE uint32_t word_from(const int8_t *p)
{
    uint32_t word;
    memcpy(&word, p, sizeof word);
    return word;
}

ALWAYS_INLINE uint32_t aligned_word(const int8_t *p) { return word_from((const int8_t *)ALIGNED(p)); }

/* Whether words can be moved at these addresses, which are or-ed together. */
ALWAYS_INLINE bool takes_words(uintptr_t addresses) { return HAS_UNALIGNED_WORDS || addresses % 4 == 0; }

ALWAYS_INLINE uint32_t take_word(const int8_t *p) { return HAS_UNALIGNED_WORDS ? word_from(p) : aligned_word(p); }

ALWAYS_INLINE void put_word(int8_t *p, uint32_t word)
{
    memcpy(HAS_UNALIGNED_WORDS ? p : (int8_t *)ALIGNED(p), &word, sizeof word);
}

/* A word, or with `size` 2 half of one. */
ALWAYS_INLINE uint32_t take_piece(int size, const int8_t *p)
{
    if (size == 4) return take_word(p);
    uint16_t piece;
    memcpy(&piece, p, sizeof piece);
    return piece;
}

/* At a multiple of its size. Halves are volatile, or compilers would spend longer on joining them. */
ALWAYS_INLINE void put_piece(int size, int8_t *p, uint32_t piece)
{
    if (size == 4)
        put_word(p, piece);
    else
        *(volatile uint16_t *)(void *)p = (uint16_t)piece;
}

ALWAYS_INLINE void move_few_bytes(int8_t *to, const int8_t *from, dim count)
{
    if (takes_words((uintptr_t)to | (uintptr_t)from))
        for (; count >= 4; count -= 4, from += 4, to += 4) put_word(to, take_word(from));
    for (; count > 0; count--) *to++ = *from++;
}

/* From the first on, so `to` may overlap the start of `from`. */
NOINLINE void move_bytes(int8_t *to, const int8_t *from, dim count)
{
    keep_this_call();
    if (takes_words((uintptr_t)to | (uintptr_t)from))
        for (; count >= 32; count -= 32, from += 32, to += 32)
            UNROLL for (int at = 0; at < 32; at += 16) {
                uint32_t words[4];
                UNROLL for (int i = 0; i < 4; i++) words[i] = take_word(from + at + 4 * i);
                UNROLL for (int i = 0; i < 4; i++) put_word(to + at + 4 * i, words[i]);
            }
    move_few_bytes(to, from, count);
}

INLINE void fill_bytes(int8_t *to, int32_t value, dim count)
{
    if (takes_words((uintptr_t)to))
        for (; count >= 4; count -= 4, to += 4) put_word(to, (uint8_t)value * UINT32_C(0x01010101));
    for (; count > 0; count--) *to++ = (int8_t)value;
}
