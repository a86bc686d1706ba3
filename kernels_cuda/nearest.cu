// Brings squared and index (rows, places) up to date with the samples of a tree: Backend.nearest.
//
// A thread owns one of the points (rows, DIM). Neighbouring threads should have neighbouring points, so that
// they walk together. All arrays are C-contiguous.
#include "found.cuh"
#include "tree.cuh"

extern "C" __global__ void __launch_bounds__(THREADS, RESIDENT)
nearest(int64 first_block, const real* __restrict__ samples, const int64* __restrict__ indices, int64 count,
        const real* __restrict__ low, const real* __restrict__ high, const int64* __restrict__ levels, int top,
        const real* __restrict__ points, int64 rows, int places, double* squared, int64* index,
        int any_will_do) {
    const int64 row = (first_block + blockIdx.x) * THREADS + threadIdx.x;
    if (row >= rows) return;
    real point[DIM];
#pragma unroll
    for (int axis = 0; axis < DIM; ++axis) point[axis] = points[row * DIM + axis];
    Found found(squared, index, row, places, indices);
    found.any_will_do = any_will_do;
    Tree{samples, low, high, levels, count, top}.walk(point, found);
}
