// sums[c, node] = Σ_j values[j, c] Π_a k(node[a], samples[j, a]) on a grid, for a kernel k of one axis.
//
// A block owns a box of nodes, and meets the box's runs of samples. It sees the box as a matrix, with the last
// axis across and all others down, BLOCK places each. One sample adds an outer product to that, so the sums are
// a matrix product, whose two factors are made in shared memory, DEPTH samples at a time. Thread (down, across)
// owns 4 x 4 nodes of COLUMNS columns.
//
// `layout` is the grid's shape, then a box's. Boxes are numbered in C order. `nodes` holds the coarse and the
// fine feature of each axis's nodes in turn, and a sample is DIM coarse features, then DIM fine ones.
// samples, values (samples, columns) and out (shares, columns, *shape) are C-contiguous.
#include "formula.cuh"
#include "visit.cuh"

constexpr int SIDE = 16, DEPTH = 16, STAGE = 64, LAST = DIM - 1;
static_assert(THREADS == SIDE * SIDE && BLOCK == 4 * SIDE && FEATURES == 2, "a thread owns 4 x 4 nodes");

// Finds the node at a box's place along the axes `first` to `last`, and says if there is one. If not, it
// gives one at the edge.
INLINE bool locate(const int64* layout, const int64* corner, int place, int first, int last, int64* index) {
    bool inside = true;
#pragma unroll
    for (int axis = LAST; axis >= 0; --axis) {
        if (axis < first || axis > last) continue;
        const int side = layout[DIM + axis];
        const int64 wanted = corner[axis] + place % side;
        index[axis] = lesser(wanted, layout[axis] - 1);
        inside &= wanted < layout[axis];
        place /= side;
    }
    return inside && place == 0;
}

extern "C" __global__ void __launch_bounds__(THREADS, RESIDENT)
outer(int64 first_block, const real* __restrict__ given, const int64* __restrict__ layout, int64 boxes,
      const real* __restrict__ nodes, const real* __restrict__ samples, const real* __restrict__ values,
      int columns, const int64* offsets, const int64* before, const int64* starts, int chunks, int shares,
      real* __restrict__ out) {
    __shared__ real own[DIM][BLOCK][2], points[STAGE][DIM][2], amounts[STAGE][COLUMNS];
    __shared__ Quad downs[COLUMNS][DEPTH][SIDE], acrosses[DEPTH][SIDE];  // a place is [place % SIDE].at[place / SIDE]
    __shared__ int64 corner[DIM];

    const Visit visit(first_block + blockIdx.x, boxes * BLOCK, 0, chunks, shares, offsets, before, starts);
    const Parameters parameters(given);
    const int thread = threadIdx.x, across = thread % SIDE, down = thread / SIDE;
    const int first_column = visit.chunk * COLUMNS;
    if (thread == 0) {
        int64 box = visit.first_row / BLOCK;
        for (int axis = LAST; axis >= 0; --axis)
            corner[axis] = take_digit(box, pieces(layout[axis], layout[DIM + axis])) * layout[DIM + axis];
    }
    __syncthreads();

    // Of the factors, a thread makes one place of one, for every second sample.
    const int slot = thread % BLOCK, parity = thread / (2 * BLOCK);
    const bool makes_across = thread / BLOCK % 2;
    int64 index[DIM];
    if (thread < BLOCK) {
        locate(layout, corner, slot / 4 + slot % 4 * SIDE, 0, LAST - 1, index);
        locate(layout, corner, slot / 4 + slot % 4 * SIDE, LAST, LAST, index);
#pragma unroll
        for (int axis = 0; axis < DIM; nodes += 2 * layout[axis++])
            own[axis][slot][0] = nodes[2 * index[axis]], own[axis][slot][1] = nodes[2 * index[axis] + 1];
    }

    Sum sums[COLUMNS][4][4];
    for (int64 position = visit.begin; position < visit.end; position += STAGE) {
        const int count = lesser<int64>(STAGE, visit.end - position);
        if (thread < STAGE) {  // past the end, the last sample stands in, with values of zero
            const int64 sample = visit.sample(position + lesser(thread, count - 1));
#pragma unroll
            for (int f = 0; f < 2 * DIM; ++f) points[thread][f % DIM][f / DIM] = samples[sample * 2 * DIM + f];
#pragma unroll
            for (int c = 0; c < COLUMNS; ++c)
                amounts[thread][c] = thread < count ? values[sample * columns + lesser(first_column + c, columns - 1)] : 0;
        }
#pragma unroll 1
        for (int first = 0; first < count; first += DEPTH) {
            __syncthreads();  // the stage is full, and the factors are spent
#pragma unroll 1
            for (int j = parity; j < DEPTH; j += 2) {
                if (makes_across) {
                    const Weight weight = weigh(own[LAST][slot], points[first + j][LAST], parameters);
                    acrosses[j][slot / 4].at[slot % 4] = weight.factor;
                    continue;
                }
                real factor = 1;
#pragma unroll 1
                for (int axis = 0; axis < LAST; ++axis)
                    factor *= weigh(own[axis][slot], points[first + j][axis], parameters).factor;
#pragma unroll
                for (int c = 0; c < COLUMNS; ++c) downs[c][j][slot / 4].at[slot % 4] = factor * amounts[first + j][c];
            }
            __syncthreads();  // the factors are made, and this much of the stage is spent

#pragma unroll UNROLL
            for (int j = 0; j < DEPTH; ++j) {
                const Quad v = acrosses[j][across];
#pragma unroll
                for (int c = 0; c < COLUMNS; ++c) {
                    const Quad u = downs[c][j][down];
#pragma unroll
                    for (int i = 0; i < 16; ++i) sums[c][i / 4][i % 4].add(u.at[i / 4], v.at[i % 4]);
                }
            }
        }
#pragma unroll
        for (int i = 0; i < 16 * COLUMNS; ++i) sums[i / 16][i / 4 % 4][i % 4].fold();
    }

    int64 size = 1;
#pragma unroll
    for (int axis = 0; axis < DIM; ++axis) size *= layout[axis];
    out += (int64(visit.share) * columns + first_column) * size;
#pragma unroll
    for (int r = 0; r < 4; ++r) {
        if (!locate(layout, corner, down + r * SIDE, 0, LAST - 1, index)) continue;
        int64 line = 0;
#pragma unroll
        for (int axis = 0; axis < LAST; ++axis) line = (line + index[axis]) * layout[axis + 1];
#pragma unroll
        for (int s = 0; s < 4; ++s) {
            const int64 node = corner[LAST] + across + s * SIDE;
            if (across + s * SIDE >= layout[DIM + LAST] || node >= layout[LAST]) continue;
#pragma unroll
            for (int c = 0; c < COLUMNS; ++c)
                if (first_column + c < columns) out[c * size + line + node] = sums[c][r][s].value();
        }
    }
}
