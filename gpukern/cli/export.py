"""`gpukern export`: a model's grid, for other programs."""

import argparse
from typing import Any

from gpukern.cli import flags
from gpukern.cli.report import Report
from gpukern.cli.spelling import flag_for
from gpukern.interface import files
from gpukern.interface.saved import SavedModel

#: The layers that are written only when they are asked for.
_ALONE = {
    "effective_size": "the effective sample sizes",
    "slope": "the slope, in degrees from the horizontal,",
    "aspect": "the downhill direction, in degrees clockwise from north,",
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("model", help="a model from gpukern build")
    add(
        "-o",
        "--output",
        required=True,
        metavar="FILE",
        help=".nc, .tif, .asc, .grd or another of GDAL's rasters; .vti, .npy, .mat; "
        "a table: .csv, .tsv, .xyz, .parquet, or - for standard output; or contours: .gpkg, .geojson",
    )
    add("--crs", help="rasters and contours: the system that the inputs are in, such as EPSG:4326")
    add("--target", metavar="NAME", help="this target alone, by name or position from 1")
    add("--nodata", type=float, metavar="VALUE", help="what to write at blank nodes (default: NaN, or -9999)")
    for name, what in _ALONE.items():
        add(flag_for(name), action="store_true", default=None, help=f"write {what} in place of the values")
    add(
        "--gradients",
        action=argparse.BooleanOptionalAction,
        help="the slopes along each input alone, or none (default: after the values, if the model has them)",
    )
    add(
        "--realizations",
        action=argparse.BooleanOptionalAction,
        help="the realizations alone, a band or a column each, or none (default: only in NetCDF)",
    )
    add(
        "--std",
        action=argparse.BooleanOptionalAction,
        help="the standard errors alone, or the values alone (default: both)",
    )
    add_statements(parser)
    add_contours(parser)
    add("--layer", metavar="NAME", help="of the contours, beside a GeoPackage's others (default: contours)")
    flags.add_json(parser)


def add_statements(group: Any) -> None:
    add = group.add_argument
    add(
        "--probability-above", type=float, metavar="LIMIT", help="the chance that the true value exceeds this"
    )
    add("--quantile", type=float, metavar="P", help="this quantile of the true value, such as 0.9")


def add_contours(group: Any) -> None:
    group.add_argument(
        "--contours",
        "--interval",
        type=float,
        nargs="?",
        const=True,
        metavar="INTERVAL",
        help="contour lines at this interval, or without one at about ten round numbers",
    )
    group.add_argument(
        "--levels", type=flags.per_axis(float), metavar="A,B", help="contour lines at these values"
    )


def run(args: argparse.Namespace) -> int:
    files.check_output(args.output, args.model)
    if args.json and args.output == "-":
        raise ValueError("--json needs -o FILE, since the grid would go to standard output too")
    saved = SavedModel(args.model)
    saved.model.export(
        args.output,
        target=saved.target(args.target),
        contours=args.contours,
        levels=args.levels,
        layer=args.layer,
        crs=args.crs,
        nodata=args.nodata,
        probability_above=args.probability_above,
        quantile=args.quantile,
        label=args.model,
        **{name: getattr(args, name) for name in (*_ALONE, "std", "gradients", "realizations")},
    )
    if args.output != "-":
        report = Report()
        report.add("wrote", args.output, output=args.output)
        report.show(args.json)
    return 0
