// lattice[p, c, z, y, x] += Σ_j values[j, c] w(z - z_j) w(y - y_j) w(x - x_j), over share p of the samples.
//
// A block owns one TILE_Z x TILE_Y x TILE_X tile of the lattice, for COLUMNS columns and one share, so
// nothing is atomic and the order of additions is fixed. It reads the samples of every cell (cells.cu)
// from which a footprint can reach the tile: order[bounds[cell]:bounds[cell + 1]]. STAGE at a time, their
// weights along each axis of the tile go to shared memory. A thread owns 4 consecutive points along x.
//
// If TERMS is not 0, the stencil is a protocol.RadialStencil, and what is staged along each axis is its share
// of r². `numbers` holds its scales and then its polynomial, or else the rate of a protocol.Stencil.
// POLE is the whole part of its power, and FRACTION whether there is more. Its `pole_numbers` then come last.
//
// positions (n, DIM) and values (n, columns) are C-contiguous. Strides are in entries; x's is 1.
#include "footprint.cuh"

constexpr int QUADS = (TILE_X + (DIM > 1) * TILE_Y + (DIM > 2) * TILE_Z) / 4;
constexpr int QUAD_Y = TILE_X / 4, QUAD_Z = QUAD_Y + TILE_Y / 4;  // where those axes' weights start
static_assert(4 * THREADS == TILE_Z * TILE_Y * TILE_X, "a thread owns four points");

// One axis of a block's tile.
struct Span {
    int64 start, cells, first_cell, last_cell;

    INLINE Span(int64& block, int64 size, int tile, int width)
        : start(take_digit(block, pieces(size, tile)) * tile), cells(pieces(size, CELL)),
          first_cell(start < width ? 0 : (start - width + 1) / CELL),
          last_cell(lesser((start + tile - 1) / CELL, cells - 1)) {}
};

template <int TILE> INLINE void write_weights(Quad* out, double position, int64 start, int width, real number) {
    const Footprint footprint(position);
    const real way_to_next = real(floor(position) + 1 - position);
    const int lead = int(start - footprint.first(width));
#pragma unroll 4
    for (int q = 0; q < TILE / 4; ++q) {
        Quad weights;
#pragma unroll
        for (int i = 0; i < 4; ++i) {
            const int step = lead + 4 * q + i;
            // Beside a pole, a short way to the next lattice point must keep its digits.
            const bool is_next = POLE && step == width / 2;
            const real scaled = (is_next ? way_to_next : footprint.distance(step, width)) * number;
            if constexpr (TERMS) weights.at[i] = scaled * scaled;
            else weights.at[i] = step >= 0 && step < width ? footprint.weight(step, width, number) : 0;
        }
        out[q] = weights;
    }
}

// From the last axis's shares of r², and the `others`. In double, all the terms would not fit in registers.
INLINE Quad radial_weights(const Quad& shares, real others, const real* __restrict__ polynomial) {
    constexpr int TOGETHER = sizeof(real) == 4 && TERMS ? TERMS : 2;
    Quad t, totals = {};
#pragma unroll
    for (int i = 0; i < 4; ++i) t.at[i] = 2 * fmin(sqrt(shares.at[i] + others), real(1)) - 1;
#pragma unroll TOGETHER
    for (int term = TERMS - 1; term >= 0; --term)
#pragma unroll
        for (int i = 0; i < 4; ++i) totals.at[i] = fma(totals.at[i], t.at[i], polynomial[term]);
#pragma unroll
    for (int i = 0; i < 4; ++i) totals.at[i] *= (1 - t.at[i]) * real(0.5);
    if constexpr (POLE > 0) {
#pragma unroll
        for (int i = 0; i < 4; ++i) {
            const real square = fmin(fmax(shares.at[i] + others, polynomial[TERMS]), real(1));
            const real root = FRACTION && square < 1 ? decay(-log2(square) * polynomial[TERMS + 1]) : real(1);
            real below = POLE % 2 ? root * sqrt(square) : root;
#pragma unroll
            for (int times = 0; times < POLE / 2; ++times) below *= square;
            totals.at[i] = fma(totals.at[i], root, 1 - root) / below;
        }
    }
    return totals;
}

