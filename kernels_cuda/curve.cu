// places[i] is the place of cells[i] (count, axes) along a Z curve: the bits of its whole parts, interleaved.
//
// A thread owns one point.
#include "numbers.cuh"

extern "C" __global__ void __launch_bounds__(THREADS)
curve(int64 first_block, const real* __restrict__ cells, int64 count, int axes, int bits, int64* __restrict__ places) {
    const int64 i = (first_block + blockIdx.x) * THREADS + threadIdx.x;
    if (i >= count) return;
    int64 place = 0;
    for (int axis = 0; axis < axes; ++axis) {
        const int64 cell = int64(cells[i * axes + axis]);
        for (int bit = 0; bit < bits; ++bit) place |= (cell >> bit & 1) << (bit * axes + axis);
    }
    places[i] = place;
}
