"""Lines as samples: contours, shorelines and breaklines, which the map passes through.

A line is sampled twice. Samples a cell apart say almost the same as their neighbours, and would have any
search find a smooth field with no noise. So the kernel is chosen from *sparse* samples, about as far apart as
the data are, and the map is then made from *dense* ones. The held-out error is never that of a sample whose
own line stays in.
"""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np

from gpukern.geometry import polylines
from gpukern.geometry.grid import Grid
from gpukern.geometry.spaces import Sphere
from gpukern.io.layers import Layer
from gpukern.io.samples import Samples
from gpukern.maps.chain import Draft
from gpukern.maps.interpolators.base import Interpolator
from gpukern.maps.parts import Need, Wants
from gpukern.maps.route import Route
from gpukern.maps.specification import Specification
from gpukern.maps.steps.base import Step
from gpukern.maps.survey import Survey
from gpukern.operations.arguments import ShowProgress
from gpukern.scale.source import Source
from gpukern.scale.surface import Surface

if TYPE_CHECKING:
    from gpukern.io.read.lines import LineSamples

LINES_NEED = Need(Wants.ALL_SAMPLES, "a layer of lines")
#: Sparse samples are made closer if they and the points would be too few to choose a kernel from.
_FEWEST_SPARSE = 50
#: Fewer points than this say little of the map's error, and whole lines are held out with them.
_FEWEST_SCORED = 10
#: Lines are dense up to so many cells beyond the grid, and sparse farther off.
_MARGIN_CELLS = 8


def _takes_lines(step: Step) -> bool:
    """A step that judges or regroups rows is for the points alone."""
    return step.changes_values or all(need.wants is not Wants.ALL_SAMPLES for need in step.needs)


def _bare(samples: Samples) -> Samples:
    return Samples(samples.points, samples.values, None, samples.legend)


