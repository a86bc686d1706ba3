"""``covariates``: samples and nodes get the values of some rasters, which kriging takes into its trend."""

from __future__ import annotations

import hashlib
import os
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from gpukern.engine.rows import column_ranges
from gpukern.geometry.coordinates import names_of
from gpukern.geometry.crs import crs_label
from gpukern.geometry.grid import Grid, as_plain_grid, window
from gpukern.geometry.text import by_name, spans_text
from gpukern.geometry.tiles import tiles_of
from gpukern.io.read.rasters import ArrayRaster, RasterFile
from gpukern.io.samples import CODED_COVARIATES, Legend, Samples, covariate_role
from gpukern.kriging.covariates import Category, CovariateCoding
from gpukern.maps.covariates import Covariates, PlacedRaster
from gpukern.maps.layout import Layout
from gpukern.maps.parts import Arguments, Need, Wants
from gpukern.maps.steps.base import Step
from gpukern.maps.survey import Survey
from gpukern.messages import warn
from gpukern.operations.arguments import on_host
from gpukern.operations.lookup import Blanks
from gpukern.sizes import some_rows

#: The map is looked over in tiles of this side, and a large one in only so many of them. GDAL took three
#: times as long over tiles of half the side.
_TILE_SIDE, _MOST_TILES = 256, 64
#: The most categories that a message lists.
_LISTED = 5


def _opened(name: str, given: Any) -> RasterFile | np.ndarray | None:
    if isinstance(given, RasterFile | None):
        return given
    if isinstance(given, str | os.PathLike):
        return RasterFile.opened(given, f"the covariate {name!r} in")
    array = given if isinstance(given, np.ndarray) else np.asarray(on_host(name, given))
    if not array.ndim or names_of(given):
        raise TypeError(f"the covariate {name!r} must be a raster's path or an array shaped like the grid")
    if array.dtype.kind in "biuf":
        return np.ma.filled(array.astype(np.float64), np.nan)
    return np.where(np.ma.getmaskarray(array), np.array(None), np.asarray(array, object))


