// The runs of samples that matter to each box of rows, as gpukern/backends/tree.py defines them.
//
// A thread owns one box, and walks the tree twice: to find its reference, the sample nearest its centre, and
// then from left to right for the runs. The tree is implicit, so neither walk needs a stack.
// SQUARED: distances are squared, not L1. LABELS: there is a second reference, with another label.
//
// It is launched twice. Without `starts`, it writes box b's number of runs and of samples to runs[b + 1] and
// visits[b + 1], and its reference's greatest distance. With `starts`, those two hold their running totals,
// and it writes the runs; before[r] is the number of samples in the runs before r. All are C-contiguous.
#include "tree.cuh"

constexpr int REFERENCES = 1 + LABELS;

// A walk's nearest sample that is not labelled as the sample `unlike` is; or -1.
struct Reference {
    const int* labels;
    int64 unlike, found = -1;
    real best = FAR;

    INLINE bool wants(real distance) const { return distance < best; }
    INLINE void take(int64 sample, real distance) {
        if (!(LABELS && unlike >= 0 && labels[sample] == labels[unlike])) best = distance, found = sample;
    }
};

extern "C" __global__ void __launch_bounds__(THREADS, RESIDENT)
search(int64 first_block, const real* __restrict__ points, const int* __restrict__ labels, int64 count,
       const real* __restrict__ cell_low, const real* __restrict__ cell_high, const int64* __restrict__ levels,
       int top, const real* __restrict__ low, const real* __restrict__ high, int64 boxes, real base, real slope,
       real growth, real cap, real slack, real* farthest, int64* runs, int64* visits, int64* starts, int64* stops,
       int64* before) {
    const int64 box = (first_block + blockIdx.x) * THREADS + threadIdx.x;
    if (box >= boxes) return;
    const Tree tree{points, cell_low, cell_high, levels, count, top};

    real lo[DIM], hi[DIM], centre[DIM], to_lo[REFERENCES][DIM], to_hi[REFERENCES][DIM], margins[REFERENCES];
#pragma unroll
    for (int axis = 0; axis < DIM; ++axis) {
        lo[axis] = low[box * DIM + axis], hi[axis] = high[box * DIM + axis];
        centre[axis] = (lo[axis] + hi[axis]) / 2;
    }
    int64 reference = -1;
#pragma unroll
    for (int r = 0; r < REFERENCES; ++r) {
        Reference nearest{labels, reference};
        tree.walk(centre, nearest);
        reference = nearest.found;
        const real* const p = points + (reference < 0 ? 0 : reference) * DIM;
        real greatest = 0;
#pragma unroll
        for (int axis = 0; axis < DIM; ++axis) {
            to_lo[r][axis] = fold(lo[axis] - p[axis]), to_hi[r][axis] = fold(hi[axis] - p[axis]);
            greatest += fmax(to_lo[r][axis], to_hi[r][axis]);
        }
        margins[r] = reference < 0 ? FAR : base + slope * sqrt(greatest) + growth * greatest + slack * (1 + greatest);
        if (r == 0 && !starts) farthest[box] = greatest;
    }

    int64 run = starts ? runs[box] : 0, visited = starts ? visits[box] : 0, cell = 0, last_stop = -1;
    for (int level = top;;) {
        // Whether some point of the cell may matter, and whether all do, which saves walking its inside.
        const real *const a = cell_low + (levels[level] + cell) * DIM, *const b = cell_high + (levels[level] + cell) * DIM;
        real least[REFERENCES] = {}, most[REFERENCES] = {}, nearest = 0, outermost = 0;
#pragma unroll
        for (int axis = 0; axis < DIM; ++axis) {
            const real l = lo[axis], h = hi[axis], u = a[axis], v = b[axis];
            nearest += gap(l, h, u, v);
            outermost += gap(l, h, v, u);
#pragma unroll
            for (int r = 0; r < REFERENCES; ++r) {
                least[r] += fmin(gap(l, l, u, v) - to_lo[r][axis], gap(h, h, u, v) - to_hi[r][axis]);
                most[r] += fmin(gap(l, l, v, u) - to_lo[r][axis], gap(h, h, v, u) - to_hi[r][axis]);
            }
        }
        bool some = false, all = false;
#pragma unroll
        for (int r = 0; r < REFERENCES; ++r) some |= least[r] <= margins[r], all |= most[r] <= margins[r];

        if (some && nearest <= cap * (1 + slack)) {
            if (level && !(all && outermost <= cap)) {
                cell *= FAN, --level;
                continue;
            }
            const int64 size = int64(LEAF) << 2 * level, start = cell * size, stop = lesser(start + size, count);
            if (start != last_stop) {
                if (starts) starts[run] = start;
                ++run;
            }
            visited += stop - start, last_stop = stop;
            if (starts) stops[run - 1] = stop, before[run] = visited;
        }
        while (level < top && (cell % FAN == FAN - 1 || cell + 1 == tree.cells(level))) cell /= FAN, ++level;
        if (level == top) break;
        ++cell;
    }
    if (!starts) runs[box + 1] = run, visits[box + 1] = visited;
}
