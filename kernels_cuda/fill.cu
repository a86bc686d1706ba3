// out[i, j] = k(rows[i], samples[j]), for points that fit in registers.
//
// A block owns BLOCK rows, which it copies to shared memory, and 32 * SAMPLES columns. A thread keeps
// SAMPLES samples, 32 apart, in registers, so each store of a warp is 32 consecutive entries whatever
// the alignment of `out`. Blocks run along the rows of `out`, which are `pitch` entries apart.
#include "formula.cuh"

constexpr int WARP = 32, WARPS = THREADS / WARP;

struct alignas(FEATURES * sizeof(real) > 8 ? 16 : 8) Row {
    real point[FEATURES];
};

extern "C" __global__ void __launch_bounds__(THREADS, RESIDENT)
fill(int64 first_block, const real* __restrict__ given, const real* __restrict__ rows, int64 row_count,
     const real* __restrict__ samples, int64 sample_count, real* __restrict__ out, int64 pitch) {
    __shared__ Row staged[BLOCK];

    int64 block = first_block + blockIdx.x;
    const int thread = threadIdx.x;
    const int64 column = take_digit(block, pieces(sample_count, WARP * SAMPLES)) * (WARP * SAMPLES) + thread % WARP;
    const int64 first_row = block * BLOCK;
    const int count = lesser<int64>(BLOCK, row_count - first_row);
    const Parameters parameters(given);

    for (int f = thread; f < count * FEATURES; f += THREADS)
        staged[f / FEATURES].point[f % FEATURES] = rows[first_row * FEATURES + f];
    real y[SAMPLES][FEATURES];
#pragma unroll
    for (int s = 0; s < SAMPLES; ++s)
#pragma unroll
        for (int f = 0; f < FEATURES; ++f) y[s][f] = samples[lesser(column + s * WARP, sample_count - 1) * FEATURES + f];
    __syncthreads();

    const int room = lesser<int64>(sample_count - column, WARP * SAMPLES);
    real* target = out + (first_row + thread / WARP) * pitch + column;
#pragma unroll UNROLL
    for (int i = thread / WARP; i < count; i += WARPS, target += WARPS * pitch) {
        const Row x = staged[i];
#pragma unroll
        for (int s = 0; s < SAMPLES; ++s) {
            const real value = weigh(x.point, y[s], parameters).factor;
            if (s * WARP < room) target[s * WARP] = value;
        }
    }
}