@dataclass(frozen=True)
class AttachCovariates(Step):
    #: By name: a raster, an array, or None for one that only the samples have.
    covariates: Any = None
    categorical: Any = ()
    missing: str = "raise"
    clip: Any = None
    layout: Layout | None = None
    #: Once it is fitted: the rasters, the samples' coded values, and weights that leave out those with none.
    placed: Covariates | None = None
    coded: np.ndarray | None = None
    weights: np.ndarray | None = None
    #: Of the values that the samples and the nodes were seen to have, by which a resumed build knows them.
    digest: str = ""
    #: For each covariate that is a number, the share of the map that lies outside its range at the samples.
    extrapolated_: dict[str, float] | None = None

    @classmethod
    def of(cls, arguments: Arguments) -> AttachCovariates:
        return super().of({**arguments, "layout": Layout.of(arguments)})

    @property
    def _categorical(self) -> list[str]:
        return [self.categorical] if isinstance(self.categorical, str) else list(self.categorical or ())

    def check(self) -> None:
        given = self.covariates
        if given is not None and not (isinstance(given, Mapping) and {*map(type, given)} == {str}):
            raise TypeError(
                "`covariates` must name each raster or array, as in {'elevation': 'dem.tif'}, "
                f"not {given!r:.80}"
            )
        for name in set(self._categorical) - set(given or ()):
            raise ValueError(f"`categorical` names {name!r}, which is not one of the `covariates`")

    @classmethod
    def opened(cls, arguments: Arguments) -> Arguments:
        """The first raster is also the map's backdrop, unless it has a template."""
        if (given := arguments.get("covariates")) is None:
            return {}
        opened = {name: _opened(name, own) for name, own in given.items()}
        first = next((own for own in opened.values() if isinstance(own, RasterFile)), None)
        if first is None or arguments.get("like") is not None:
            return {"covariates": opened}
        return {"covariates": opened, "backdrop": first.cells_in(arguments.get("to_crs"))}

    @property
    def needs(self) -> list[Need]:
        return [Need(Wants.ALL_SAMPLES, "`covariates`"), *super().needs]

    def _array_raster(self, name: str, array: np.ndarray, legend: Legend) -> tuple[ArrayRaster, list[int]]:
        """It is shaped like the whole grid, or like its plane."""
        assert self.layout is not None
        if not (lines := self.layout.over_backdrop(legend).settled_axes(legend)):
            raise ValueError(
                f"the covariate {name!r} is an array, which does not say where it lies: give the grid by "
                "`like`, or by `bounds` with `shape` or `resolution`"
            )
        axes = sorted(lines) if array.ndim == len(lines) else sorted(set(legend.plane) & set(lines))
        if array.shape != (cells := Grid.from_definition(lines[axis] for axis in axes)).shape:
            names = ", ".join(legend.axis_names[axis] for axis in axes)
            raise ValueError(
                f"the covariate {name!r} must be shaped like the grid, {cells.shape} along {names}, "
                f"not {array.shape}"
            )
        return ArrayRaster(array, cells), axes

    def rasters_for(self, samples: Samples) -> dict[str, PlacedRaster]:
        legend, rasters = samples.legend, {}
        for name, given in self.covariates.items():
            column = samples.further.get(covariate_role(name))
            has_text = any(getattr(own, "dtype", None) == np.dtype(object) for own in (given, column))
            is_coded = has_text or name in (*self._categorical, *legend.categorical)
            if isinstance(given, np.ndarray):
                rasters[name] = PlacedRaster(*self._array_raster(name, given, legend), legend.crs, is_coded)
            elif given is not None:
                if legend.dim < 2:
                    raise ValueError(f"the raster of {name!r} needs two inputs that hold x and y, not one")
                _require_overlap(name, given, samples)
                rasters[name] = PlacedRaster(given, list(legend.plane), legend.crs, is_coded)
        return rasters

    def filled(self, samples: Samples, rasters: Mapping[str, PlacedRaster]) -> Samples:
        """With a column of each covariate. A raster gives what they lack; a row still blank has no weight."""
        for name in self.covariates:
            column = samples.further.get(covariate_role(name), np.full(len(samples), np.nan))
            if name in rasters and (is_blank := _are_blank(column)).any():
                found = rasters[name].at(samples.points[is_blank])
                column = column.astype(np.result_type(column, found))
                column[is_blank] = found
            samples = samples.replace(further={**samples.further, covariate_role(name): column})
            is_blank = _are_blank(column) & (True if samples.weights is None else samples.weights > 0)
            if is_blank.any():
                self._refuse_or_warn(name, samples, np.flatnonzero(is_blank), name in rasters)
                samples = samples.without(is_blank)
        return samples

    def _refuse_or_warn(self, name: str, samples: Samples, rows: np.ndarray, has_raster: bool) -> None:
        why = "lie off its raster or on a blank cell" if has_raster else "have none, and it has no raster"
        text = (
            f"{len(rows):,} of {len(samples):,} samples get no value of the covariate {name!r}, as they "
            f"{why}; the first is {samples.row_text(int(rows[0]))}"
        )
        remedy = f"give their values in a column {name!r}"
        if len(rows) == len(samples.counted()):
            raise ValueError(f"{text}: {remedy}")
        if self.missing != "skip":
            raise ValueError(f"{text}: {remedy}, or `missing='skip'` to leave them out")
        warn(f"{text}. They are left out")

    def fitted(self, samples: Samples, settings: Any) -> AttachCovariates:
        for name in set(self.covariates) & set(samples.legend.targets or ()):
            raise ValueError(f"{name!r} is a target, so it cannot be one of the `covariates` too")
        samples = self.filled(samples, rasters := self.rasters_for(samples))
        columns = samples.covariate_columns(self.covariates)
        categorical = *self._categorical, *samples.legend.categorical
        coding = CovariateCoding.of(columns, len(samples), samples.weights, categorical)
        coded = np.nan_to_num(coding.encode(columns, (len(samples),), samples.weights))
        return self.replace(placed=Covariates(coding, rasters), coded=coded, weights=samples.weights)

    def forward(self, samples: Samples) -> Samples:
        assert self.coded is not None
        given = set(map(covariate_role, self.covariates))
        further = {role: column for role, column in samples.further.items() if role not in given}
        return samples.replace(weights=self.weights, further=further | {CODED_COVARIATES: self.coded})

    def informed(self, survey: Survey) -> Survey:
        return survey.replace(covariates=self.placed)

    def _looked_over(self, legend: Legend, grid: Grid) -> Iterator[dict[str, np.ndarray]]:
        """The values at nodes that will not be blank, by tiles. Nodes that must be alike count once."""
        assert self.placed is not None
        rasters, plane = self.placed.rasters, legend.plane
        varying = {axis for raster in rasters.values() for axis in raster.axes}
        sides = [_TILE_SIDE if axis in varying else 1 for axis in range(grid.ndim)]
        tiles = tiles_of([n if axis in varying else 1 for axis, n in enumerate(grid.shape)], sides)
        for number in some_rows(len(tiles), _MOST_TILES).tolist():
            nodes = window(as_plain_grid(grid, grid.units), tiles[number])
            columns = {name: raster.at(nodes) for name, raster in rasters.items()}
            is_blank = np.any([_are_blank(column) for column in columns.values()], axis=0)
            if self.clip is not None:
                inside = self.clip.mask(*(nodes.axes[axis] for axis in plane), legend.crs)
                np.moveaxis(is_blank, plane, (0, 1))[~inside] = True
            yield {name: column[~is_blank] for name, column in columns.items()}

    def on_grid(self, survey: Survey, grid: Grid) -> AttachCovariates:
        assert self.placed is not None and self.coded is not None
        for name in (name for name, given in self.covariates.items() if given is None):
            raise ValueError(f"a map needs the covariate {name!r} at its nodes: give a raster or an array")
        coding, digest = self.placed.coding, hashlib.sha256(self.coded.tobytes())
        count, outside, categories = 0, Counter[str](), dict[str, set[Category]]()
        for columns in self._looked_over(survey.legend, grid):
            coded = self.placed.coded(columns, columns[coding.names[0]].shape)
            digest.update(coded.tobytes())
            coded = coded[~np.isnan(coded).any(axis=1)]
            count += len(coded)
            outside.update({name: int(own.sum()) for name, own in coding.outside(coded).items()})
            for name in (name for name in columns if self.placed.rasters[name].is_coded):
                categories.setdefault(name, set()).update(columns[name].tolist())
        _warn_of_unsampled(coding, categories)
        if not count and grid.size <= _MOST_TILES * _TILE_SIDE**2:
            raise ValueError(
                f"the map would be blank: no node of the grid over {list(grid.extent)} has a value, or a "
                "sampled "
                f"category, of {' and '.join(map(repr, coding.names))}"
            )
        shares = {name: own / max(count, 1) for name, own in outside.items()}
        return self.replace(digest=digest.hexdigest(), extrapolated_=shares)

    def covers(self, points: np.ndarray) -> np.ndarray:
        assert self.placed is not None
        return ~np.isnan(self.placed.at(points)).any(axis=1)

    def blanks(self, grid: Grid, distance: np.ndarray | None, settings: Any) -> Blanks | None:
        return lambda points: np.ones((len(points), 1), bool)

    def stated(self, legend: Legend) -> dict[str, Any]:
        return {"outside_sampled_range": self.extrapolated_} if self.extrapolated_ else {}

    def tags(self, legend: Legend) -> dict[str, str]:
        sources = (
            f"{name} ({os.path.basename(own) if isinstance(own, str | os.PathLike) else 'an array'})"
            for name, own in self.covariates.items()
        )
        tags = {"covariates": ", ".join(sources)}
        if shares := self.extrapolated_:
            tags["outside_sampled_range"] = by_name(list(shares), shares.values(), ".1%") + " of the map"
        return tags


