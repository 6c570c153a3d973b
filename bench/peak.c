// Prints the operations a second of one core that does nothing but independent multiply-adds in its widest registers.
#include <stdio.h>
#include <time.h>

#if defined(__AVX512F__)
#define LANES 16
#elif defined(__AVX__)
#define LANES 8
#else
#define LANES 4
#endif
#define CHAINS 12
#define ROUNDS 400000000L

typedef float Vector __attribute__((vector_size(4 * LANES)));

int main(int count, char **arguments) {
    Vector sums[CHAINS], half = (Vector){0} + 0.5f * count, total = {0};
    for (int chain = 0; chain < CHAINS; chain++) sums[chain] = half + (float)chain;
    clock_t start = clock();
    for (long round = 0; round < ROUNDS; round++) {
#pragma GCC unroll 12
        for (int chain = 0; chain < CHAINS; chain++) sums[chain] = sums[chain] * half + half;
    }
    double seconds = (double)(clock() - start) / CLOCKS_PER_SEC;
    for (int chain = 0; chain < CHAINS; chain++) total += sums[chain];
    printf("%g\n", 2.0 * LANES * CHAINS * ROUNDS / seconds);
    // The result is used, so the loop is kept.
    return total[0] + total[LANES - 1] < 0;
}
