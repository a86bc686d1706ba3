"""The places within each cell of a grid over which its mean is taken."""

from __future__ import annotations

import itertools
from collections.abc import Callable
from typing import cast

import numpy as np

from gpukern.backends.protocol import Array, Backend
from gpukern.engine.job import Job
from gpukern.engine.rows import Where
from gpukern.geometry.charts import DEGREE
from gpukern.geometry.grid import Grid
from gpukern.geometry.spaces import Sphere
from gpukern.kriging.covariance import Covariance
from gpukern.kriging.holding import HOST
from gpukern.kriging.posterior import Posterior, Query, QueryTile
from gpukern.sizes import pieces

SUPPORTS = ("point", "cell")
#: By the axes of a cell: the fewest nodes along each, and those in a posterior's `reach`. The latter put some
#: twenty nodes to a sample, which gives the standard error of an exponential field to about 2%.
_FEWEST, _IN_A_REACH = {1: 8, 2: 3, 3: 2}, {1: 200, 2: 14, 3: 5.5}
#: Nodes for each unit of the narrowest term's features, and the most along an axis for its sake.
_IN_A_UNIT, _MOST_FOR_A_TERM = 1.5, {1: 128, 2: 12, 3: 6}
#: The most nodes in a cell. Tight clusters get no more than so many for each sample of the whole grid.
_MOST, _MOST_A_SAMPLE = 1 << 15, 256


def is_of_cells(support: str, where: Where) -> bool:
    if not (isinstance(support, str) and support in SUPPORTS):
        raise ValueError(f"`support` must be 'point' or 'cell', not {support!r}")
    if support == "cell" and not isinstance(where, Grid):
        raise ValueError("`support='cell'` needs a Grid, since points have no cells")
    if support == "cell" and np.count_nonzero(where.resolution) not in _FEWEST:
        raise ValueError(f"`support='cell'` needs cells of one to three axes, not those of {where!r}")
    return support == "cell"


class CellNodes:
    """A cell is one step wide about a node of the query's grid, and is cut into equal parts with a node each.

    They depend on the whole grid, and not on the window of it.
    """

    def __init__(self, job: Job, posterior: Posterior, query: Query) -> None:
        grid, self._space = cast(Grid, query.where), query.space
        self.on_sphere = self._space is not None and isinstance(self._space.geometry, Sphere)
        steps = np.array(grid.resolution)
        lengths, dim = (
            steps * (1 if self._space is None else self._space.unit_lengths),
            int((steps > 0).sum()),
        )
        covariance, centre = Covariance(HOST, posterior.kernel, posterior.centre), posterior.centre
        ends = covariance.features(centre + lengths[:, None] * np.eye(grid.ndim, len(centre)))
        ends -= covariance.features(centre[None])
        terms = itertools.starmap(slice, itertools.pairwise(covariance.program.offsets))
        widths = np.max([np.linalg.norm(ends[:, term], axis=1) for term in terms], axis=0)
        counts = np.maximum(_IN_A_REACH[dim] * lengths / posterior.reach(job)[: grid.ndim], 1)
        cells = np.prod([float(axis.total) for axis in grid.definition])
        most = min(_MOST_A_SAMPLE * posterior.count / cells, _MOST)
        counts *= min(most / counts.prod(), 1) ** (1 / max(int((counts > 1).sum()), 1))
        counts = np.maximum(counts, np.clip(_IN_A_UNIT * widths, _FEWEST[dim], _MOST_FOR_A_TERM[dim]))
        counts = np.where(steps > 0, np.ceil(counts.round(6)), 1)
        along = [
            ((np.arange(count) + 0.5) / count - 0.5) * step for count, step in zip(counts, steps, strict=True)
        ]
        self._offsets = np.stack(np.meshgrid(*along, indexing="ij"), axis=-1).reshape(-1, grid.ndim)

    def __len__(self) -> int:
        return len(self._offsets)

    def within(self, backend: Backend, cells: QueryTile, part: slice) -> tuple[QueryTile, Array]:
        """A ``part`` of the nodes of some cells, with the cells running fastest; and their areas (part,
        cells)."""
        xp, count = backend.xp, part.stop - part.start
        places = backend.upload(self._offsets[part])[:, None] + cells.places
        areas = xp.ones(places.shape[:2])
        if self.on_sphere:
            places[..., 1] = places[..., 1].clip(-90, 90)
            areas = xp.cos(places[..., 1] * DEGREE)
        places = places.reshape(-1, places.shape[2])
        points = places if self._space is None else self._space.placed(xp, places)
        covariates = None if cells.covariates is None else xp.tile(cells.covariates, (count, 1))
        return QueryTile(None, (len(points),), points, points, places, covariates), areas

    def means(self, job: Job, cells: QueryTile, function: Callable[[QueryTile], Array], most: int) -> Array:
        """Over each of the ``cells``, of a ``function`` that gives (lines, n) for at most about so many
        nodes."""
        total = area = 0
        for part in pieces(len(self), max(most // len(cells.places), 1)):
            nodes, areas = self.within(job.backend, cells, part)
            lines = function(nodes).reshape(-1, *areas.shape)
            total, area = (
                total + (lines * areas if self.on_sphere else lines).sum(axis=1),
                area + areas.sum(axis=0),
            )
            job.advance()
        return total / area