def _are_blank(column: np.ndarray) -> np.ndarray:
    return (
        np.equal(column, np.array(None)) | (column != column) if column.dtype == object else np.isnan(column)
    )


def _require_overlap(name: str, raster: RasterFile, samples: Samples) -> None:
    legend, extent = samples.legend, np.array(raster.cells.extent)
    points = samples.points[:, list(legend.plane)]
    own = raster.own_coordinates(points, legend.crs)
    if ((extent[:, 0] <= own) & (own <= extent[:, 1])).all(axis=1).any():
        return
    crs, names = raster.cells.crs, [legend.axis_names[axis] for axis in legend.plane]
    remedy = (
        f"it is in {crs_label(crs)}, so if the samples are not, give their own `crs`"
        if crs
        else "it names no CRS, so it is taken to be in the map's: if it is not, save it with its own"
    )
    raise ValueError(
        f"no sample ({spans_text(names, column_ranges(points).T, ())}) lies on the raster of the covariate "
        f"{name!r} ({spans_text('xy', extent, ())}): {remedy}"
    )


def _warn_of_unsampled(coding: CovariateCoding, found: Mapping[str, set[Category]]) -> None:
    for name, sampled in zip(coding.names, coding.categories, strict=True):
        if unsampled := found.get(name, set()) - set(sampled or ()):
            listed = sorted(f"{own:g}" if isinstance(own, float) else repr(own) for own in unsampled)
            more = f" or {len(listed) - _LISTED} more" if len(listed) > _LISTED else ""
            warn(
                f"no sample has {name!r} equal to {', '.join(listed[:_LISTED])}{more}, so the map is blank "
                "there"
            )
