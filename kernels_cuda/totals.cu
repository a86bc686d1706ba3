// out[r] is the sum, or the least, of the rows of values (count, columns) from starts[r] to the next start.
//
// A thread owns one entry of out (runs, columns), and takes its terms in order. CuPy's own `reduceat` subtracts
// running totals, which would lose a small run's digits. Both arrays are C-contiguous.
#include "numbers.cuh"

extern "C" __global__ void __launch_bounds__(THREADS)
totals(int64 first_block, const real* __restrict__ values, int64 count, int columns, const int64* __restrict__ starts,
       int64 runs, int least, real* __restrict__ out) {
    int64 run = (first_block + blockIdx.x) * THREADS + threadIdx.x;
    const int column = take_digit(run, columns);
    if (run >= runs) return;
    const int64 stop = run + 1 < runs ? starts[run + 1] : count;
    real total = values[starts[run] * columns + column];
    for (int64 i = starts[run] + 1; i < stop; ++i) {
        const real value = values[i * columns + column];
        total = least ? fmin(total, value) : total + value;
    }
    out[run * columns + column] = total;
}
