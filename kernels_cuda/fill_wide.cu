// out[i, j] = k(rows[i], samples[j]), for points of any width.
//
// A block owns a BLOCK x BLOCK tile, shared among its threads as panels.cuh says. Half a warp stores 16
// consecutive entries. Blocks run along the rows of `out`, which are `pitch` entries apart.
#include "panels.cuh"

extern "C" __global__ void __launch_bounds__(THREADS, RESIDENT)
fill_wide(int64 first_block, const real* __restrict__ given, const real* __restrict__ rows, int64 row_count,
          const real* __restrict__ samples, int64 sample_count, real* __restrict__ out, int64 pitch) {
    __shared__ Panel xs[SIDE], ys[SIDE];

    int64 block = first_block + blockIdx.x;
    const int64 first_sample = take_digit(block, pieces(sample_count, BLOCK)) * BLOCK, first_row = block * BLOCK;
    const int across = threadIdx.x % SIDE, down = threadIdx.x / SIDE;

    const real *x[4], *y[4];
#pragma unroll
    for (int i = 0; i < 4; ++i) {
        x[i] = rows + lesser(first_row + down + i * SIDE, row_count - 1) * FEATURES;
        y[i] = samples + lesser(first_sample + down + i * SIDE, sample_count - 1) * FEATURES;
    }
    Pairs pairs;
    measure_tile(xs, ys, x, y, pairs);

    const Parameters parameters(given);
#pragma unroll
    for (int r = 0; r < 4; ++r)
#pragma unroll
        for (int s = 0; s < 4; ++s) {
            const int64 row = first_row + down + r * SIDE, column = first_sample + across + s * SIDE;
            const real value = evaluate(pairs.metrics[r][s], parameters.at).factor;
            if (row < row_count && column < sample_count) out[row * pitch + column] = value;
        }
}
