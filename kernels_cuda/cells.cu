// cells[i] is the number of the cell, of CELL lattice points a side, in which the footprint of
// positions[i] (count, DIM) starts. Cells are numbered with the last axis fastest. A thread owns a position.
#include "footprint.cuh"

extern "C" __global__ void __launch_bounds__(THREADS)
cells(int64 first_block, const double* __restrict__ positions, int64 count, int width, int64 size_y, int64 size_x,
      int* __restrict__ out) {
    const int64 i = (first_block + blockIdx.x) * THREADS + threadIdx.x;
    if (i >= count) return;
    int64 cell = 0;
#pragma unroll
    for (int axis = 0; axis < DIM; ++axis)
        cell = cell * pieces(axis == DIM - 1 ? size_x : size_y, CELL) + Footprint(positions[i * DIM + axis]).first(width) / CELL;
    out[i] = int(cell);
}
