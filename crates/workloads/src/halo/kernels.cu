// The halo workload's kernels on a GPU. RADIUS is defined before this, and so is WIDTH, the number of
// values that lie together at a point. A grid is planes × z × y × values, and a box has under 2^32 of them.

typedef unsigned int Index;

// The distances between a buffer's planes, and along z and y.
struct Strides {
    long long plane, z, y;
    __device__ long long at(Index p, Index k, Index j, Index i) const { return p * plane + k * z + j * y + i; }
};

// A box in every plane.
struct Box {
    Index first[3], count[3];
};

struct Boxes {
    Box box[6];
};

struct Point {
    Index plane, z, y, x;
};

// Neighbouring threads get neighbouring values, however thin the box is.
__device__ inline bool locate(const Box &box, Index planes, Point &point) {
    const size_t thread = (size_t)blockIdx.x * blockDim.x + threadIdx.x;
    if (thread >= (size_t)planes * box.count[0] * box.count[1] * box.count[2]) return false;
    const Index row = (Index)thread / box.count[2], sheet = row / box.count[1];
    point = {sheet / box.count[0], box.first[0] + sheet % box.count[0], box.first[1] + row % box.count[1],
             box.first[2] + (Index)thread % box.count[2]};
    return true;
}

// Packs or unpacks a face.
extern "C" __global__ void copy(Box box, Index planes, const double *__restrict__ from, Strides in,
                                double *__restrict__ to, Strides out) {
    Point p;
    if (locate(box, planes, p)) to[out.at(p.plane, p.z, p.y, p.x)] = from[in.at(p.plane, p.z, p.y, p.x)];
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

#define STENCIL \
    Boxes boxes, Index planes, const double *__restrict__ from, Strides in, double *__restrict__ to, Strides out

// A thread for each value, and a row of blocks for each box. In `from`, every point lies RADIUS further on.
extern "C" __global__ void flat(STENCIL) {
    Box box = boxes.box[0];
    // Constant indices keep the parameter out of local memory.
#pragma unroll
    for (Index other = 1; other < 6; ++other)
        if (blockIdx.y == other) box = boxes.box[other];
    Point p;
    if (!locate(box, planes, p)) return;
    const double *centre = from + in.at(p.plane, p.z + RADIUS, p.y + RADIUS, p.x + RADIUS * WIDTH);
    to[out.at(p.plane, p.z, p.y, p.x)] = star(centre, in.y, centre, in.z);
}

// A thread for each DEPTH values along z in one box, which keeps their neighbours along z in registers.
extern "C" __global__ void marching(STENCIL) {
    const Box box = boxes.box[0];
    const Box columns = {{0, box.first[1], box.first[2]}, {(box.count[0] + DEPTH - 1) / DEPTH, box.count[1], box.count[2]}};
    Point p;
    if (!locate(columns, planes, p)) return;
    const Index z = box.first[0] + p.z * DEPTH, left = box.count[0] - p.z * DEPTH;
    const double *centre = from + in.at(p.plane, z + RADIUS, p.y + RADIUS, p.x + RADIUS * WIDTH);
    double line[2 * RADIUS + DEPTH];
#pragma unroll
    for (int k = 0; k < 2 * RADIUS; ++k) line[k] = centre[(k - RADIUS) * in.z];
#pragma unroll
    for (Index k = 0; k < DEPTH; ++k) {
        if (k >= left) break;
        line[2 * RADIUS + k] = centre[(k + RADIUS) * in.z];
        to[out.at(p.plane, z + k, p.y, p.x)] = star(centre + k * in.z, in.y, line + RADIUS + k, 1);
    }
}
