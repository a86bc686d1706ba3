// The box around each `size` consecutive boxes of low and high (count, DIM); the last group may be short.
// If more `boxes` are asked for than that makes, those around FAN times as many follow, and so on.
//
// TEAM threads own one box: 1 where a box holds few, and a whole block for a tree's upper levels.
#include "numbers.cuh"

extern "C" __global__ void __launch_bounds__(THREADS)
boxes(int64 first_block, const real* low, const real* high, int64 count, int64 size, int64 boxes,
      real* out_low, real* out_high) {
    __shared__ real ends[2][THREADS];

    const int thread = threadIdx.x, member = thread % TEAM;
    const int64 box = (first_block + blockIdx.x) * (THREADS / TEAM) + thread / TEAM;
    int64 cell = lesser(box, boxes - 1);
    for (int64 cells; cell >= (cells = (count + size - 1) / size); size *= FAN) cell -= cells;
    const int64 first = cell * size, stop = lesser(first + size, count);

#pragma unroll 1
    for (int axis = 0; axis < DIM; ++axis) {
        real least = low[first * DIM + axis], most = high[first * DIM + axis];
        for (int64 i = first + member; i < stop; i += TEAM)
            least = fmin(least, low[i * DIM + axis]), most = fmax(most, high[i * DIM + axis]);
        if (TEAM > 1) {
            ends[0][thread] = least, ends[1][thread] = most;
            __syncthreads();
            if (member == 0)
                for (int i = 1; i < TEAM; ++i) least = fmin(least, ends[0][thread + i]), most = fmax(most, ends[1][thread + i]);
            __syncthreads();
        }
        if (member == 0 && box < boxes) out_low[box * DIM + axis] = least, out_high[box * DIM + axis] = most;
    }
}
