// out[c, i] = k · weights[p, c], where k is row i's covariances with the samples of its patch p.
// VARIANCE: out[columns, i] = |inverse[p] k|² as well. factor.cu makes the weights and the inverse, L⁻¹.
//
// A block owns BLOCK rows of one patch: patch p has the rows from offsets[p] and the blocks from blocks[p].
// Their covariances pass through shared memory DEPTH samples at a time. One pass over the samples gives
// COLUMNS means and SPAN entries of L⁻¹ k, so the usual patch takes one pass. For the means, a thread owns a
// row and every GROUPS-th column. For the variance, it owns 4 rows and 2 in every 32 entries.
//
// The rows of inverse (patches, size, size) are `pitch` entries apart, and those of out `out_pitch`.
#include "formula.cuh"

constexpr int DEPTH = 16, GROUPS = THREADS / BLOCK, OWNED = COLUMNS / GROUPS;
constexpr int ACROSS = BLOCK / 4, DOWN = THREADS / ACROSS, BANDS = SPAN / (2 * DOWN);
static_assert(DOWN == DEPTH, "the sums of squares reuse the covariances' memory");

extern "C" __global__ void __launch_bounds__(THREADS, RESIDENT)
krige(int64 first_block, const real* __restrict__ given, const real* __restrict__ samples,
      const real* __restrict__ weights, const real* __restrict__ inverse, int64 pitch, int patches, int size,
      int columns, const real* __restrict__ rows, const int64* __restrict__ offsets,
      const int64* __restrict__ blocks, real* __restrict__ out, int64 out_pitch) {
    __shared__ Quad covariances[DEPTH][ACROSS];
    __shared__ real staged[VARIANCE ? DEPTH : 1][SPAN + 1];  // the odd length spreads stores over banks

    const int64 block = blocks[0] + first_block + blockIdx.x, patch = last_at_most(blocks, 0, patches - 1, block);
    if (block >= blocks[patches]) return;  // the host knows only a bound on their number
    const int thread = threadIdx.x, lane = thread % BLOCK, group = thread / BLOCK;
    const int across = thread % ACROSS, down = thread / ACROSS;
    const int64 row = offsets[patch] + (block - blocks[patch]) * BLOCK + lane, end = offsets[patch + 1];
    const Parameters parameters(given);
    rows += lesser(row, end - 1) * FEATURES;
    samples += patch * size * FEATURES;
    weights += patch * columns * size;

    real squares[4] = {};
    for (int pass = 0; pass * COLUMNS < columns || (VARIANCE && pass * SPAN < size); ++pass) {
        const int top = pass * SPAN, first_column = pass * COLUMNS + group;
        // L⁻¹ is lower triangular, so an entry needs no later sample.
        const int needed = VARIANCE && top < size ? lesser(top + SPAN, size) : 0;
        real means[OWNED] = {}, whitened[2 * BANDS][4] = {};
        for (int first = 0; first < (pass * COLUMNS < columns ? size : needed); first += DEPTH) {
#pragma unroll 1
            for (int j = group; j < DEPTH; j += GROUPS)
                covariances[j][lane / 4].at[lane % 4] = weigh(rows, samples + (first + j) * FEATURES, parameters).factor;
            if (first < needed)
                for (int i = top + thread / DEPTH; i < needed; i += THREADS / DEPTH)
                    staged[thread % DEPTH][i - top] = inverse[(patch * size + i) * pitch + first + thread % DEPTH];
            __syncthreads();  // the stage is full

#pragma unroll
            for (int o = 0; o < OWNED; ++o) {
                const int64 column = first_column + o * GROUPS;
                if (column >= columns) continue;
#pragma unroll UNROLL
                for (int j = 0; j < DEPTH; ++j)
                    means[o] = fma(covariances[j][lane / 4].at[lane % 4], weights[column * size + first + j], means[o]);
            }
#pragma unroll
            for (int band = 0; band < BANDS; ++band) {
                const int low = band * 2 * DOWN;
                if (top + low >= needed || top + low + 2 * DOWN <= first) continue;
#pragma unroll UNROLL
                for (int j = 0; j < DEPTH; ++j) {
                    const Quad k = covariances[j][across];
#pragma unroll
                    for (int h = 0; h < 2; ++h) {
                        real* const sums = whitened[2 * band + h];
#pragma unroll
                        for (int r = 0; r < 4; ++r) sums[r] = fma(staged[j][low + h * DOWN + down], k.at[r], sums[r]);
                    }
                }
            }
            __syncthreads();  // the stage is spent
        }
#pragma unroll
        for (int o = 0; o < OWNED; ++o)
            if (first_column + o * GROUPS < columns && row < end) out[(first_column + o * GROUPS) * out_pitch + row] = means[o];
#pragma unroll
        for (int e = 0; e < 2 * BANDS; ++e)
#pragma unroll
            for (int r = 0; r < 4; ++r) squares[r] = fma(whitened[e][r], whitened[e][r], squares[r]);
    }

    if constexpr (VARIANCE) {
#pragma unroll
        for (int r = 0; r < 4; ++r) covariances[down][across].at[r] = squares[r];
        __syncthreads();
        if (group == 0 && row < end) {
            real total = 0;
            for (int d = 0; d < DOWN; ++d) total += covariances[d][lane / 4].at[lane % 4];
            out[columns * out_pitch + row] = total;
        }
    }
}
