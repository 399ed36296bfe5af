/* Requantises the sums on both sides of every step of the output, for random factors of every size, and compares the
 * vector layer with TFLite Micro's formulas in 64 bits. It prints how many results were right, and how many wrong. */
#include "kernels/integer/long_requantizer.h"

#include <stdio.h>

enum { MOST_SUM = (1 << 30) - 1 };

static long right, wrong;

static uint32_t draw(void)
{
    static uint64_t state = 1;
    state = state * 6364136223846793005u + 1442695040888963407u;
    return (uint32_t)(state >> 32);
}

static int64_t within_limits(int64_t x, int64_t low, int64_t high) { return x < low ? low : x > high ? high : x; }

static int64_t rounded_twice(int64_t x, int64_t multiplier, int bits)
{
    const int64_t high = (x * multiplier + (1 << 30)) >> 31, mask = (INT64_C(1) << bits) - 1;
    return (high >> bits) + ((high & mask) > (mask >> 1) + (high < 0));
}

static int64_t rounded_once(int64_t x, int64_t multiplier, int bits)
{
    const int64_t cut = multiplier < 0x7fff0000 ? (multiplier + (1 << 15)) >> 16 : 0x7fff;
    return (x * cut + (INT64_C(1) << (14 + bits))) >> (15 + bits);
}

static void count(bool is_right) { *(is_right ? &right : &wrong) += 1; }

static void check(int bits, byte_limits l)
{
    int32_t table[SCALER_ROWS][VEC_LANES] = {{0}};
    for (int lane = 0; lane < VEC_LANES; lane++) {
        table[MULTIPLIER_ROW][lane] = lane == 0 ? 1 << 30 : lane == 1 ? INT32_MAX : (int32_t)(draw() >> 1 | 1 << 30);
        table[SHIFT_ROW][lane] = -bits;
    }
    const ivec multipliers = ivec_load(table[MULTIPLIER_ROW]), shifts = ivec_load(table[SHIFT_ROW]);
    const long_requantizer long_r = long_requantizer_of((scalers){(const int32_t *)table, VEC_LANES}, 0, true);
    requantizer r;
    prepare_requantizer(&r, 1, &multipliers, &shifts, l);
    for (int step = -260; step <= 260; step++)
        for (int off = -3; off <= 3; off++) {
            const double edge = (step + 0.5) * (double)(INT64_C(1) << (31 + bits));
            ivec x = {0};
            for (int lane = 0; lane < VEC_LANES; lane++) {
                const int64_t near = within_limits((int64_t)(edge / multipliers[lane]) + off, -MOST_SUM, MOST_SUM);
                x[lane] = off == 3 ? (int32_t)draw() >> (1 + draw() % 16) : (int32_t)near;
            }
            const ivec y = scaled_by(r.way, &r, 0, x), bytes = ivec_in_order(ivec_packed((ivec[]){y, y, y, y}, l));
            const ivec once = scaled_total(x, &long_r, true);
            for (int lane = 0; lane < VEC_LANES; lane++) {
                const int64_t expected = rounded_twice(x[lane], multipliers[lane], bits) + l.zero;
                count(((const int8_t *)&bytes)[lane] == within_limits(expected, l.low, l.high));
                if (long_r.is_wide) count(once[lane] == rounded_once(x[lane], multipliers[lane], bits));
            }
        }
}

int main(void)
{
    const byte_limits cases[] = {{-128, -128, 127}, {127, -128, 127}, {5, -128, 127}, {-20, -20, 90}};
    for (int bits = 0; bits <= 31; bits++)
        for (int i = 0; i < 16; i++) check(bits, cases[i % 4]);
    printf("%ld %ld\n", right, wrong);
}
