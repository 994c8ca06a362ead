// Numeric loops: a matrix product, a stencil and a sieve, of a size that its argument sets.

#include <stdio.h>
#include <stdlib.h>

static double product(int n) {
    double *a = malloc(3 * sizeof *a * n * n), *b = a + n * n, *c = b + n * n, trace = 0;
    for (int i = 0; i < n * n; i++) a[i] = i % 7, b[i] = i % 11, c[i] = 0;
    for (int i = 0; i < n; i++)
        for (int j = 0; j < n; j++)
            for (int k = 0; k < n; k++) c[i * n + j] += a[i * n + k] * b[k * n + j];
    for (int i = 0; i < n; i++) trace += c[i * n + i];
    free(a);
    return trace;
}

static double stencil(int n, int steps) {
    double *grids = calloc(2 * n * n, sizeof *grids), *old = grids, *new = grids + n * n;
    for (int i = 0; i < n * n; i++) old[i] = new[i] = i % 13;
    while (steps--) {
        for (int i = n; i < n * n - n; i++) new[i] = (old[i - 1] + old[i + 1] + old[i - n] + old[i + n]) / 4;
        double *swapped = old;
        old = new, new = swapped;
    }
    double centre = old[n * n / 2 + n / 2];
    free(grids);
    return centre;
}

static int primes(int below) {
    char *composite = calloc(below, 1);
    int count = 0;
    for (int i = 2; i < below; i++) {
        if (composite[i]) continue;
        count++;
        for (long long multiple = (long long)i * i; multiple < below; multiple += i) composite[multiple] = 1;
    }
    free(composite);
    return count;
}

int main(int argc, char **argv) {
    if (argc != 2) return 64;
    int n = atoi(argv[1]);
    printf("%.1f\n", product(n));
    printf("%.12f\n", stencil(n, n / 2));
    printf("%d\n", primes(n * n * 50));
    return 0;
}
