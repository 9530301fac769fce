// The halo workload's kernels on a GPU. RADIUS is defined before this, and so is WIDTH, the number of
// values that lie together at a point. A grid is planes × z × y × values, and a box has under 2^32 of them.

typedef unsigned int Index;

// The distances between a buffer's planes, and along z and y.
struct Strides {
    long long plane, z, y;
    __device__ long long at(Index p, Index k, Index j, Index i) const { return p * plane + k * z + j * y + i; }
};

// The size of a box. A kernel's pointers are to its first value.
struct Box {
    Index planes, z, y, x;
};

struct Point {
    Index plane, z, y, x;
};

// Neighbouring threads get neighbouring values, however thin the box is.
__device__ inline bool locate(const Box &box, Point &point) {
    const size_t thread = (size_t)blockIdx.x * blockDim.x + threadIdx.x;
    if (thread >= (size_t)box.planes * box.z * box.y * box.x) return false;
    const Index row = (Index)thread / box.x, sheet = row / box.y;
    point = {sheet / box.z, sheet % box.z, row % box.y, (Index)thread % box.x};
    return true;
}

#define ARGUMENTS Box box, const double *__restrict__ from, Strides in, double *__restrict__ to, Strides out

// Packs or unpacks a face.
extern "C" __global__ void copy(ARGUMENTS) {
    Point p;
    if (locate(box, p)) to[out.at(p.plane, p.z, p.y, p.x)] = from[in.at(p.plane, p.z, p.y, p.x)];
}

// The stencil at `centre`, whose neighbours along z are around `line`, `step` apart.
__device__ inline double star(const double *centre, long long y, const double *line, long long step) {
    double sum = *line;
#pragma unroll
    for (int d = 1; d <= RADIUS; ++d) {
        const double weight = 1.0 / (1 << (d < 8 ? d : 8));
        sum += weight * (line[-d * step] + centre[-d * y] + centre[-d * WIDTH] + line[d * step] + centre[d * y] +
                         centre[d * WIDTH]);
    }
    return sum;
}

// A thread for each value. In `from`, every point lies RADIUS further on.
extern "C" __global__ void flat(ARGUMENTS) {
    Point p;
    if (!locate(box, p)) return;
    const double *centre = from + in.at(p.plane, p.z + RADIUS, p.y + RADIUS, p.x + RADIUS * WIDTH);
    to[out.at(p.plane, p.z, p.y, p.x)] = star(centre, in.y, centre, in.z);
}

// Does `count` values along z, and keeps their neighbours along z in registers. If `count` is known to be DEPTH,
// the loops have no branch, so all loads can be in flight together.
__device__ inline void march(const double *__restrict__ centre, Strides in, double *__restrict__ to, long long step, int count) {
    double line[2 * RADIUS + DEPTH];
#pragma unroll
    for (int k = 0; k < 2 * RADIUS + DEPTH; ++k) line[k] = k < 2 * RADIUS + count ? centre[(k - RADIUS) * in.z] : 0;
#pragma unroll
    for (int k = 0; k < DEPTH; ++k)
        if (k < count) to[k * step] = star(centre + k * in.z, in.y, line + RADIUS + k, 1);
}

// A thread for each DEPTH values along z. Only the last threads along z may have fewer.
extern "C" __global__ void marching(ARGUMENTS) {
    const Box columns = {box.planes, (box.z + DEPTH - 1) / DEPTH, box.y, box.x};
    Point p;
    if (!locate(columns, p)) return;
    const Index z = p.z * DEPTH, left = box.z - z;
    const double *centre = from + in.at(p.plane, z + RADIUS, p.y + RADIUS, p.x + RADIUS * WIDTH);
    double *first = to + out.at(p.plane, z, p.y, p.x);
    if (left >= DEPTH)
        march(centre, in, first, out.z, DEPTH);
    else
        march(centre, in, first, out.z, left);
}
