"""The layers of lines among a build's files, read so that they agree with its tables of points."""

from __future__ import annotations

import dataclasses
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from gpukern.building.reading import SampleReader
from gpukern.geometry.crs import crs_label, is_geographic, turned
from gpukern.geometry.text import spans_text
from gpukern.io.names import folded
from gpukern.io.read.lines import LineSamples, LineTable, line_layer
from gpukern.io.read.shapes import ShapeLayer
from gpukern.io.read.sources import format_of
from gpukern.io.samples import Samples

_DEGREES = "EPSG:4326"


class LinesReport(NamedTuple):
    """How many lines a build had, how many samples it took along them, and where it found their values."""

    lines: int
    samples: int
    #: For each file, the columns. Heights are ``"z"``.
    values_from: dict[str, list[str]]
    #: Features, by the reason.
    left_out: Counter[str]

    @classmethod
    def of(cls, layers: Sequence[LineSamples], samples: int) -> LinesReport:
        return cls(
            sum(len(np.unique(own.further["line"])) for own in layers),
            samples,
            {own.label: list(filter(None, own.sources)) for own in layers},
            sum((own.left_out for own in layers), Counter()),
        )


@dataclass(frozen=True)
class BuildFiles:
    """The ``tables`` of points with what should ``read`` them, and the ``layers`` of lines."""

    tables: list[str]
    read: SampleReader
    layers: list[ShapeLayer]

    @classmethod
    def of(cls, paths: Sequence[str], read: SampleReader) -> BuildFiles:
        found = {path: line_layer(path, read.options, read.roles.inputs) for path in paths}
        tables = [path for path, layer in found.items() if layer is None]
        layers = [layer for layer in found.values() if layer is not None]
        if layers and not any(format_of(Path(path)) == "vector" for path in tables):
            read = dataclasses.replace(read, options=dataclasses.replace(read.options, layer=None))
        return cls(tables, read, layers)

    def require_points_for(self, **arguments: object) -> None:
        """Refuse those that are given, if there are only lines."""
        for name in () if self.tables else (name for name, given in arguments.items() if given):
            raise ValueError(f"`{name}` applies to tables of points, and {self.layers[0].label} holds lines")

    def lines_beside(self, points: Samples | None) -> tuple[Samples | None, list[LineSamples]]:
        """The layers' vertices, with the points' columns and CRS. Points of no CRS take that of the lines."""
        layers = list[LineSamples]()
        for layer in self.layers:
            layers.append(self._vertices(layer, layers[0] if points is None and layers else points))
            if points is not None and points.legend.crs is None:
                points = points.with_legend(crs=layers[-1].legend.crs)
        legend = (layers[-1] if points is None else points).legend
        return points, [dataclasses.replace(own, legend=legend) for own in layers]

    def _vertices(self, layer: ShapeLayer, others: Samples | None) -> LineSamples:
        roles, options, on_sphere = self.read.roles, self.read.options, self.read.on_sphere
        if others is None:
            if list(map(folded, roles.inputs)) not in ([], ["x", "y"]):
                raise ValueError(f"{layer.label} holds lines, whose inputs are x and y: leave `inputs` out")
            table = LineTable(layer, options)
            columns = table.find(roles.targets, "targets") or table.columns_for([], [])
            return table.samples(columns, on_sphere)

        legend = others.legend
        if legend.dim != 2 or any(legend.times):
            raise ValueError(
                f"{layer.label} holds lines, which can join only a map of x and y, but the inputs are "
                f"{', '.join(legend.axis_names)}: choose two with `inputs`"
            )
        crs = legend.crs
        if crs is None and on_sphere and layer.crs and not is_geographic(layer.crs):
            crs = _DEGREES
        stated = None if layer.crs else options.crs
        table = LineTable(layer, dataclasses.replace(options, crs=stated, to_crs=None, to_crs_if_known=crs))
        if roles.by and legend.by in table.names[2:]:
            raise ValueError(
                f"{layer.label} has an attribute {legend.by!r}, but a line holds in every map that `by` "
                "makes: build the maps one at a time, or rename the attribute"
            )
        not_values = [name for name in (roles.weights, roles.groups) if name]
        own = table.samples(table.columns_for(legend.column_names, not_values), on_sphere)
        east, places = legend.plane[0], own.points[:, np.argsort(legend.plane)]
        if not on_sphere:
            span = others.points[:, east].min(), others.points[:, east].max()
            places = turned(places, east, own.legend.crs, span)
            if not (legend.crs and layer.crs):
                _require_overlap(layer, places, others)
        return dataclasses.replace(own, points=places, legend=dataclasses.replace(legend, crs=own.legend.crs))


def _require_overlap(layer: ShapeLayer, places: np.ndarray, others: Samples) -> None:
    """Where either names no CRS, the two are taken to share one, unless they are too far apart for that."""
    boxes = [np.array([own.min(axis=0), own.max(axis=0)]).T for own in (places, others.points)]
    gaps = np.maximum(boxes[0][:, 0], boxes[1][:, 0]) - np.minimum(boxes[0][:, 1], boxes[1][:, 1])
    if gaps.max() <= 2 * max(np.ptp(box, axis=1).max() for box in boxes):
        return
    lines, rest = (spans_text(others.legend.axis_names, box, ()) for box in boxes)
    if layer.crs:
        remedy = f"the lines are in {crs_label(layer.crs)}, so give the others' own `crs`"
    else:
        remedy = "the layer names no CRS, so if it is in another, save it with that"
    raise ValueError(
        f"the lines of {layer.label} ({lines}) are far from the other samples ({rest}): {remedy}"
    )
