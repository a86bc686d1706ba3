"""Tables of samples in, and tables and pictures out, for the commands that hand samples to a function."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

import gpukern
from gpukern.building.build import build_map
from gpukern.building.reading import SampleReader, degrees_first
from gpukern.extras import require
from gpukern.geometry.spaces import Sphere, length_units
from gpukern.io.atomic import check_output, save_array
from gpukern.io.names import distinct, folded
from gpukern.io.read import many
from gpukern.io.read.options import ReadOptions
from gpukern.io.read.samples import Roles, samples_and_rows
from gpukern.io.read.sources import open_table
from gpukern.io.read.table import Records, Table, left_out_text
from gpukern.io.samples import Samples, Stretch
from gpukern.io.write.sheets import SHEET_SUFFIXES, is_sheet, write_sheet
from gpukern.kernels.base import restated
from gpukern.kernels.units import Units, in_units
from gpukern.maps.specification import Specification
from gpukern.plot import files as pictures
from gpukern.plot.canvas import DOTS_PER_INCH, check_page
from gpukern.plot.files import save_picture
from gpukern.validation.bandwidth.selection import Selection, select_bandwidth
from gpukern.validation.held_out import HeldOutError

__all__ = [
    "DOTS_PER_INCH",
    "Roles",
    "Samples",
    "build_map",
    "check_output",
    "left_out_text",
    "save_array",
    "save_picture",
]


class Sheet(NamedTuple):
    """A table's kept rows with all their cells, to be written again beside some results."""

    table: Table
    rows: Records

    def write_beside(self, path: str, columns: Mapping[str, np.ndarray]) -> None:
        """The new columns' names give way to the table's own."""
        table, cells = self.table, self.rows.cells
        assert cells is not None
        cells = table.typed(cells) if Path(path).suffix.lower() == ".parquet" else cells
        taken = set(map(folded, table.names))
        names = distinct([*table.names, *(f"{n}_predicted" if folded(n) in taken else n for n in columns)])
        for name, column in zip(names[len(table.names) :], columns.values(), strict=True):
            cells = cells.append_column(name, pa.array(column, from_pandas=True))  # NaN is an empty cell
        write_sheet(path, [cells], table.decimal)


def check_sheet(path: str, *inputs: str, or_else: Sequence[str] = ()) -> None:
    """Refuse a table that could not be written. It may also have one of the suffixes ``or_else``."""
    if not is_sheet(path) and Path(path).suffix.lower() not in or_else:
        raise ValueError(f"{path}: the suffix must be one of {', '.join([*SHEET_SUFFIXES, *or_else])}")
    check_output(path, *inputs)


def write_columns(path: Path, names: list[str], rows: np.ndarray) -> None:
    write_sheet(path, [pa.table(list(rows.T), names)])


def check_picture(
    path: str | None, *others: str | None, size: Any = None, dpi: Any = None, cmap: Any = None
) -> None:
    """Refuse, before any work, a picture that could not be drawn or saved."""
    pictures.check_picture(path, *others)
    if path is not None:
        check_page(size, dpi)
        (matplotlib := require("matplotlib", "Plotting")).use("agg")  # a file needs no window
        if cmap and cmap not in matplotlib.colormaps:
            raise ValueError(f"`cmap={cmap!r}` is not a matplotlib colour map, such as viridis or terrain")


def sample_terrain() -> Any:
    """Matplotlib's elevation model, as an open ``.npz`` file."""
    return require("matplotlib.cbook", "The demo").get_sample_data("jacksboro_fault_dem.npz")


def read_samples(
    paths: list[str], roles: Roles, reading: Mapping[str, Any], geometry: Any, need: str
) -> Samples:
    """All of them. ``need`` says what for, if they do not fit in memory."""
    many.check_paths(paths)
    return many.whole(SampleReader(roles, ReadOptions(**reading), isinstance(geometry, Sphere))(paths), need)


def read_sheet(path: str, roles: Roles, reading: Mapping[str, Any], geometry: Any) -> tuple[Samples, Sheet]:
    with open_table(path, ReadOptions(**reading), [*roles.inputs, *roles.targets]) as table:
        samples, rows = samples_and_rows(table, roles)
    samples = samples.replace(stretches=(Stretch(table.label, 0, len(samples), bool(samples.left_out)),))
    return degrees_first(samples) if isinstance(geometry, Sphere) and not roles.inputs else samples, Sheet(
        table, rows
    )


def units_of_lengths(samples: Samples, geometry: Any) -> Units:
    return length_units(geometry, samples.legend.units, samples.dim)


def as_mapped(samples: Samples, transform: str | None, geometry: Any) -> Samples:
    """With their values, and the names of those, as a ``transform`` makes them."""
    spec = Specification.for_fit({"interpolator": "smooth", "transform": transform, "geometry": geometry})
    names = [f"{transform} {name}" if transform else name for name in samples.legend.column_names]
    return spec.prepared(samples)[1].with_legend(targets=names)


def search_bandwidth(samples: Samples, geometry: Any, **options: Any) -> tuple[Selection, HeldOutError]:
    """`gpukern.select_bandwidth`, whose lengths may be durations where the samples have times."""
    units = units_of_lengths(samples, geometry)
    options["kernel"] = restated(options["kernel"], units)
    options["block_size"] = in_units("block_size", options.get("block_size"), units)
    options["limits"] = options.get("limits") and tuple(
        in_units("limits", end, units) for end in options["limits"]
    )
    options["geometry"] = geometry and geometry.restated(samples.legend.units)
    found = select_bandwidth(
        samples.points, samples.values, sample_weight=samples.weights, groups=samples.groups, **options
    )
    return found, HeldOutError.of_search(found)


def values_by(
    interpolator: str, X: np.ndarray, y: np.ndarray, points: np.ndarray, settings: Any
) -> np.ndarray:
    """An interpolator's values at some points, with its defaults and no grid."""
    from gpukern.models.grids.checking import predictions

    spec = Specification.for_fit({"interpolator": interpolator, **settings})
    return predictions(spec, Samples.of(X, y), Samples.of(points, np.empty((len(points), 0))))


def draw_variogram(kriging: gpukern.Kriging, samples: Samples, **options: Any) -> Any:
    """Fit it to the rows where the first target has a value."""
    own, legend = samples.of_targets([0]), samples.legend
    kriging.geometry = kriging.geometry and kriging.geometry.restated(legend.units)
    kriging.fit(own.points, own.values[:, 0], own.weights)
    kriging.__dict__.update(
        feature_names_in_=legend.axis_names, target_names_=legend.column_names[:1], units_=legend.units
    )
    return gpukern.plot.variogram(kriging, **options)
