// The Cholesky factor L of each patch's covariance, and what follows from it. See protocol.Patches.
//
// A block owns one patch, and a thread one *line*: a vector b, which it turns into L⁻¹ b. There is a line for
// each sample (its covariances, which become its row of L), then for each column of values and, if `invert`,
// for each column of the identity. Entry j of line r is work[j, r], so a warp's loads are consecutive.
// Lines are solved PANEL entries at a time, in registers.
//
// solved (patches, columns, size) gets L⁻¹ values or, if `backwards`, K⁻¹ values. work (patches, size, pitch)
// has a pitch that is a multiple of 4. All arrays are C-contiguous.
#include "formula.cuh"

constexpr int PANEL = 16;  // it divides every size

extern "C" __global__ void __launch_bounds__(THREADS, RESIDENT)
factor(int64 first_block, const real* __restrict__ given, const real* __restrict__ samples,
       const real* __restrict__ noise, const real* __restrict__ values, int size, int columns, int invert,
       int backwards, real* work, int64 pitch, real* solved, real* pivots) {
    __shared__ real corner[PANEL][PANEL];  // the panel's own columns of L, before they are scaled
    __shared__ real scales[LARGEST];       // 1 / L[j, j], which is 0 for padding

    const int64 patch = first_block + blockIdx.x, entries = int64(columns) * size;
    const int thread = threadIdx.x, identity = size + columns;
    const Parameters parameters(given);
    samples += patch * size * FEATURES;
    noise += patch * size;
    pivots += patch * size;
    values += patch * entries;
    solved += patch * entries;
    work += patch * size * pitch;

#pragma unroll 1
    for (int pair = thread; pair < size * size; pair += THREADS) {
        const int j = pair / size, r = pair % size;
        work[j * pitch + r] = r < j ? 0 : weigh(samples + r * FEATURES, samples + j * FEATURES, parameters).factor;
        if (invert) work[j * pitch + identity + r] = r == j;
    }
    for (int64 e = thread; e < entries; e += THREADS) work[e % size * pitch + size + e / size] = values[e];
    __syncthreads();

    for (int first = 0; first < size; first += PANEL) {
        // Earlier samples' lines are done, and later lines of the identity are still zero.
        const int end = identity + (invert ? first + PANEL : 0);
        for (int start = first; start < end; start += THREADS) {
            const bool live = start + thread < end;
            real* const line = work + lesser(start + thread, end - 1);
            real left[PANEL] = {};
            if (live) {
#pragma unroll
                for (int g = 0; g < PANEL; ++g) left[g] = line[(first + g) * pitch];
#pragma unroll 2
                for (int j = 0; j < first; ++j) {
                    const real earlier = -line[j * pitch];
                    const Quad* const across = reinterpret_cast<const Quad*>(work + j * pitch + first);
#pragma unroll
                    for (int q = 0; q < PANEL / 4; ++q) {
                        const Quad some = across[q];
#pragma unroll
                        for (int i = 0; i < 4; ++i) left[4 * q + i] = fma(earlier, some.at[i], left[4 * q + i]);
                    }
                }
            }
#pragma unroll
            for (int g = 0; g < PANEL; ++g) {
                if (start == first) {  // the first PANEL threads hold the panel's own samples
                    if (thread < PANEL) corner[g][thread] = left[g];
                    if (thread == g) {
                        const real pivot = pivots[first + g] = noise[first + g] + fmax(left[g], real(0));
                        scales[first + g] = rsqrt(pivot);
                    }
                    __syncthreads();
                }
                const real entry = left[g] * scales[first + g], share = -entry * scales[first + g];
                if (live) line[(first + g) * pitch] = entry;
#pragma unroll
                for (int h = g + 1; h < PANEL; ++h) left[h] = fma(share, corner[g][h], left[h]);
            }
        }
        __syncthreads();  // the panel is in `work`, and the corner is spent
    }

    for (int64 e = thread; e < entries; e += THREADS) solved[e] = work[e % size * pitch + size + e / size];
    if (!backwards) return;
    // Substitution, not a product with L⁻¹, which would lose digits where the noise is tiny. Entry j is
    // final, but for its scale, once the later ones have been taken from it.
    for (int j = size - 1; j > 0; --j) {
        __syncthreads();
        for (int i = thread; i < j; i += THREADS) {
            const real share = -work[i * pitch + j] * scales[j];
            for (int64 e = 0; e < entries; e += size) solved[e + i] = fma(share, solved[e + j], solved[e + i]);
        }
    }
    __syncthreads();
    for (int64 e = thread; e < entries; e += THREADS) solved[e] *= scales[e % size];
}