@dataclass(frozen=True)
class PointsAndLines:
    """Any ``points``, which have been through the steps, and the vertices of some ``layers``, which have not.

    The layers have the columns and the CRS that the points came with.
    """

    spec: Specification
    points: Samples
    layers: Sequence[LineSamples]

    @classmethod
    def of(cls, spec: Specification, points: Samples | None, layers: Sequence[LineSamples]) -> PointsAndLines:
        """Fit the steps to the points. One that changes values must also see those of the lines."""
        steps, vertices = [], list[Samples](layers)
        for step in spec.steps:
            lines = Samples.joined(list(map(_bare, vertices)))
            if points is None:
                taught = lines
            elif step.changes_values:
                taught = Samples.joined([_bare(points), _like(points, lines)])
            else:
                taught = points
            steps.append(step := step.fitted(taught, spec.settings_for(taught.legend)))
            points = None if points is None else step.forward(points)
            if points is None or _takes_lines(step):
                vertices = list(map(step.forward, vertices))
        points = _bare(vertices[0]).take(slice(0)) if points is None else points
        return cls(spec.replace(steps=tuple(steps)), points, layers)

    def _mapped(self, layers: Sequence[Samples]) -> Samples:
        """Through the steps, and with a number for each line of all the layers."""
        parts, count = [], 0
        for own in layers:
            lines = own.further["line"] + count
            for step in filter(_takes_lines, self.spec.steps):
                own = step.forward(own)
            parts.append(_like(self.points, _bare(own)).replace(further={"line": lines}))
            count = lines.max() + 1
        return Samples.joined(parts)

    def _with_points(self, lines: Samples, share: float = 1.0) -> Samples:
        """Each of the lines' samples weighs a ``share`` of what the usual point does."""
        points = self.points
        weights = np.ones(len(points)) if points.weights is None else points.weights
        usual = np.median(weights[weights > 0]) if len(points) else 1.0
        further = {"line": np.r_[np.full(len(points), -1), lines.further["line"]]}
        if points.groups is not None:
            groups = np.unique(points.groups, return_inverse=True)[1]
            further["groups"] = np.r_[groups, groups.max() + 1 + lines.further["line"]]
        is_even = points.weights is None and (share == 1 or not len(points))
        return Samples(
            np.concatenate([points.points, lines.points]),
            np.concatenate([points.values, lines.values]),
            None if is_even else np.r_[weights, np.full(len(lines), usual * share)],
            points.legend,
            further,
        )

    @property
    def vertices(self) -> Samples:
        """And the points."""
        return self._with_points(self._mapped(self.layers))

    def _sparse_cell(self) -> np.ndarray:
        """The step along each axis at which the lines' samples and the points would be evenly spread.

        With n points and lines of length L in an area A, the step s has n + L / s = A / s².
        """
        places = np.concatenate([self.points.counted().points, *(own.points for own in self.layers)])
        count, scale = len(self.points.counted()), np.ones(2)
        geometry = self.spec.settings_for(self.points.legend)["geometry"]
        box = np.array([places.min(0), places.max(0)]).T if geometry is None else geometry.box(places)
        if isinstance(geometry, Sphere):
            scale[0] = max(math.cos(math.radians(box[1].mean())), 0.01)
        area = float(np.prod(np.ptp(box, axis=1) * scale))
        length = sum(
            polylines.segment_lengths(own.points * scale, own.further["line"]).sum() for own in self.layers
        )
        if not length:
            raise ValueError(f"{self.layers[0].label}: its lines have no length")
        step = 2 * area / (length + math.sqrt(length**2 + 4 * count * area)) or length / max(count, 1)
        step = min(step, length / max(_FEWEST_SPARSE - count, 1))
        return step / scale

    def _sparse(self, cell: np.ndarray) -> Samples:
        def of_layer(own: LineSamples) -> Samples:
            steps = polylines.segment_lengths(own.points / cell, lines := own.further["line"])
            return own.at(polylines.evenly_along(steps, lines, with_ends=False))

        return self._mapped(list(map(of_layer, self.layers)))

    def _relevant(self, sparse: Samples) -> Samples:
        """A country's coast must not choose the kernel for the map of one bay that has been surveyed."""
        layout, points = self.spec.layout, self.points.points
        if len(points) < _FEWEST_SPARSE or (layout.bounds is None and layout.like is None):
            return sparse
        low, high = points.min(axis=0), points.max(axis=0)
        return sparse.take((np.abs(sparse.points - (low + high) / 2) <= 2 * (high - low).max()).all(axis=1))

    def _dense(self, grid: Grid, sparse_cell: np.ndarray) -> tuple[Samples, float]:
        """A cell apart; and about how many of them a sparse sample stands for."""
        cell = np.where(np.array(grid.shape) > 1, grid.resolution, sparse_cell)
        (low, high), parts = np.transpose(grid.extent), []
        geometry = self.spec.settings_for(self.points.legend)["geometry"]
        for own in self.layers:
            # Long segments are cut, so that only the part of one that is near the grid is dense.
            steps = polylines.segment_lengths(own.points / np.maximum(cell, sparse_cell), own.further["line"])
            own = own.at(polylines.dividing(steps))
            lines, places = own.further["line"], self._mapped([own]).points
            places = places if geometry is None else geometry.about(np, places, (low + high) / 2)
            margin = _MARGIN_CELLS * cell + sparse_cell
            is_near = ((places >= low - margin) & (places <= high + margin)).all(axis=1)
            near, far = (
                polylines.segment_lengths(own.points / sides, lines)
                for sides in (cell, np.maximum(cell, sparse_cell))
            )
            steps = np.where(is_near[1:] | is_near[:-1], near, far)
            parts.append(_without_closing(own.at(polylines.evenly_along(steps, lines, with_ends=True))))
        return self._mapped(parts), max(math.sqrt(np.prod(sparse_cell / cell)), 1.0)

    def draft(self, route: Route, progress: ShowProgress, **options: Any) -> DraftWithLines:
        """``options`` are those of `Draft.of`."""
        sparse = self._sparse(sparse_cell := self._sparse_cell())
        vertices, thinned = self._mapped(self.layers), self._with_points(self._relevant(sparse))
        # A straight line has only its ends for vertices. On a sphere, its samples show which way it goes.
        outlined = self._with_points(Samples.joined([vertices, sparse]))
        first = Draft.of(self.spec, Source(outlined, searched=thinned), route, progress, **options)

        dense, crowding = self._dense(first.grid, sparse_cell)
        survey = first.survey.replace(source=Source(self._with_points(dense, 1 / crowding), searched=thinned))
        spec = first.spec.replace(
            interpolator=first.spec.interpolator.fit(survey, False),  # it has its kernel, and keeps it
            steps=tuple(step.on_grid(survey, first.grid) for step in first.spec.steps),
        )
        about = dict(first.about)
        if about.get("counts_") is not None:
            counted = self.points.counted() if len(self.points) else dense
            about["counts_"] = np.count_nonzero(~np.isnan(counted.values), axis=0)
        settled = vars(first.replace(spec=spec, survey=survey, about=about))
        return DraftWithLines(**settled, points=self.points, lines=dense)


