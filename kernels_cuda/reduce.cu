// sums[c, i] = Σ_j k(rows[i], samples[j]) values[j, c], for points that fit in registers.
//
// A block owns a Visit. It copies STAGE samples at a time, with their COLUMNS values, to shared memory.
// A thread owns ROWS of the block's rows, in registers, and every GROUPS-th staged sample, so one
// 16-byte shared load serves ROWS pairs. The groups' sums are added in a fixed order at the end.
//
// SHIFTED: use the log form, and write each row's least depth. MOMENTS: also sum against the offsets
// sample - row and their products. LABELS: leave out pairs with equal labels.
// LINES: the rows are whole lines of a grid, `line` nodes each. A block owns SIDE nodes of SIDE lines, and a
// thread 4 nodes of 2 lines. So its 8 pairs share 4 offsets along the last axis, and 2 along each other one.
//
// rows (row_count, FEATURES), samples (sample_count, FEATURES), values (sample_count, columns),
// sums (shares, all sums, row_count) and shifts (shares, row_count) are C-contiguous.
#include "formula.cuh"
#include "visit.cuh"

constexpr int LANES = BLOCK / ROWS, GROUPS = THREADS / LANES;
constexpr int AXES = MOMENTS ? Metric<0>::WIDTH : 0;
constexpr int LINEAR = COLUMNS * (1 + AXES), SUMS = LINEAR + AXES * (AXES + 1) / 2;
static_assert(!LINES || (ROWS == 8 && SIDE * SIDE == BLOCK && !SHIFTED), "a thread owns 2 x 4 nodes");

// Which row is in each of a block's places. A place past the edge repeats a row at the edge.
struct Places {
    int64 first, first_node, line, count;

    INLINE Places(int64 first_row, int64 line, int64 count) : first(first_row), first_node(0), line(line), count(count) {
        if constexpr (LINES) {
            first /= BLOCK;
            first_node = take_digit(first, pieces(line, SIDE)) * SIDE;
            first *= SIDE * line;
        }
    }
    INLINE static int of(int lane, int r) {
        return LINES ? (lane / 2 * 2 + r / 4) * SIDE + lane % 2 * 4 + r % 4 : lane + r * LANES;
    }
    INLINE bool holds(int place) const {
        return LINES ? first + place / SIDE * line < count && first_node + place % SIDE < line : first + place < count;
    }
    INLINE int64 row(int place) const {
        if constexpr (LINES) return lesser(first + place / SIDE * line, count - line) + lesser(first_node + place % SIDE, line - 1);
        else return lesser(first + place, count - 1);
    }
};

struct alignas(16) Sample {
    real point[FEATURES], values[COLUMNS];
};

INLINE void accumulate(Sum* sums, real weight, const real* x, const Sample& y) {
#pragma unroll
    for (int c = 0; c < COLUMNS; ++c) sums[c].add(weight, y.values[c]);
    if constexpr (MOMENTS) {
        int product = LINEAR;
#pragma unroll
        for (int a = 0; a < AXES; ++a) {
            const real moment = weight * offset<Metric<0>>(x, y.point, a);
#pragma unroll
            for (int c = 0; c < COLUMNS; ++c) sums[(1 + a) * COLUMNS + c].add(moment, y.values[c]);
#pragma unroll
            for (int b = a; b < AXES; ++b)
                sums[product++].add(moment * y.values[0], offset<Metric<0>>(x, y.point, b));
        }
    }
}

