"""`gpukern export`: a model's grid, for other programs."""

import argparse
from pathlib import Path

import numpy as np

from gpukern.cli import flags, saved
from gpukern.cli.report import Report
from gpukern.io.atomic import check_output
from gpukern.io.names import model_names, std_names
from gpukern.io.rasters import write_grid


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
    inputs, targets = model_names(model)
    values = model.values_
    if args.effective_size:
        values, targets = model.effective_size_, ["effective_size"]
        if values is None:
            raise ValueError(f"{args.model} holds no effective sample sizes; build it with --effective-size")
    if args.std and (args.effective_size or model.std_ is None):
        raise ValueError(f"{args.model} holds no standard errors; build it with --interpolator kriging")
    if args.std:
        values, targets = model.std_, std_names(model)
    elif args.std is None and model.std_ is not None and Path(args.output).suffix.lower() != ".npy":
        both = [np.reshape(np.asarray(table), (*model.grid_.shape, -1)) for table in (values, model.std_)]
        values, targets = np.concatenate(both, axis=-1), targets + std_names(model)
    write_grid(args.output, model.grid_.axes, values, inputs, targets, crs=args.crs, nodata=args.nodata)
    if args.output != "-":
        report = Report()
        report.add("wrote", args.output, output=args.output)
        report.show(args.json)
    return 0
