// The weights of a carry (protocol.Taps), as matmul.cu reads a banded matrix: BLOCK consecutive nodes share
// the `window` lattice points from starts[node / BLOCK] on, counted from the `first` that any node reaches.
//
// A thread owns one weight, which it works out in double. Strides are in entries.
#include "numbers.cuh"

extern "C" __global__ void __launch_bounds__(THREADS)
band(int64 first_block, const double* __restrict__ positions, int64 nodes, int64 first, int64 reached, int64 window,
     double radius, double rate, double constant, double linear, double square, real* __restrict__ out,
     int64 node_stride, int64 tap_stride, int64* __restrict__ starts) {
    int64 node = (first_block + blockIdx.x) * THREADS + threadIdx.x;
    const int64 tap = take_digit(node, window);
    if (node >= nodes) return;
    const double earliest = floor(positions[node / BLOCK * BLOCK] - radius) - double(first);
    const int64 start = int64(fmin(fmax(earliest, 0.0), double(reached - window)));
    if (tap == 0 && node % BLOCK == 0) starts[node / BLOCK] = start;
    const double u = double(first + start + tap) - positions[node];
    const double weight = fabs(u) <= radius ? decay(rate * u * u) * (constant + u * (linear + u * square)) : 0;
    out[node * node_stride + tap * tap_stride] = real(weight);
}
