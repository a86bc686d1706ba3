// One point's nearest samples so far: its row of a Found in gpukern/backends/neighbours.py.
#include "numbers.cuh"

struct Found {
    double* squared;
    int64* index;
    const int64* indices;  // of the samples
    int last, empty;       // places after `empty` are not yet taken
    double bound;
    bool any_will_do = false;

    INLINE Found(double* all_squared, int64* all_index, int64 row, int places, const int64* indices)
        : squared(all_squared + row * places), index(all_index + row * places), indices(indices), last(places - 1),
          empty(index[0] < 0 ? 0 : last), bound(squared[last]) {}

    INLINE bool wants(double distance) const { return distance <= bound; }

    // As unsigned, the -1 of an empty place comes last.
    INLINE bool precedes(double distance, unsigned long long own, int place) const {
        return distance < squared[place] || (distance == squared[place] && own < (unsigned long long)index[place]);
    }

    INLINE void take(int64 sample, double distance) {
        const int64 own = indices[sample];
        int place = empty;
        if (!precedes(distance, own, place)) return;
#pragma unroll 1
        for (; place && precedes(distance, own, place - 1); --place)
            squared[place] = squared[place - 1], index[place] = index[place - 1];
        squared[place] = distance, index[place] = own;
        bound = any_will_do ? -1 : squared[last], empty = lesser(empty + 1, last);
    }
};
