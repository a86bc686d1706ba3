// The sums of reduce.cu, with the same arguments, for points of any width.
//
// A block owns a Visit and takes BLOCK samples at a time. Its threads find that tile's weights as
// panels.cuh says, then multiply them by the values through the same two panels. In that product, thread
// (down, across) owns the rows down + SIDE r and OWNED sums, across + SIDE c of the block's chunk.
#include "panels.cuh"
#include "visit.cuh"

constexpr int AXES = MOMENTS ? Metric<0>::WIDTH : 0;
static_assert(!MOMENTS || OWNED == 1, "a thread follows one Moment");

// What the sum of a given number is of: values[column], times the offsets along a and b unless negative.
struct Moment {
    int column, a, b;

    INLINE Moment(int number, int columns) : column(number % columns), a(number / columns - 1), b(-1) {
        if (a < AXES) return;
        b = number - columns * (1 + AXES);
        for (a = 0; b >= AXES && a + 1 < AXES; ++a) b -= AXES - (a + 1);
        b = lesser(b, AXES - 1);  // past the last sum, where nothing is written
        column = 0;
    }

    INLINE real term(const real* x, const real* y, const real* values) const {
        real product = values[column];
        if (a >= 0) product *= offset<Metric<0>>(x, y, a);
        if (b >= 0) product *= offset<Metric<0>>(x, y, b);
        return product;
    }
};

extern "C" __global__ void __launch_bounds__(THREADS, RESIDENT)
reduce_wide(int64 first_block, const real* __restrict__ given, const real* __restrict__ rows, int64 row_count,
            const real* __restrict__ samples, int64 sample_count, const real* __restrict__ values, int columns,
            const int* __restrict__ row_labels, const int* __restrict__ sample_labels, const int64* offsets,
            const int64* before, const int64* starts, int chunks, int shares, real* __restrict__ out,
            real* __restrict__ shifts) {
    __shared__ Panel xs[SIDE], ys[SIDE];
    __shared__ int64 staged[BLOCK];

    const Visit visit(first_block + blockIdx.x, row_count, sample_count, chunks, shares, offsets, before, starts);
    const Parameters parameters(given);
    const int thread = threadIdx.x, across = thread % SIDE, down = thread / SIDE;
    const int first_sum = visit.chunk * (SIDE * OWNED) + across;
    const Moment moment(MOMENTS ? first_sum : 0, columns);

    const real* x[4];
    real least[4], level[4];
    int label[4];
    Sum sums[4][OWNED];
#pragma unroll
    for (int r = 0; r < 4; ++r) {
        const int64 row = lesser(visit.first_row + down + r * SIDE, row_count - 1);
        x[r] = rows + row * FEATURES;
        label[r] = LABELS ? row_labels[row] : 0;
        least[r] = level[r] = NO_SHIFT;
    }

    for (int64 position = visit.begin; position < visit.end; position += BLOCK) {
        if (thread < BLOCK) staged[thread] = visit.sample(lesser(position + thread, visit.end - 1));
        __syncthreads();
        const real* y[4];
#pragma unroll
        for (int s = 0; s < 4; ++s) y[s] = samples + staged[down + s * SIDE] * FEATURES;
        Pairs pairs;
        measure_tile(xs, ys, x, y, pairs);

        Weight weights[4][4];
#pragma unroll
        for (int s = 0; s < 4; ++s) {
            const bool absent = position + across + s * SIDE >= visit.end;
            const int other = LABELS ? sample_labels[staged[across + s * SIDE]] : 1;
#pragma unroll
            for (int r = 0; r < 4; ++r) {
                weights[r][s] = evaluate(pairs.metrics[r][s], parameters.at);
                if (absent || label[r] == other) weights[r][s] = {0, NO_SHIFT};
                if constexpr (SHIFTED) least[r] = fmin(least[r], weights[r][s].depth);
            }
        }

        if constexpr (SHIFTED) {  // all threads of a row agree on its level
            __syncthreads();
            xs[across][down] = {{least[0], least[1], least[2], least[3]}};
            __syncthreads();
#pragma unroll
            for (int r = 0; r < 4; ++r) {
#pragma unroll 4
                for (int j = 0; j < SIDE; ++j) least[r] = fmin(least[r], xs[j][down].at[r]);
                const real factor = descend(level[r], least[r]);
#pragma unroll
                for (int c = 0; c < OWNED; ++c) sums[r][c].scale(factor);
#pragma unroll
                for (int s = 0; s < 4; ++s) weights[r][s].factor *= decay(minus(weights[r][s].depth, level[r]));
            }
        }

#pragma unroll
        for (int s = 0; s < 4; ++s) {
            const real* const own = values + staged[down + s * SIDE] * columns;
            Quad some = {};
#pragma unroll
            for (int c = 0; c < OWNED; ++c) some.at[c] = own[lesser(first_sum + c * SIDE, columns - 1)];
            __syncthreads();
            xs[across][down] = {{weights[0][s].factor, weights[1][s].factor, weights[2][s].factor, weights[3][s].factor}};
            ys[down][across] = some;
            __syncthreads();
#pragma unroll(MOMENTS ? 1 : UNROLL)
            for (int j = 0; j < SIDE; ++j) {
                const Quad w = xs[j][down], v = ys[j][across];
#pragma unroll
                for (int r = 0; r < 4; ++r) {
                    if constexpr (MOMENTS) {
                        const int64 sample = staged[j + s * SIDE];
                        sums[r][0].add(w.at[r], moment.term(x[r], samples + sample * FEATURES, values + sample * columns));
                    } else {
#pragma unroll
                        for (int c = 0; c < OWNED; ++c) sums[r][c].add(w.at[r], v.at[c]);
                    }
                }
            }
        }
#pragma unroll
        for (int i = 0; i < 4 * OWNED; ++i) sums[i / OWNED][i % OWNED].fold();
        __syncthreads();  // `staged` is spent
    }

    const int64 sum_count = int64(columns) * (1 + AXES) + int64(AXES) * (AXES + 1) / 2;
#pragma unroll
    for (int r = 0; r < 4; ++r) {
        const int64 row = visit.first_row + down + r * SIDE;
        if (row >= row_count) continue;
        const real factor = SHIFTED ? decay(level[r] - least[r]) : 1;
        if (SHIFTED && first_sum == 0) shifts[visit.share * row_count + row] = least[r];
#pragma unroll
        for (int c = 0; c < OWNED; ++c) {
            const int sum = first_sum + c * SIDE;
            if (sum < sum_count) out[(visit.share * sum_count + sum) * row_count + row] = sums[r][c].value() * factor;
        }
    }
}
