// Reads its inputs late, so that it sees the work of any op that wrongly overtakes it or lags behind.
extern "C" __global__ void mix(const unsigned long long *a, const unsigned long long *b, unsigned long long *to, unsigned microseconds) {
    while (microseconds--) __nanosleep(1000);
    *to = *to * 31 + *a + 3 * *b + 1;
}

extern "C" __global__ void fault() { __trap(); }

// Only takes up room on the GPU.
extern "C" __global__ void idle(unsigned microseconds) {
    while (microseconds--) __nanosleep(1000);
}