extern "C" __global__ void __launch_bounds__(THREADS, RESIDENT)
reduce(int64 first_block, const real* __restrict__ given, const real* __restrict__ rows, int64 row_count,
       const real* __restrict__ samples, int64 sample_count, const real* __restrict__ values, int columns,
       const int* __restrict__ row_labels, const int* __restrict__ sample_labels, const int64* offsets,
       const int64* before, const int64* starts, int chunks, int shares, real* __restrict__ out,
       real* __restrict__ shifts, int64 line) {
    __shared__ Sample staged[STAGE];
    __shared__ int staged_labels[LABELS ? STAGE : 1];
    __shared__ real across[GROUPS][BLOCK];

    const int64 place_count = LINES ? pieces(row_count / line, SIDE) * pieces(line, SIDE) * BLOCK : row_count;
    const Visit visit(first_block + blockIdx.x, place_count, sample_count, chunks, shares, offsets, before, starts);
    const Places places(visit.first_row, line, row_count);
    const Parameters parameters(given);
    const int thread = threadIdx.x, lane = thread % LANES, group = thread / LANES;
    const int first_column = visit.chunk * COLUMNS;

    real x[ROWS][FEATURES], least[ROWS], level[ROWS];
    int label[ROWS];
    Sum sums[ROWS][SUMS];
#pragma unroll
    for (int r = 0; r < ROWS; ++r) {
        const int64 row = places.row(Places::of(lane, r));
#pragma unroll
        for (int f = 0; f < FEATURES; ++f) {
            // Seeing that two rows hold the very same feature, the compiler takes their offset only once.
            const int alike = !LINES ? r : (f + 1) % Metric<0>::WIDTH ? r / 4 * 4 : r % 4;
            x[r][f] = alike == r ? rows[row * FEATURES + f] : x[alike][f];
        }
        label[r] = LABELS ? row_labels[row] : 0;
        least[r] = level[r] = NO_SHIFT;
    }

    for (int64 position = visit.begin; position < visit.end; position += STAGE) {
        const int count = lesser<int64>(STAGE, visit.end - position);
#pragma unroll
        for (int turn = 0; turn * THREADS < STAGE; ++turn) {
            const int j = turn * THREADS + thread;
            if (j >= count) continue;
            const int64 sample = visit.sample(position + j);
            Sample y;
#pragma unroll
            for (int f = 0; f < FEATURES; ++f) y.point[f] = samples[sample * FEATURES + f];
#pragma unroll
            for (int c = 0; c < COLUMNS; ++c)
                y.values[c] = values[sample * columns + lesser(first_column + c, columns - 1)];
            staged[j] = y;
            if constexpr (LABELS) staged_labels[j] = sample_labels[sample];
        }
        __syncthreads();  // the stage is full

#pragma unroll UNROLL
        for (int j = group; j < count; j += GROUPS) {
            const Sample y = staged[j];
            Weight weights[ROWS];
            bool deeper = false;
#pragma unroll
            for (int r = 0; r < ROWS; ++r) {
                weights[r] = weigh(x[r], y.point, parameters);
                if (LABELS && label[r] == staged_labels[LABELS ? j : 0]) weights[r] = {0, NO_SHIFT};
                if constexpr (SHIFTED) {
                    least[r] = fmin(least[r], weights[r].depth);
                    deeper |= least[r] < level[r];
                }
            }
            if (deeper) {  // rare, after the first few samples
#pragma unroll
                for (int r = 0; r < ROWS; ++r) {
                    const real factor = descend(level[r], least[r]);
#pragma unroll
                    for (int s = 0; s < SUMS; ++s) sums[r][s].scale(factor);
                }
            }
#pragma unroll
            for (int r = 0; r < ROWS; ++r) {
                real weight = weights[r].factor;
                if constexpr (SHIFTED) weight *= decay(minus(weights[r].depth, level[r]));
                accumulate(sums[r], weight, x[r], y);
            }
        }
#pragma unroll
        for (int r = 0; r < ROWS; ++r)
#pragma unroll
            for (int s = 0; s < SUMS; ++s) sums[r][s].fold();
        __syncthreads();  // the stage is spent
    }

    if constexpr (SHIFTED) {
#pragma unroll
        for (int r = 0; r < ROWS; ++r) across[group][lane + r * LANES] = least[r];
        __syncthreads();
#pragma unroll
        for (int r = 0; r < ROWS; ++r) {
            for (int g = 0; g < GROUPS; ++g) least[r] = fmin(least[r], across[g][lane + r * LANES]);
            const real factor = decay(level[r] - least[r]);
#pragma unroll
            for (int s = 0; s < SUMS; ++s) sums[r][s].scale(factor);
            const int64 row = visit.first_row + lane + r * LANES;
            if (group == 0 && visit.chunk == 0 && row < row_count) shifts[visit.share * row_count + row] = least[r];
        }
        __syncthreads();
    }

    const int64 linear = int64(columns) * (1 + AXES), row = places.row(thread);
    real* const share = out + visit.share * (linear + (SUMS - LINEAR)) * row_count;
#pragma unroll
    for (int s = 0; s < SUMS; ++s) {
#pragma unroll
        for (int r = 0; r < ROWS; ++r) across[group][Places::of(lane, r)] = sums[r][s].value();
        __syncthreads();
        const int column = first_column + s % COLUMNS;
        const bool wanted = s < LINEAR ? column < columns : visit.chunk == 0;
        if (wanted && thread < BLOCK && places.holds(thread)) {
            real total = 0;
            for (int g = 0; g < GROUPS; ++g) total += across[g][thread];
            share[(s < LINEAR ? s / COLUMNS * columns + column : linear + (s - LINEAR)) * row_count + row] = total;
        }
        __syncthreads();
    }
}
