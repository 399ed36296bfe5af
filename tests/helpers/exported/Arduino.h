/* As much of Arduino's core as a library's example calls, and a main that runs the sketch once. */
#pragma once

#include <iostream>

/* Its macros of common names must not disturb the library's header. */
#define min(a, b) ((a) < (b) ? (a) : (b))
#define INPUT 0
#define OUTPUT 1

static struct {
    explicit operator bool() const { return true; }
    void begin(unsigned long) {}
    template <typename T> void print(T value) { std::cout << value; }
    template <typename T> void println(T value) { std::cout << value << "\n"; }
    void println(double value, int) { println(value); }
} Serial;

inline unsigned long millis() { return 0; }
inline void delay(unsigned long) {}

void setup();
void loop();

int main()
{
    setup();
    loop();
}
