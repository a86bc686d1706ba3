// out (rows, count) gets the first different entries of each row of candidates (rows, width), and then -1.
//
// A thread owns a row. Both arrays are C-contiguous.
#include "numbers.cuh"

extern "C" __global__ void __launch_bounds__(THREADS)
distinct(int64 first_block, const int64* __restrict__ candidates, int64 rows, int width, int count, int64* out) {
    const int64 row = (first_block + blockIdx.x) * THREADS + threadIdx.x;
    if (row >= rows) return;
    candidates += row * width, out += row * count;
    int taken = 0;
    for (int i = 0; i < width && taken < count; ++i) {
        const int64 entry = candidates[i];
        bool fresh = entry >= 0;
        for (int j = 0; j < taken; ++j) fresh &= out[j] != entry;
        if (fresh) out[taken++] = entry;
    }
    while (taken < count) out[taken++] = -1;
}
