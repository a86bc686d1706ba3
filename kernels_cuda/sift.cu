// Brings squared and index (rows, places) up to date with the samples that pass a sieve: Backend.sift.
//
// A thread owns one of the points (rows, axes), so a warp reads consecutive entries of rough (count, rows).
// All arrays are C-contiguous.
#include "found.cuh"

extern "C" __global__ void __launch_bounds__(THREADS, RESIDENT)
sift(int64 first_block, const double* __restrict__ samples, const int64* __restrict__ indices, int64 count,
     const double* __restrict__ points, int64 rows, int axes, const real* __restrict__ rough, double gain,
     const double* __restrict__ slack, int places, double* squared, int64* index) {
    const int64 row = (first_block + blockIdx.x) * THREADS + threadIdx.x;
    if (row >= rows) return;
    Found found(squared, index, row, places, indices);
    double limit = gain * found.bound + slack[row];
    for (int64 sample = 0; sample < count; ++sample) {
        if (rough[sample * rows + row] > limit) continue;
        double distance = 0;
        for (int axis = 0; axis < axes; ++axis) distance += square(samples[sample * axes + axis] - points[row * axes + axis]);
        found.take(sample, distance);
        limit = gain * found.bound + slack[row];
    }
}
