// The metrics of a BLOCK x BLOCK tile of pairs of wide points, register-tiled as a matrix product is.
//
// The threads form a SIDE x SIDE square. Thread (down, across) owns the 4 x 4 pairs of rows down + SIDE r
// and samples across + SIDE s. SIDE features at a time pass through two panels in shared memory, from
// which two 4-number loads feed 16 pairs.
//
// Distances come from differences. That is twice the arithmetic of |x|² + |y|² - 2 x·y, but nothing
// cancels, so no pair needs a second look and the time does not depend on the data.
#include "formula.cuh"

constexpr int SIDE = 16;
static_assert(THREADS == SIDE * SIDE && BLOCK == 4 * SIDE, "a thread owns 4 x 4 pairs");

// [feature][point % SIDE].at[point / SIDE]. The odd row length spreads a column's stores over all banks.
using Panel = Quad[SIDE + 1];

struct Pairs {
    real metrics[4][4][METRICS];
};

// One panel's worth of the metric M, from feature `first` on. A split metric has half as many features
// in a panel: their coarse parts, then their fine parts.
template <class M>
INLINE void add_panel(Panel* xs, Panel* ys, const real* const* x, const real* const* y, int first,
                      Sum (&sums)[4][4]) {
    constexpr int STEP = M::SPLIT ? SIDE / 2 : SIDE;
    const int across = threadIdx.x % SIDE, down = threadIdx.x / SIDE;
    const int axis = first + across % STEP, feature = M::OFFSET + axis + across / STEP * M::WIDTH;
    Quad a, b;
#pragma unroll
    for (int i = 0; i < 4; ++i) {
        a.at[i] = axis < M::WIDTH ? x[i][feature] : 0;
        b.at[i] = axis < M::WIDTH ? y[i][feature] : 0;
    }
    __syncthreads();  // the panels are spent; the loads above were in flight meanwhile
    xs[across][down] = a;
    ys[across][down] = b;
    __syncthreads();

#pragma unroll UNROLL
    for (int f = 0; f < STEP; ++f) {
        const Quad u = xs[f][down], v = ys[f][across];
        const Quad u_fine = xs[f + SIDE - STEP][down], v_fine = ys[f + SIDE - STEP][across];
#pragma unroll
        for (int r = 0; r < 4; ++r)
#pragma unroll
            for (int s = 0; s < 4; ++s) {
                real difference = v.at[s] - u.at[r];
                if constexpr (M::SPLIT) difference += v_fine.at[s] - u_fine.at[r];
                if constexpr (M::KIND == DOT) sums[r][s].add(u.at[r], v.at[s]);
                else if constexpr (M::KIND == L1) sums[r][s].part += fabs(difference);
                else sums[r][s].add(difference, difference);
            }
    }
}

// x and y are the points that this thread loads: rows, and samples, down + SIDE i.
template <int I = 0>
INLINE void measure_tile(Panel* xs, Panel* ys, const real* const* x, const real* const* y, Pairs& pairs) {
    using M = Metric<I>;
    constexpr int STEP = M::SPLIT ? SIDE / 2 : SIDE, FOLD = 32;
    Sum sums[4][4];
#pragma unroll 1
    for (int first = 0; first < M::WIDTH; first += STEP) {
        add_panel<M>(xs, ys, x, y, first, sums);
        if (sizeof(real) == 4 && (first + STEP) % FOLD == 0) {  // doubles have digits to spare
#pragma unroll
            for (int i = 0; i < 16; ++i) sums[i / 4][i % 4].fold();
        }
    }
#pragma unroll
    for (int i = 0; i < 16; ++i) pairs.metrics[i / 4][i % 4][I] = sums[i / 4][i % 4].value();
    if constexpr (I + 1 < METRICS) measure_tile<I + 1>(xs, ys, x, y, pairs);
}
