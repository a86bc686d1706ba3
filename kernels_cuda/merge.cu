// out[s, i] = Σ_p parts[p, s, i] 2^(shift[i] - shifts[p, i]), where shift[i] is the least of shifts[:, i].
// Without shifts it is a plain sum. The order of additions is fixed, and they are in double.
//
// A block owns LANES consecutive rows of one sum, and a thread every GROUPS-th part of one of them.
// All arrays are C-contiguous.
#include "numbers.cuh"

constexpr int GROUPS = THREADS / LANES;

extern "C" __global__ void __launch_bounds__(THREADS)
merge(int64 first_block, const real* __restrict__ parts, const real* __restrict__ shifts, int shares,
      int64 sum_count, int64 row_count, real* __restrict__ out, real* __restrict__ shift) {
    __shared__ real leasts[GROUPS][LANES];
    __shared__ double totals[GROUPS][LANES];

    int64 sum = first_block + blockIdx.x;
    const int lane = threadIdx.x % LANES, group = threadIdx.x / LANES;
    const int64 own = take_digit(sum, pieces(row_count, LANES)) * LANES + lane, row = lesser(own, row_count - 1);

    real least = 0;
    if (shifts) {
        least = shifts[row];
        for (int p = group; p < shares; p += GROUPS) least = fmin(least, shifts[p * row_count + row]);
        leasts[group][lane] = least;
        __syncthreads();
        for (int g = 0; g < GROUPS; ++g) least = fmin(least, leasts[g][lane]);
    }
    double total = 0;
    for (int p = group; p < shares; p += GROUPS) {
        const real part = parts[(p * sum_count + sum) * row_count + row];
        total += shifts ? part * decay(shifts[p * row_count + row] - least) : part;
    }
    totals[group][lane] = total;
    __syncthreads();
    if (group == 0 && own < row_count) {
        for (int g = 1; g < GROUPS; ++g) total += totals[g][lane];
        out[sum * row_count + row] = real(total);
        if (shifts && sum == 0) shift[row] = least;
    }
}
