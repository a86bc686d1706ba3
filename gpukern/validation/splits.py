"""The one way to split samples: label those that are held out together, and deal the labels into folds."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from gpukern.engine.flat import lifted
from gpukern.geometry.spaces import Geometry, length_units
from gpukern.io.samples import Samples
from gpukern.kernels.base import distance_per_axis
from gpukern.sizes import some_rows
from gpukern.validation.bandwidth.selection import check_cv, check_scheme, numbered_groups
from gpukern.validation.gaps import Fold, gap_folds
from gpukern.validation.spacing import (
    RULES,
    block_labels,
    gap_blocks,
    gathered_about,
    laid_flat,
    spacing_of,
    units_of,
)
from gpukern.validation.twins import centroids, find_twins

#: Past so many samples an error is not measured unasked, and their spacing is judged from so many.
MANY_SAMPLES = 200_000


@dataclass(frozen=True)
class Split:
    #: A number from 0 for each sample, which those that are held out together share.
    labels: np.ndarray
    #: What they stand for: ``"loo"`` (a sample and its twins), ``"groups"`` or ``"blocks"``.
    cv: str
    block_size: tuple[float, ...] | None = None

    @classmethod
    def by_place(cls, samples: Samples, geometry: Geometry | None) -> Split:
        twins = find_twins(gathered_about(geometry, samples.points), np.nan_to_num(samples.values))
        return cls(twins.labels(len(samples)), "loo")

    @classmethod
    def by_blocks(
        cls,
        samples: Samples,
        geometry: Geometry | None,
        side: Any,
        least: int = 1,
        together: Split | None = None,
    ) -> Split:
        """With no ``side``, blocks are as wide as the samples' gaps, if that leaves at ``least`` so many.

        Samples that share a label in ``together`` go with the block of their centroid.
        """
        flat, dim = laid_flat(geometry, samples.points), samples.dim
        added, places = flat.shape[1] - dim, slice(None) if together is None else together.labels
        if side is None:
            unit = units_of(some := flat[some_rows(len(flat), MANY_SAMPLES)], added)
            sides = gap_blocks(flat, unit, spacing_of(some, unit), added) / np.c_[[1, 2, 4, 8]]
        else:
            units = length_units(geometry, samples.legend.units, dim)
            sides = lifted(distance_per_axis("block_size", side, dim, units), dim + added)[None]
        flat = flat if together is None else centroids(flat, together.labels)
        for side in sides:
            if (labels := block_labels(flat, side)).max() + 1 >= least:
                break
        return cls(labels[places], "blocks", tuple(side[added:].tolist()))

    @property
    def count(self) -> int:
        return int(self.labels.max()) + 1

    @property
    def places(self) -> int | None:
        """If samples have twins, how many stations or stretches of track they come to."""
        return self.count if self.cv == "loo" and self.count < len(self.labels) else None

    def folds(self, count: int, rows: np.ndarray, most: int, enough: float) -> list[Fold]:
        """Of ``count`` folds, as many as score ``enough`` of the ``rows``. One scores at ``most`` so many."""
        fold_of = (np.random.default_rng(0).permutation(self.count) % count)[self.labels]
        folds: list[Fold] = []
        for number in range(count):
            own = rows[fold_of[rows] == number]
            if len(own) and sum(len(fold.scored) for fold in folds) < enough:
                scored = own[some_rows(len(own), most)]
                folds.append(Fold(fold_of == number, scored, np.ones(len(scored))))
        return folds


def folds_like_nodes(
    samples: Samples, geometry: Geometry | None, nodes: np.ndarray, lengths: np.ndarray | None
) -> list[Fold]:
    """Folds whose held-out samples are as far from the rest as ``nodes`` are. ``lengths`` count alike."""
    has_value = ~np.isnan(samples.values).all(axis=1)
    rows = np.flatnonzero(has_value if samples.weights is None else has_value & (samples.weights > 0))
    counted = samples.take(rows)
    flat = laid_flat(geometry, np.vstack([counted.points, nodes]))
    lengths = None if lengths is None else lifted(lengths, flat.shape[1])
    folds, twins = [], Split.by_place(counted, geometry).labels
    for held, scored, weights in gap_folds(flat[: len(rows)], flat[len(rows) :], twins, lengths):
        is_held = np.zeros(len(samples), bool)
        is_held[rows[held]] = True
        folds.append(Fold(is_held, rows[scored], weights))
    return folds


@dataclass(frozen=True)
class HoldOut:
    """A grid model's arguments that say how samples are held out, and whether its error is to be measured."""

    cv: str = "auto"
    block_size: Any = None
    assess: bool | None = None
    #: Those of a fit. Only whether there are any matters here: the samples carry them.
    groups: Any = None

    @property
    def search_scheme(self) -> str:
        """That by which a bandwidth is chosen."""
        if self.cv not in ("auto", "loo"):
            return self.cv
        return "loo" if self.groups is None else "groups"

    @property
    def is_like_nodes(self) -> bool:
        """Whether the error is measured across gaps like the map's. A rule of thumb holds nothing out."""
        return self.groups is None and self.cv in ("auto", *RULES)

    @property
    def is_asked_for(self) -> bool:
        return bool(self.search_scheme in ("groups", "blocks") if self.assess is None else self.assess)

    def check(self) -> None:
        if not isinstance(self.assess, bool | np.bool_ | None):
            raise TypeError(f"assess must be True or False, not {self.assess!r}")
        check_cv(self.search_scheme)
        check_scheme(self.search_scheme, self.groups, self.block_size)

    def split(self, samples: Samples, geometry: Geometry | None, searched_side: Any = None) -> Split:
        """Blocks have the side that a search has used, if one has."""
        if self.search_scheme == "groups":
            return Split(numbered_groups(samples.groups, len(samples)), "groups")
        if self.search_scheme == "blocks":
            return Split.by_blocks(samples, geometry, searched_side or self.block_size)
        return Split.by_place(samples, geometry)
