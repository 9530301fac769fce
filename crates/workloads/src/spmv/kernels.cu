// The kernels of y = A·x on a GPU. Blocks are whole warps, and a grid covers its work.

typedef unsigned int Index;

__device__ inline size_t thread() { return (size_t)blockIdx.x * blockDim.x + threadIdx.x; }

extern "C" __global__ void scatter(Index count, const Index *__restrict__ wanted, const double *__restrict__ x,
                                   double *__restrict__ packed) {
    if (thread() < count) packed[thread()] = x[wanted[thread()]];
}

// The remote part has either as many rows as the local one, or none.
extern "C" __global__ void add(Index rows, Index remote_rows, const double *__restrict__ local,
                               const double *__restrict__ remote, double *__restrict__ y) {
    if (thread() < rows) y[thread()] = thread() < remote_rows ? local[thread()] + remote[thread()] : local[thread()];
}

#define MATRIX                                                                                            \
    Index rows, const Index *__restrict__ starts, const Index *__restrict__ columns,                      \
        const double *__restrict__ values, const double *__restrict__ x, double *__restrict__ y

// Compressed rows, with LANES neighbouring threads to a row, so that they load neighbouring entries.
template <int LANES> __device__ inline void compressed(MATRIX) {
    const size_t row = thread() / LANES;
    const Index lane = threadIdx.x % LANES;
    double sum = 0;
    if (row < rows) {
        for (Index entry = starts[row] + lane, end = starts[row + 1]; entry < end; entry += LANES)
            sum += values[entry] * x[columns[entry]];
    }
    // Threads past the last row take part, because the mask names the whole warp.
#pragma unroll
    for (int distance = LANES / 2; distance > 0; distance /= 2) sum += __shfl_down_sync(~0u, sum, distance, LANES);
    if (row < rows && lane == 0) y[row] = sum;
}

extern "C" __global__ void csr(MATRIX) { compressed<1>(rows, starts, columns, values, x, y); }
extern "C" __global__ void warp2(MATRIX) { compressed<2>(rows, starts, columns, values, x, y); }
extern "C" __global__ void warp4(MATRIX) { compressed<4>(rows, starts, columns, values, x, y); }
extern "C" __global__ void warp8(MATRIX) { compressed<8>(rows, starts, columns, values, x, y); }
extern "C" __global__ void warp16(MATRIX) { compressed<16>(rows, starts, columns, values, x, y); }
extern "C" __global__ void warp32(MATRIX) { compressed<32>(rows, starts, columns, values, x, y); }

struct alignas(8) Lane {
    Index row, length;
};

// Sliced ELLPACK. A warp takes a slice of 32 rows, whose k-th entries lie together. `starts` counts
// such groups. No thread loads padding.
extern "C" __global__ void sliced(const Lane *__restrict__ lanes, MATRIX) {
    if (thread() >= rows) return;
    const Lane lane = lanes[thread()];
    const size_t first = (size_t)starts[thread() / 32] * 32 + thread() % 32;
    double sum = 0;
#pragma unroll 4
    for (size_t k = 0; k < lane.length; ++k) sum += values[first + 32 * k] * x[columns[first + 32 * k]];
    y[lane.row] = sum;
}
