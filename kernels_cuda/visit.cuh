// What one block of a reduction owns: BLOCK rows, one chunk of the sums, and one share of the samples
// that those rows meet. Blocks of rows run fastest, so that blocks in flight read the same samples.
//
// With runs, the samples that a block of rows meets are its runs laid end to end: run r covers the
// positions before[r] to before[r + 1], and starts at sample starts[r]. So short runs still fill a stage.
#include "numbers.cuh"

// The shift of a sum with no terms: protocol.no_shift.
[[maybe_unused]] constexpr real NO_SHIFT = real(sizeof(real) == 4 ? 3.4028234663852886e38 / 4 : 1.7976931348623157e308 / 4);

struct Visit {
    int64 first_row, begin, end;  // begin and end are positions
    int chunk, share, first_run, last_run;
    const int64 *before, *starts;

    INLINE Visit(int64 block, int64 rows, int64 samples, int chunks, int shares, const int64* offsets,
                 const int64* before, const int64* starts)
        : first_run(0), last_run(0), before(before), starts(starts) {
        const int64 row_block = take_digit(block, pieces(rows, BLOCK));
        first_row = row_block * BLOCK;
        chunk = take_digit(block, chunks);
        share = block;
        int64 low = 0, high = samples;
        if (offsets) {
            first_run = offsets[row_block];
            last_run = offsets[row_block + 1] - 1;
            low = before[first_run];
            high = before[last_run + 1];
        }
        const int64 length = pieces(high - low, shares);
        begin = low + share * length;
        end = lesser(begin + length, high);
    }

    INLINE int64 sample(int64 position) const {
        if (!before) return position;
        const int run = last_at_most(before, first_run, last_run, position);
        return starts[run] + (position - before[run]);
    }
};

// Lowers `level`, the whole number that a row's running sums are shifted by, to take in `depth`, and
// returns what to scale the sums by. That is a power of two, so any number of rescalings lose nothing.
INLINE real descend(real& level, real depth) {
    const real lower = lesser(level, floor(depth)), factor = decay(level - lower);
    level = lower;
    return factor;
}
