"""Tables of samples, for commands that hand them to a function, and write them back with its results."""

import argparse
from pathlib import Path
from typing import TYPE_CHECKING, Any

from gpukern.cli import flags
from gpukern.geometry.spaces import Sphere, length_units
from gpukern.io.compass import map_axes
from gpukern.io.names import distinct, folded
from gpukern.kernels.base import restated
from gpukern.kernels.units import Units, column_units, in_units

if TYPE_CHECKING:
    from gpukern.io.read.samples import Samples
    from gpukern.io.read.table import Records, Table


def read_whole(
    args: argparse.Namespace, paths: list[str], need: str, options: dict[str, Any]
) -> tuple["Samples", Units]:
    """The samples, and the units of lengths between them. Durations among ``options`` become seconds."""
    from gpukern.io.read import many
    from gpukern.io.read.samples import Roles
    from gpukern.models.maps.placement import require_degrees
    from gpukern.models.maps.reading import SampleReader

    many.check_paths(paths)
    roles = Roles(args.inputs, args.targets, args.weights, getattr(args, "groups", None))
    on_sphere = isinstance(args.geometry, Sphere)
    reader = SampleReader(roles, flags.read_options(args), args.transform == "log", on_sphere)
    samples = many.whole(reader(paths), need)
    names, times = samples.input_names, samples.times
    if on_sphere and len(names) > 1:
        require_degrees(names, map_axes(names, times), samples.crs)
    units = column_units(times)
    lengths = length_units(options.get("geometry"), units, len(names))
    for name, convert in (
        ("geometry", lambda geometry: geometry.restated(units)),
        ("kernel", lambda kernel: restated(kernel, lengths)),
        ("block_size", lambda side: in_units("block_size", side, lengths)),
        ("limits", lambda ends: tuple(in_units("limits", end, lengths) for end in ends)),
    ):
        if options.get(name) is not None:
            options[name] = convert(options[name])
    return samples, lengths


def write_beside(path: str, table: "Table", rows: "Records", names: list[str], columns: Any) -> None:
    """Write a table's kept rows with more columns, whose names give way to the table's own."""
    import pyarrow as pa

    from gpukern.io.write.sheets import write_sheet

    assert rows.cells is not None
    cells = table.typed(rows.cells) if Path(path).suffix.lower() == ".parquet" else rows.cells
    taken = set(map(folded, table.names))
    names = distinct([*table.names, *(f"{n}_predicted" if folded(n) in taken else n for n in names)])
    for name, column in zip(names[len(table.names) :], columns, strict=True):
        cells = cells.append_column(name, pa.array(column, from_pandas=True))  # NaN is an empty cell
    write_sheet(path, [cells], table.decimal)
