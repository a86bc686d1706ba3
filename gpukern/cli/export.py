"""`gpukern export`: a model's grid, for other programs."""

import argparse

from gpukern.cli import flags, saved
from gpukern.cli.report import Report
from gpukern.io.atomic import check_output
from gpukern.io.rasters import write_model


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("model", help="a model from gpukern build")
    add(
        "-o",
        "--output",
        required=True,
        metavar="FILE",
        help=".nc, .tif, .npy, .mat, or a table: .csv, .tsv, .xyz, .parquet, or - for standard output",
    )
    add("--crs", help="GeoTIFF and NetCDF: the system that the inputs are in, such as EPSG:4326")
    add("--nodata", type=float, metavar="VALUE", help="what to write at blank nodes (default: NaN)")
    add(
        "--effective-size",
        action="store_true",
        help="write the effective sample sizes in place of the values",
    )
    add(
        "--std",
        action=argparse.BooleanOptionalAction,
        help="kriging's standard errors alone, or the values alone (default: both)",
    )
    flags.add_json(parser)


def run(args: argparse.Namespace) -> int:
    check_output(args.output, args.model)
    if args.json and args.output == "-":
        raise ValueError("--json needs -o FILE, since the grid would go to standard output too")
    model = saved.load_model(args)
    write_model(
        args.output,
        model,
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
