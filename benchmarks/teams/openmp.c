/* The OpenMP side of each case in main.rs. */
#include <stddef.h>
#include <stdint.h>

void launch(void) {
#pragma omp parallel num_threads(2)
    __asm__ volatile("");
}

void barriers(int threads, size_t count) {
#pragma omp parallel num_threads(threads)
    for (size_t i = 0; i < count; i++) {
#pragma omp barrier
    }
}

/* Every thread may read the sum after each reduction, as with a team's. */
double reductions(size_t count) {
    double sum = 0;
#pragma omp parallel num_threads(2)
    for (size_t i = 0; i < count; i++) {
#pragma omp for reduction(+ : sum) schedule(static)
        for (int member = 0; member < 2; member++) sum += 1;
    }
    return sum;
}

void triad(size_t n, double *restrict a, const double *restrict b, const double *restrict c) {
#pragma omp parallel for simd num_threads(2) schedule(static)
    for (size_t i = 0; i < n; i++) a[i] = b[i] + 3.0 * c[i];
}

double dot(size_t n, const double *b, const double *c) {
    double sum = 0;
#pragma omp parallel for simd num_threads(2) schedule(static) reduction(+ : sum)
    for (size_t i = 0; i < n; i++) sum += b[i] * c[i];
    return sum;
}

void spmv(size_t n, const uint32_t *starts, const uint32_t *columns, const double *values, const double *x, double *restrict y) {
#pragma omp parallel for num_threads(2) schedule(static)
    for (size_t row = 0; row < n; row++) {
        double sum = 0;
        for (size_t k = starts[row]; k < starts[row + 1]; k++) sum += values[k] * x[columns[k]];
        y[row] = sum;
    }
}

/* The same loop for some rows, so that all contenders can run the very same machine code. */
__attribute__((noipa)) void spmv_rows(size_t n, const uint32_t *starts, const uint32_t *columns, const double *values, const double *x, double *restrict y) {
    for (size_t row = 0; row < n; row++) {
        double sum = 0;
        for (size_t k = starts[row]; k < starts[row + 1]; k++) sum += values[k] * x[columns[k]];
        y[row] = sum;
    }
}

void spmv_blocks(size_t n, const uint32_t *starts, const uint32_t *columns, const double *values, const double *x, double *restrict y) {
#pragma omp parallel for num_threads(2) schedule(static)
    for (size_t row = 0; row < n; row += 1024) spmv_rows(n - row < 1024 ? n - row : 1024, starts + row, columns, values, x, y + row);
}

void skewed(size_t n, double *y) {
#pragma omp parallel for num_threads(2) schedule(dynamic, 16)
    for (size_t i = 0; i < n; i++) {
        double value = 1;
        for (size_t k = 0; k < i * i / (4 * n); k++) value = value * 0.999 + 1;
        y[i] = value;
    }
}
