// The childless boxes that have a weight at each point, as gpukern/backends/partition.py defines them.
//
// A thread owns one of the points (count, DIM), and walks the tree from left to right. A left child's number
// is odd, so the walk needs no stack. It is launched twice. Without `boxes`, it writes point i's number of boxes
// to offsets[i + 1]. With it, those are running totals, and it writes each box, the point and the weight.
#include "numbers.cuh"

extern "C" __global__ void __launch_bounds__(THREADS, RESIDENT)
cover(int64 first_block, const real* __restrict__ centres, const real* __restrict__ halves,
      const real* __restrict__ margins, const int64* __restrict__ children, const int64* __restrict__ parents,
      const real* __restrict__ points, int64 count, int64* offsets, int64* boxes, int64* owners, real* weights) {
    const int64 point = (first_block + blockIdx.x) * THREADS + threadIdx.x;
    if (point >= count) return;
    int64 place = boxes ? offsets[point] : 0;
    for (int64 box = 0;;) {
        const real margin = margins[box];
        real reaches[DIM];
        bool inside = true;
#pragma unroll
        for (int axis = 0; axis < DIM; ++axis) {
            const real offset = fabs(points[point * DIM + axis] - centres[box * DIM + axis]);
            reaches[axis] = (1 + margin) * halves[box * DIM + axis] - offset;
            inside &= reaches[axis] > 0;
        }
        if (inside && children[box]) {
            box = children[box];
            continue;
        }
        if (inside && boxes) {
            real weight = 1;
#pragma unroll
            for (int axis = 0; axis < DIM; ++axis) {
                const real t = fmin(reaches[axis] / (2 * margin * halves[box * DIM + axis]), real(1));
                weight *= t * t * (3 - 2 * t);
            }
            boxes[place] = box, owners[place] = point, weights[place] = weight;
        }
        place += inside;
        while (box && box % 2 == 0) box = parents[box / 2 - 1];
        if (!box) break;
        ++box;
    }
    if (!boxes) offsets[point + 1] = place;
}
