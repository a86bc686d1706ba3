"""`gpukern export`: a model's grid, for other programs."""

import argparse
from typing import Any

from gpukern.cli import flags
from gpukern.cli.report import Report
from gpukern.interface import files
from gpukern.interface.saved import SavedModel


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
    add(
        "--effective-size",
        action="store_true",
        default=None,
        help="write the effective sample sizes in place of the values",
    )
    add(
        "--std",
        action=argparse.BooleanOptionalAction,
        help="the standard errors alone, or the values alone (default: both)",
    )
    add_contours(parser)
    add("--layer", metavar="NAME", help="of the contours, beside a GeoPackage's others (default: contours)")
    flags.add_json(parser)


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
        std=args.std,
        effective_size=args.effective_size,
        label=args.model,
    )
    if args.output != "-":
        report = Report()
        report.add("wrote", args.output, output=args.output)
        report.show(args.json)
    return 0
