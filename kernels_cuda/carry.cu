// out[p, i, j] (+)= Σ_k w(k - position of node i) lattice[p, k, j], with the weights of protocol.Taps.
//
// A line is one (p, j). A block owns BLOCK nodes of BLOCK lines, and only the lattice points that those nodes
// reach. They pass through shared memory DEPTH at a time, beside their weights, which are made on the way.
// As in matmul.cu, thread (down, across) owns 8 x 4 entries. `across` follows the output's last axis: the
// nodes if LAST, which says that inner is 1, and otherwise the lines.
//
// lattice (outer, length, inner) and out (outer, count, inner) are C-contiguous. Without `coordinates`, node
// i is at first_node + i.
#include "numbers.cuh"

constexpr int DEPTH = 16, ACROSS = 16, DOWN = 8;
static_assert(THREADS == ACROSS * DOWN && BLOCK == 64, "a thread owns 8 x 4 entries");

// Where the entry for row or column i of the tile lies in a step of a panel: each thread's four together.
template <int THREADS_ALONG> INLINE real& entry(Quad* step, int i) {
    return step[i % THREADS_ALONG + i / (4 * THREADS_ALONG) * THREADS_ALONG].at[i / THREADS_ALONG % 4];
}

extern "C" __global__ void __launch_bounds__(THREADS, RESIDENT)
carry(int64 first_block, const real* __restrict__ lattice, int64 outer, int64 length, int64 inner, int64 count,
      const double* __restrict__ coordinates, int64 first_node, double origin, double step, double first,
      double radius, double rate, real constant, real linear, real square, int adds, real* __restrict__ out) {
    __shared__ Quad weights[DEPTH][ACROSS + 1], points[DEPTH][ACROSS + 1];  // odd lengths spread stores over banks
    __shared__ double positions[BLOCK];
    constexpr int NODE_THREADS = LAST ? ACROSS : DOWN, LINE_THREADS = LAST ? DOWN : ACROSS;

    // Unless LAST, a block's lines lie side by side in one plane.
    const int64 lines = LAST ? outer : inner;
    int64 plane = first_block + blockIdx.x;
    const int64 line = take_digit(plane, pieces(lines, BLOCK)) * BLOCK, node = take_digit(plane, pieces(count, BLOCK)) * BLOCK;
    const int lines_left = lesser<int64>(lines - line, BLOCK), nodes_left = lesser<int64>(count - node, BLOCK);
    const int thread = threadIdx.x, across = thread % ACROSS, down = thread / ACROSS, own = thread % BLOCK;
    if (thread < BLOCK) {
        const int64 i = node + lesser(thread, nodes_left - 1);
        positions[thread] = ((coordinates ? coordinates[i] : double(first_node + i)) - origin) / step - first;
    }
    __syncthreads();
    const int64 begin = int64(fmin(fmax(-floor(radius - positions[0]), 0.0), double(length)));
    const int64 end = int64(fmax(fmin(floor(positions[BLOCK - 1] + radius) + 1, double(length)), 0.0));
    lattice += LAST ? line * length : plane * length * inner + line;

    real sums[8][4] = {};
    for (int64 top = begin; top < end; top += DEPTH) {
        const int steps = lesser<int64>(end - top, DEPTH);
        const double offset = double(top + thread / BLOCK) - positions[own];
#pragma unroll 4
        for (int i = 0; i < 8; ++i) {
            const int k = thread / BLOCK + 2 * i;
            const double exact = offset + 2 * i;
            const real u = real(exact), weight = decay(real(rate * exact * exact)) * (constant + u * (linear + u * square));
            entry<NODE_THREADS>(weights[k], own) = fabs(exact) <= radius ? weight : 0;
            const int tap = LAST ? across : k, j = LAST ? down + DOWN * i : own;
            const bool inside = tap < steps && j < lines_left;
            entry<LINE_THREADS>(points[tap], j) = inside ? lattice[LAST ? j * length + top + tap : (top + tap) * inner + j] : 0;
        }
        __syncthreads();  // the panels are full
#pragma unroll UNROLL
        for (int k = 0; k < DEPTH; ++k) {
            const Quad* const rows = LAST ? points[k] : weights[k];
            const Quad u[2] = {rows[down], rows[down + DOWN]}, v = (LAST ? weights[k] : points[k])[across];
#pragma unroll
            for (int r = 0; r < 8; ++r)
#pragma unroll
                for (int c = 0; c < 4; ++c) sums[r][c] = fma(u[r / 4].at[r % 4], v.at[c], sums[r][c]);
        }
        __syncthreads();  // the panels are spent
    }

    const int64 pitch = LAST ? count : inner;
    const int rows_left = (LAST ? lines_left : nodes_left) - down, columns_left = (LAST ? nodes_left : lines_left) - across;
    out += (LAST ? line * count + node : (plane * count + node) * inner + line) + down * pitch + across;
#pragma unroll
    for (int r = 0; r < 8; ++r)
#pragma unroll
        for (int c = 0; c < 4; ++c)
            if (r * DOWN < rows_left && c * ACROSS < columns_left) {
                real* const place = out + r * DOWN * pitch + c * ACROSS;
                *place = sums[r][c] + (adds ? *place : 0);
            }
}
