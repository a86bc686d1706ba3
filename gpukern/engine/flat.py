"""Sites between which a geometry's distances are plain ones.

On a sphere, or at an angle, the samples and the rows move to a chart. Along a period they stay, and the
samples are repeated a period away, as *images*.
"""

from __future__ import annotations

import numpy as np

from gpukern.backends.protocol import Backend
from gpukern.engine.problem import Sites
from gpukern.engine.rows import PlacedNodes, Where, module_of
from gpukern.geometry.charts import Globe, Turn
from gpukern.geometry.grid import Grid
from gpukern.geometry.spaces import Geometry, Sphere


def on_chart(backend: Backend, sites: Sites, chart: Turn | Globe) -> Sites:
    """A grid's nodes then come in one line."""

    def placed(points: Where) -> Where:
        centre = sites.box.mean(axis=0)
        if isinstance(points, Grid):
            return PlacedNodes(points, chart, centre, range(points.size))
        return chart.placed(module_of(backend, points), points, centre)

    def made() -> Sites:
        samples = placed(sites.samples)
        return Sites(samples if sites.where is sites.samples else placed(sites.where), samples)

    return sites.derived((chart, backend.on_host), made)


def in_one_period(backend: Backend, sites: Sites, geometry: Geometry) -> Sites:
    """With the samples, and any scattered points, within half a period of the middle of the rows."""

    def moved(points: Where) -> Where:
        if isinstance(points, Grid):
            return points
        return geometry.about(module_of(backend, points), points, sites.row_box.mean(axis=0))

    return sites.derived((geometry, backend.on_host), lambda: Sites(moved(sites.where), moved(sites.samples)))


class Images(Sites):
    """Sites whose samples are images. ``origins`` says which sample each is of, and never falls."""

    def __init__(
        self, backend: Backend, sites: Sites, periods: dict[int, float], margins: np.ndarray
    ) -> None:
        xp, samples = module_of(backend, sites.samples), sites.samples
        self.origins = xp.arange(len(samples))
        for (axis, period), margin in zip(periods.items(), margins.tolist(), strict=True):
            start, stop = (sites.row_box[:, axis] + [-margin, margin]).tolist()
            turns = xp.ceil((start - samples[:, axis : axis + 1]) / period) + xp.arange(
                int((stop - start) / period) + 1
            )
            places = samples[:, axis : axis + 1] + turns * period
            # A sample's first image stays even where it is beyond the margin, so that there is always one.
            index, turn = xp.nonzero((places <= stop) | (turns == turns[:, :1]))
            samples, self.origins = samples[index], self.origins[index]
            samples[:, axis] = places[index, turn]
        super().__init__(sites.where, samples)


def with_images(backend: Backend, sites: Sites, geometry: Geometry, reach: np.ndarray) -> Images:
    """With each image within ``reach`` of the rows, per axis, that may be the nearest of its sample."""
    periods = geometry.periods(len(reach))
    margins = np.array([min(reach[axis], period / 2) * (1 + 1e-9) for axis, period in periods.items()])
    inner = in_one_period(backend, sites, geometry)
    return inner.derived(margins.tobytes(), lambda: Images(backend, inner, periods, margins))


def for_search(backend: Backend, sites: Sites, geometry: Geometry | None, reach: np.ndarray) -> Sites:
    """Sites in which to look for the samples within ``reach`` of each row."""
    if isinstance(geometry, Sphere):
        return on_chart(backend, sites, Globe(geometry.radius))
    return sites if geometry is None else with_images(backend, sites, geometry, reach)


def lifted(lengths: np.ndarray, dim: int) -> np.ndarray:
    """A length for each axis, as one for each of a chart's ``dim``: a sphere's two coordinates make three."""
    return lengths if len(lengths) == dim else np.r_[lengths[0], lengths]