extern "C" __global__ void __launch_bounds__(THREADS, RESIDENT)
scatter(int64 first_block, int width, const real* __restrict__ numbers, const double* __restrict__ positions,
        const real* __restrict__ values, int columns, const int64* __restrict__ order,
        const int64* __restrict__ bounds, int shares, real* __restrict__ lattice, int64 size_z, int64 size_y,
        int64 size_x, int64 stride_share, int64 stride_column, int64 stride_z, int64 stride_y) {
    __shared__ Quad weights[STAGE][QUADS | 1];  // the odd length spreads stores over banks
    __shared__ real staged[STAGE][COLUMNS];

    int64 share = first_block + blockIdx.x;
    const Span x(share, size_x, TILE_X, width), y(share, size_y, TILE_Y, width), z(share, size_z, TILE_Z, width);
    const int first_column = take_digit(share, pieces(columns, COLUMNS)) * COLUMNS;
    const int thread = threadIdx.x, quad = thread % QUAD_Y, j_y = thread / QUAD_Y % TILE_Y, j_z = thread / QUAD_Y / TILE_Y;

    const auto number = [&](int from_last) { return numbers[TERMS ? DIM - from_last : 0]; };

    Sum sums[COLUMNS][4];
    bool touched = false;
    for (int64 cell_z = z.first_cell; cell_z <= z.last_cell; ++cell_z)
        for (int64 cell_y = y.first_cell; cell_y <= y.last_cell; ++cell_y) {
            const int64* const line = bounds + (cell_z * y.cells + cell_y) * x.cells;
            const int64 low = line[x.first_cell], high = line[x.last_cell + 1];
            for (int64 first = low + share * STAGE; first < high; first += int64(shares) * STAGE) {
                const int count = lesser<int64>(STAGE, high - first);
                touched = true;
                for (int j = thread; j < count; j += THREADS) {
                    const int64 sample = order[first + j];
                    const double* const past = positions + (sample + 1) * DIM;
                    write_weights<TILE_X>(weights[j], past[-1], x.start, width, number(1));
                    if constexpr (DIM > 1) write_weights<TILE_Y>(weights[j] + QUAD_Y, past[-2], y.start, width, number(2));
                    if constexpr (DIM > 2) write_weights<TILE_Z>(weights[j] + QUAD_Z, past[-3], z.start, width, number(3));
#pragma unroll
                    for (int c = 0; c < COLUMNS; ++c)
                        staged[j][c] = values[sample * columns + lesser(first_column + c, columns - 1)];
                }
                __syncthreads();  // the stage is full
#pragma unroll UNROLL
                for (int j = 0; j < count; ++j) {
                    Quad along = weights[j][quad];
                    const real none = TERMS ? 0 : 1, on_y = DIM > 1 ? weights[j][QUAD_Y + j_y / 4].at[j_y % 4] : none;
                    const real on_z = DIM > 2 ? weights[j][QUAD_Z + j_z / 4].at[j_z % 4] : none;
                    const real others = TERMS ? 1 : on_y * on_z;
                    if constexpr (TERMS) along = radial_weights(along, on_y + on_z, numbers + DIM);
#pragma unroll
                    for (int c = 0; c < COLUMNS; ++c)
#pragma unroll
                        for (int i = 0; i < 4; ++i) sums[c][i].add(others * staged[j][c], along.at[i]);
                }
#pragma unroll
                for (int i = 0; i < 4 * COLUMNS; ++i) sums[i / 4][i % 4].fold();
                __syncthreads();  // the stage is spent
            }
        }

    const int64 at_z = z.start + j_z, at_y = y.start + j_y, at_x = x.start + 4 * quad;
    if (!touched || at_z >= size_z || at_y >= size_y) return;
    lattice += share * stride_share + first_column * stride_column + at_z * stride_z + at_y * stride_y + at_x;
#pragma unroll
    for (int c = 0; c < COLUMNS; ++c)
#pragma unroll
        for (int i = 0; i < 4; ++i)
            if (first_column + c < columns && at_x + i < size_x) lattice[c * stride_column + i] += sums[c][i].value();
}