def _like(points: Samples, lines: Samples) -> Samples:
    """With the points' columns: where a target has many fields, a line holds in every one."""
    each = points.values.shape[1] // lines.values.shape[1]
    return lines.replace(values=lines.values.repeat(each, axis=1), legend=points.legend)


def _without_closing(own: Samples) -> Samples:
    """A ring ends where it began, and that place is to count once."""
    (first, last), is_kept = polylines.ends_of(own.further["line"]), np.ones(len(own), bool)
    is_kept[last[np.isclose(own.points[first], own.points[last], rtol=1e-12, atol=0).all(axis=1)]] = False
    return own.take(is_kept)


@dataclass(frozen=True)
class DraftWithLines(Draft):
    """Its survey has the ``points`` and then the dense samples of the ``lines``."""

    points: Samples = field(kw_only=True)
    lines: Samples = field(kw_only=True)

    def assessed(self, is_cheap: bool = False) -> Draft:
        """At points that are held out while the lines stay. With few points or none, at whole lines."""
        samples, hold_out = self.survey.samples, self.spec.hold_out
        is_asked_for = hold_out.is_asked_for
        if len(self.points.counted() if len(self.points) else self.points) >= _FEWEST_SCORED:
            scored = self.points
        else:
            lines = samples.further["line"]
            groups = np.where(lines < 0, -1 - np.arange(len(lines)), lines)
            scored = samples.replace(further={"groups": groups})
            if hold_out.cv != "blocks":
                hold_out = dataclasses.replace(hold_out, cv="groups", groups=True)
            if not is_asked_for and not np.ptp(groups):
                return self.replace(about={**self.about, "held_out_": None})
        spec = self.spec.replace(
            interpolator=_AmongLines(self.spec.interpolator, self.survey), hold_out=hold_out
        )
        judged = Draft(spec, self.survey.replace(source=Source(scored)), self.grid, self.route, self.about)
        return self.replace(about=judged.assessed(is_cheap).about)


@dataclass(frozen=True)
class _AmongLines(Interpolator):
    """For a held-out error. It is shown only the first rows of the ``whole``, and the others always stay."""

    inner: Interpolator
    whole: Survey

    @property
    def is_given(self) -> bool:
        return self.inner.is_given

    @property
    def is_classic(self) -> bool:
        return self.inner.is_classic

    @property
    def layers(self) -> list[Layer]:
        return self.inner.layers

    def lengths(self, survey: Survey) -> np.ndarray | None:
        return self.inner.lengths(survey)

    def values_at(self, survey: Survey) -> Callable[[np.ndarray], np.ndarray]:
        return self.inner.values_at(survey.replace(source=self.whole.source))

    def without(self, survey: Survey, held: np.ndarray) -> Surface:
        whole = survey.replace(source=self.whole.source)
        return self.inner.without(whole, np.pad(held, (0, whole.source.count - len(held))))

    def each_held_out(self, survey: Survey, labels: np.ndarray, rows: np.ndarray) -> np.ndarray | None:
        whole = survey.replace(source=self.whole.source)
        others = labels.max() + 1 + np.arange(whole.source.count - len(labels))
        return self.inner.each_held_out(whole, np.r_[labels, others], rows)
