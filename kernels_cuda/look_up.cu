// out[i, :] = the table at points[i], from its nearest node or, if `linear`, the corners of its cell.
// outside[i] says whether the point is beyond the bounds. See protocol.Table.
//
// A thread owns one point. `given` is the type of the points, and `axes` holds an Axis for each of DIM.
// points (count, DIM), table (nodes, columns) and out (count, columns) are C-contiguous.
#include "numbers.cuh"

enum Axis { NODES, ORIGIN, INVERSE_STEP, LOW, HIGH, SNAP, FIELDS };

extern "C" __global__ void __launch_bounds__(THREADS)
look_up(int64 first_block, const given* __restrict__ points, int64 count, const double* __restrict__ axes,
        const real* __restrict__ table, int columns, int linear, double beyond, real* __restrict__ out,
        signed char* __restrict__ outside) {
    const int64 i = (first_block + blockIdx.x) * THREADS + threadIdx.x;
    if (i >= count) return;

    int64 node = 0, steps[DIM];
    double shares[DIM];
    bool is_outside = false;
#pragma unroll
    for (int a = 0; a < DIM; ++a) {
        const double* const axis = axes + a * FIELDS;
        const double x = points[i * DIM + a];
        is_outside |= x < axis[LOW] || x > axis[HIGH];
        double u = fmin(fmax((x - axis[ORIGIN]) * axis[INVERSE_STEP], 0.0), axis[NODES] - 1);
        const double nearest = floor(u + 0.5);
        if (!linear || fabs(u - nearest) <= axis[SNAP]) u = nearest;
        shares[a] = u - floor(u);
        node = node * int64(axis[NODES]) + int64(u);
#pragma unroll
        for (int b = 0; b < a; ++b) steps[b] *= int64(axis[NODES]);
        steps[a] = shares[a] > 0;  // a node with no weight is not read: it may be NaN, or past the end
    }
    outside[i] = is_outside;

    for (int c = 0; c < columns; ++c) {
        double total = is_outside ? beyond : 0;  // NaN blanks the point, and 0 leaves it the edge's value
#pragma unroll 1
        for (int64 corner = 0; corner < (linear ? int64(1) << DIM : 1); ++corner) {
            int64 at = node;
            double weight = 1;
#pragma unroll
            for (int a = 0; a < DIM; ++a) {
                const bool upper = corner >> a & 1;
                at += upper ? steps[a] : 0;
                weight *= upper ? shares[a] : 1 - shares[a];
            }
            total += weight * table[at * columns + c];
        }
        out[i * columns + c] = real(total);
    }
}
