"""`gpukern plot`: pictures of a model to a file."""

import argparse
import contextlib
import re
from typing import Any

import numpy as np

import gpukern
from gpukern.cli import flags
from gpukern.cli.export import add_contours, add_statements
from gpukern.cli.report import Report
from gpukern.interface import files
from gpukern.interface.saved import SavedModel, lines_to_draw, point_for
from gpukern.interface.words import is_date, warn_overridden

# The flag that each kind of picture needs, and those it can use besides.
_OF_MAPS: tuple[str, ...] = (
    "slices",
    "along",
    "at",
    "contours",
    "levels",
    "hillshade",
    "fade",
    "clim",
    "log",
    "label",
)
_OF_MAPS += ("probability_above", "quantile")
_OF_VARIOGRAMS = ("direction", "lags", "max_lag")
_OF_LAYERS = ("layer", "crs", "encoding", "format")
_KINDS = {
    "map": (None, {"samples", "target", "cmap", *_OF_MAPS}),
    "profile": ("line", {"target"}),
    "weights": ("point", set()),
    "hill": ("point", {"gammas", "cmap"}),
    "residuals": (None, {"samples", "target"}),
    "variogram": ("samples", {"target", *_OF_VARIOGRAMS}),
    "matrix": ("samples", {"cmap"}),
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("model", help="a model from gpukern build")
    add("-o", "--output", required=True, metavar="FILE", help=".png, .pdf, .svg or .jpg")
    add(
        "--kind",
        choices=_KINDS,
        default="map",
        help="default: map, which is a curve in 1-D and slices in 3-D",
    )
    add("--samples", metavar="TABLE", help="rows to draw on the map, or for residuals, variogram and matrix")
    add("--line", metavar="FILE", help="profile: a layer of the lines to draw it along")
    add("--point", type=flags.per_axis(_coordinate), metavar="X,Y", help="weights and hill: whose weights")
    add(
        "--gammas",
        "--gamma",
        type=flags.per_axis(float),
        metavar="G,G",
        help="hill: one for each, side by side",
    )
    add("--target", metavar="NAME", help="which target, by name or position from 1 (default: the first)")
    add("--cmap", metavar="NAME", help="a matplotlib colour map (default: viridis)")
    add("--title", metavar="TEXT", help="a heading above the picture")
    add("--size", type=_size, metavar="W,H", help="in inches")
    add("--dpi", type=float, metavar="N", help=f"pixels an inch (default: {files.DOTS_PER_INCH})")
    flags.add_json(parser)
    maps = parser.add_argument_group("maps")
    add_statements(maps)
    add_contours(maps)
    add = maps.add_argument
    add("--hillshade", action="store_true", default=None, help="shade the relief, lit from the north-west")
    add("--fade", action=argparse.BooleanOptionalAction, help="pale the ground far from samples (default)")
    add("--clim", type=flags.ends, metavar="LOW:HIGH", help="the colour scale's ends; either may be left out")
    add(
        "--log",
        action=argparse.BooleanOptionalAction,
        help="a log colour scale (default: if the model was built with --transform log)",
    )
    add("--label", metavar="TEXT", help="of the colour bar (default: the target's name)")
    add("--slices", type=flags.count, metavar="N", help="of a 3-D grid (default: 3)")
    add("--along", metavar="INPUT", help="slice along this one; x or y gives sections (default: the third)")
    add("--at", type=flags.per_axis(_coordinate), metavar="A,B", help="slice at these values of it")
    add = parser.add_argument_group("variograms").add_argument
    add(
        "--direction",
        type=flags.per_axis(float),
        action="append",
        metavar="TURN[,DIP]",
        help="degrees anticlockwise from the first axis, and down: 0,90 is along the third. Repeatable",
    )
    add("--lags", type=flags.count, metavar="N", help="how many classes of distance (default: 15)")
    add("--max-lag", type=flags.lengths, metavar="H", help="the longest distance, or one for each panel")
    flags.add_columns(parser)
    flags.add_reading(parser)


def _coordinate(text: str) -> float | str:
    return text if is_date(text) else float(text)


def _size(text: str) -> tuple[float, float]:
    try:
        width, height = map(float, re.split("[,x]", text))
    except ValueError:
        raise argparse.ArgumentTypeError(
            f"{text!r} is not a width and a height in inches, as in 8,6"
        ) from None
    return width, height


def run(args: argparse.Namespace) -> int:
    needed, optional = _KINDS[args.kind]
    if needed and getattr(args, needed) is None:
        raise ValueError(f"--kind {args.kind} needs --{needed}")
    options = flags.given(
        args, "samples", "line", "point", "gammas", "target", "cmap", *_OF_MAPS, *_OF_VARIOGRAMS
    )
    if foreign := options.keys() - optional - {needed}:
        raise ValueError(f"`{min(foreign)}` does not apply to --kind {args.kind}")
    if args.samples is None:
        idle = [name for name in flags.reading_flags(args) if not (args.line and name in _OF_LAYERS)]
        warn_overridden("no --samples to read", **dict.fromkeys(idle, True))
    files.check_picture(
        args.output, args.model, args.samples, args.line, size=args.size, dpi=args.dpi, cmap=args.cmap
    )
    files.save_picture(
        _draw(SavedModel(args.model), args, options), args.output, args.title, args.size, args.dpi
    )
    report = Report()
    report.add("wrote", args.output, output=args.output)
    report.show(args.json)
    return 0


def _draw(saved: SavedModel, args: argparse.Namespace, options: dict[str, Any]) -> Any:
    model, legend = saved.model, saved.legend
    inputs, targets = legend.axis_names, legend.column_names
    if args.target:
        options["target"] = saved.target(args.target)
    if options.pop("line", None) is not None:
        reading = flags.read_options(args)
        return gpukern.plot.profile(
            model, lines_to_draw(args.line, reading), crs=reading.get("crs"), **options
        )
    if args.along and args.along not in inputs and args.along in ("1", "2", "3"):
        options["along"] = int(args.along) - 1
    if "gammas" in options:
        options["gammas"] = np.atleast_1d(args.gammas).tolist()
    if options.pop("point", None) is not None:
        point = point_for(model, args.point if isinstance(args.point, tuple) else [args.point])
        if len(point) != len(inputs) or not np.isfinite(point).all():
            raise ValueError(
                f"--point needs a finite value for each of {', '.join(inputs)}, not {args.point}"
            )
        draw = gpukern.plot.hill if args.kind == "hill" else gpukern.plot.weights
        return draw(model, point, **options)

    c = saved.map.column(options.get("target", 0))
    X: Any
    y: Any
    X, y = _samples(saved, args, c) if options.pop("samples", None) else (None, None)
    if args.kind == "variogram":
        if model.interpolator_ != "kriging" or model.kernel_ is None:
            raise ValueError(f"{args.model} has no fitted curve: build it with --interpolator kriging")
        kernel = model.kernel_[c] if isinstance(model.kernel_, tuple) else model.kernel_
        noise = np.ravel(model.noise_)[c] if np.size(model.noise_) == len(targets) else np.mean(model.noise_)
        samples = files.Samples.of(X, y, inputs=inputs, targets=[targets[c]], units=legend.units)
        mapped = files.as_mapped(samples, model.get_params()["transform"], None)  # as the curve was fitted
        kriging = gpukern.Kriging(kernel, noise, model.trend, geometry=model.geometry_)
        return files.draw_variogram(
            kriging, mapped, angle=args.direction, **flags.given(args, "lags", "max_lag")
        )
    if args.kind == "matrix":
        if isinstance(model.kernel_, tuple):
            raise ValueError(
                f"{args.model} has a kernel for each target: build one target to draw its matrix"
            )
        return gpukern.plot.matrix(model.kernel_, X, geometry=saved.map.geometry, **options)
    if args.kind == "residuals":
        return gpukern.plot.residuals(model, X, y, crs=model.crs_, **options)
    return gpukern.plot.grid(model, X, y, crs=model.crs_, size=args.size, dpi=args.dpi, **options)


def _samples(saved: SavedModel, args: argparse.Namespace, column: int) -> tuple[Any, Any]:
    """The points of --samples, and their values in one of the model's columns if the picture shows those."""
    with saved.open(args.samples, flags.read_options(args), args.inputs, args.targets) as table:
        is_valued = args.kind in ("residuals", "variogram")
        if args.kind == "map":
            saved.model.missing, is_valued = "skip", saved.legend.dim == 1 or bool(args.targets)
            with contextlib.suppress(ValueError):  # a table of sites alone gives plain dots
                is_valued = is_valued or bool(table.target_columns())
        X, y, by, _ = table.read(targets=is_valued)
    if by is not None and (fields := saved.legend.fields) is not None:  # a long table has other fields too
        column, field = divmod(column, len(fields.labels))
        X, y = (array[fields.index_of(by) == field] for array in (X, y))
    if not is_valued:
        warn_overridden("a picture that shows no sample's value", targets=",".join(args.targets) or None)
    if args.kind == "residuals" and by is None:
        return X, y  # a training row is known by all its values
    return X, y[:, column] if is_valued else None
