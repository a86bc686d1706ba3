"""Which fields are kriged from one factorisation, although they lack different stations."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence

import numpy as np

from gpukern import costs
from gpukern.kriging.model import HELD_BYTES

#: The share of the stations that a field may lack. Its variance costs the square of their number at each
#: node, which at a fifth of 1,000 is about what its own patches would.
_MOST_MISSING = 0.2
#: Seconds that a model in patches takes whatever its nodes, with its refits for the held-out error.
_MODEL_SECONDS = 2.0
#: For each pair of stations: the bytes at the peak of a shared fit, and the fits' work in nodes per station.
_PAIR_BYTES, _FITS = 32, 10


def is_worth_sharing(stations: int, models: int, nodes: int, memory: int) -> bool:
    """In place of so many ``models`` in patches. A node needs two products with the stations' factor."""
    shared = 2 * costs.KRIGING_PAIR * stations**2 * (nodes + _FITS * stations)
    apart = models * (_MODEL_SECONDS + nodes * costs.KRIGING_NODE)
    return shared < apart and _PAIR_BYTES * stations**2 <= max(memory, models * stations * HELD_BYTES)


def _with_few_missing(has: np.ndarray) -> np.ndarray:
    """Which columns of the mask lack few of the stations that they have between them."""
    usual = has.mean(axis=1) >= 0.5
    # One with many stations of its own would make all the others lack many.
    near = (has != usual[:, None]).sum(axis=0) <= _MOST_MISSING * usual.sum()
    return near & (has.sum(axis=0) >= (1 - _MOST_MISSING) * has[:, near].any(axis=1).sum())


def shared_sets(
    sets: Sequence[list[int]],
    has: np.ndarray,
    kinds: Sequence[Hashable],
    is_worth: Callable[[int, int], bool],
) -> list[list[int]]:
    """The ``sets`` of columns with the same stations, after those of one kind have left to share a model.

    ``has`` is the mask of readings, (stations, columns). ``is_worth`` takes the stations and the sets
    replaced.
    """
    set_of = {column: number for number, columns in enumerate(sets) for column in columns}
    alike: dict[Hashable, list[int]] = {}
    for column, kind in enumerate(kinds):
        alike.setdefault(kind, []).append(column)
    shared = []
    for columns in alike.values():
        columns = np.compress(_with_few_missing(has[:, columns]), columns).tolist()
        models = len({set_of[column] for column in columns})
        if models > 1 and is_worth(int(has[:, columns].any(axis=1).sum()), models):
            shared.append(columns)
    taken = {column for columns in shared for column in columns}
    left = ([column for column in columns if column not in taken] for columns in sets)
    return sorted([*shared, *filter(None, left)])
