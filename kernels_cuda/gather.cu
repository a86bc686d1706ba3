// out[c, i] = Σ lattice[c, z, y, x] w(z - z_i) w(y - y_i) w(x - x_i), over the footprint of position i.
//
// A thread owns one position and COLUMNS columns, and sums one axis within another, STRIP points of x at a
// time, whose weights stay in registers. Neighbouring positions are near each other, so a warp's loads
// share cache lines. positions (count, DIM) and out (columns, count) are C-contiguous. Strides are in
// entries; x's is 1.
#include "footprint.cuh"

constexpr int STRIP = 8;  // every width is a multiple of it

extern "C" __global__ void __launch_bounds__(THREADS, RESIDENT)
gather(int64 first_block, int width, real rate, const double* __restrict__ positions, int64 count,
       const real* __restrict__ lattice, int columns, int64 stride_column, int64 stride_z, int64 stride_y,
       real* __restrict__ out) {
    int64 chunk = first_block + blockIdx.x;
    const int64 i = take_digit(chunk, pieces(count, THREADS)) * THREADS + threadIdx.x;
    if (i >= count) return;
    const int first_column = chunk * COLUMNS;
    const double* const past = positions + (i + 1) * DIM;
    const Footprint x(past[-1]), y(past[DIM > 1 ? -2 : -1]), z(past[-DIM]);
    lattice += x.first(width) + (DIM > 1 ? y.first(width) * stride_y : 0) + (DIM > 2 ? z.first(width) * stride_z : 0);

    real totals[COLUMNS] = {};
    for (int strip = 0; strip < width; strip += STRIP) {
        real along[STRIP];
#pragma unroll
        for (int k = 0; k < STRIP; ++k) along[k] = x.weight(strip + k, width, rate);
        real slabs[COLUMNS] = {};
        for (int j_z = 0; j_z < (DIM > 2 ? width : 1); ++j_z) {
            real planes[COLUMNS] = {};
#pragma unroll UNROLL
            for (int j_y = 0; j_y < (DIM > 1 ? width : 1); ++j_y) {
                const real weight = DIM > 1 ? y.weight(j_y, width, rate) : 1;
#pragma unroll
                for (int c = 0; c < COLUMNS; ++c) {
                    const int column = lesser(first_column + c, columns - 1);
                    const real* const line = lattice + column * stride_column + j_z * stride_z + j_y * stride_y + strip;
                    real sum = 0;
#pragma unroll
                    for (int k = 0; k < STRIP; ++k) sum = fma(along[k], line[k], sum);
                    planes[c] = fma(weight, sum, planes[c]);
                }
            }
            const real weight = DIM > 2 ? z.weight(j_z, width, rate) : 1;
#pragma unroll
            for (int c = 0; c < COLUMNS; ++c) slabs[c] = fma(weight, planes[c], slabs[c]);
        }
#pragma unroll
        for (int c = 0; c < COLUMNS; ++c) totals[c] += slabs[c];
    }
#pragma unroll
    for (int c = 0; c < COLUMNS; ++c)
        if (first_column + c < columns) out[(first_column + c) * count + i] = totals[c];
}
