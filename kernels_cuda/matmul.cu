// out[p] = a[:, share p] @ b[share p, :], in the operands' own precision: no tensor core is used.
//
// A block owns a BLOCK x BLOCK tile of the product and one share of the inner axis, which passes through
// shared memory DEPTH steps at a time. Thread (down, across) owns the 8 x 4 entries of rows down + 8 r and
// columns across + 16 c, so three 4-number loads feed 32 multiply-adds.
//
// The rows of a (height, inner) and b (inner, width) are a_pitch and b_pitch entries apart.
// out (shares, height, width) is C-contiguous.
#include "numbers.cuh"

constexpr int DEPTH = 16, ACROSS = 16, DOWN = 8, FOLD = 64;
static_assert(THREADS == ACROSS * DOWN && BLOCK == 64, "a thread owns 8 x 4 entries");

extern "C" __global__ void __launch_bounds__(THREADS, RESIDENT)
matmul(int64 first_block, const real* __restrict__ a, int64 a_pitch, const real* __restrict__ b, int64 b_pitch,
       int64 height, int64 inner, int64 width, int shares, real* __restrict__ out) {
    __shared__ Quad as[DEPTH][2 * DOWN + 1], bs[DEPTH][ACROSS];  // the odd length spreads stores over banks

    int64 share = first_block + blockIdx.x;
    const int across = threadIdx.x % ACROSS, down = threadIdx.x / ACROSS;
    const int64 column = take_digit(share, pieces(width, BLOCK)) * BLOCK + across;
    const int64 row = take_digit(share, pieces(height, BLOCK)) * BLOCK + down;
    const int64 length = pieces(pieces(inner, shares), DEPTH) * DEPTH;
    const int64 begin = share * length, end = lesser(begin + length, inner);
    const int rows_left = lesser<int64>(height - row, BLOCK), columns_left = lesser<int64>(width - column, BLOCK);

    Sum sums[8][4];
    a += row * a_pitch + begin + across;
    b += (begin + down) * b_pitch + column;
    for (int64 first = begin; first < end; first += FOLD) {
#pragma unroll 1
        for (int steps = lesser<int64>(end - first, FOLD); steps > 0; steps -= DEPTH, a += DEPTH, b += DEPTH * b_pitch) {
            Quad from_a[2], from_b[2];
#pragma unroll
            for (int i = 0; i < 8; ++i) {
                const int half = i / 4, c = i % 4;
                from_a[half].at[c] = i * DOWN < rows_left && across < steps ? a[i * DOWN * a_pitch] : 0;
                const bool inside = down + half * DOWN < steps && c * ACROSS < columns_left;
                from_b[half].at[c] = inside ? b[half * DOWN * b_pitch + c * ACROSS] : 0;
            }
            __syncthreads();  // the panels are spent; the loads above were in flight meanwhile
#pragma unroll
            for (int half = 0; half < 2; ++half) {
                as[across][down + half * DOWN] = from_a[half];
                bs[down + half * DOWN][across] = from_b[half];
            }
            __syncthreads();

#pragma unroll UNROLL
            for (int k = 0; k < DEPTH; ++k) {
                const Quad u[2] = {as[k][down], as[k][down + DOWN]}, v = bs[k][across];
#pragma unroll
                for (int r = 0; r < 8; ++r)
#pragma unroll
                    for (int c = 0; c < 4; ++c) sums[r][c].add(u[r / 4].at[r % 4], v.at[c]);
            }
        }
#pragma unroll
        for (int i = 0; i < 32; ++i) sums[i / 4][i % 4].fold();
    }

    out += (share * height + row) * width + column;
#pragma unroll
    for (int r = 0; r < 8; ++r)
#pragma unroll
        for (int c = 0; c < 4; ++c)
            if (r * DOWN < rows_left && c * ACROSS < columns_left) out[r * DOWN * width + c * ACROSS] = sums[r][c].value();
}
