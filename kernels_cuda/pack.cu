// out[i, a] = (points[i, a] - centre[a]) * scale[a], in double and rounded once.
//
// A thread owns one entry. `given` is the type of the points, `affine` is centre then scale, and strides
// are in entries.
#include "numbers.cuh"

extern "C" __global__ void __launch_bounds__(THREADS)
pack(int64 first_block, const given* points, int64 point_stride, int64 axis_stride, int64 count, int axes,
     const double* __restrict__ affine, real* out, int64 out_stride, int64 out_axis_stride) {
    int64 i = (first_block + blockIdx.x) * THREADS + threadIdx.x;
    const int axis = take_digit(i, axes);
    if (i >= count) return;
    const double centred = double(points[i * point_stride + axis * axis_stride]) - affine[axis];
    out[i * out_stride + axis * out_axis_stride] = real(centred * affine[axes + axis]);
}
