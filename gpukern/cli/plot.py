"""`gpukern plot`: pictures of a model, saved to a file."""

import argparse
import contextlib
import re
from typing import Any

import numpy as np

import gpukern
from gpukern.cli import flags, saved
from gpukern.cli.export import add_contours, target_of
from gpukern.cli.report import Report
from gpukern.extras import require
from gpukern.io.names import model_names, target_column
from gpukern.kernels.units import ISO_DATE, Units
from gpukern.models.maps.transforms import is_logged
from gpukern.operations.overrides import warn_overridden
from gpukern.plot.canvas import DOTS_PER_INCH, check_page, geometry_of
from gpukern.plot.files import save_picture
from gpukern.plot.influence import point_for

# The flag that each kind of picture needs, and those it can use besides.
_OF_MAPS = ("slices", "along", "at", "contours", "levels", "hillshade", "clim", "log", "label")
_OF_VARIOGRAMS = ("direction", "lags", "max_lag")
_KINDS = {
    "map": (None, {"samples", "target", "cmap", *_OF_MAPS}),
    "weights": ("point", set()),
    "hill": ("point", {"gammas", "cmap"}),
    "residuals": ("samples", {"target"}),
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
    add("--title", metavar="TEXT")
    add("--size", type=_size, metavar="W,H", help="in inches")
    add("--dpi", type=float, metavar="N", help=f"pixels an inch (default: {DOTS_PER_INCH})")
    flags.add_json(parser)
    maps = parser.add_argument_group("maps")
    add_contours(maps)
    add = maps.add_argument
    add("--hillshade", action="store_true", default=None, help="shade the relief, lit from the north-west")
    add("--clim", type=_limits, metavar="LOW:HIGH", help="the colour scale's ends; either may be left out")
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
    return text if re.match(ISO_DATE, text) else float(text)


def _size(text: str) -> tuple[float, float]:
    try:
        width, height = map(float, re.split("[,x]", text))
    except ValueError:
        raise argparse.ArgumentTypeError(
            f"{text!r} is not a width and a height in inches, as in 8,6"
        ) from None
    return width, height


def _limits(text: str) -> tuple[float | None, float | None]:
    try:
        low, high = (float(end) if end else None for end in re.split("[:,]", text))
    except ValueError:
        raise argparse.ArgumentTypeError(f"{text!r} is not LOW:HIGH, as in -5:5, or 0: for one end") from None
    return low, high


def run(args: argparse.Namespace) -> int:
    needed, optional = _KINDS[args.kind]
    if needed and getattr(args, needed) is None:
        raise ValueError(f"--kind {args.kind} needs --{needed}")
    options = flags.given(args, "samples", "point", "gammas", "target", "cmap", *_OF_MAPS, *_OF_VARIOGRAMS)
    for flag in sorted(options.keys() - optional - {needed}):
        raise ValueError(f"--{flag.replace('_', '-')} does not apply to --kind {args.kind}")
    if args.samples is None:
        warn_overridden("no --samples to read", **dict.fromkeys(flags.reading_flags(args), True))
    flags.check_plot(args.output, args.model, args.samples)
    check_page(args.size, args.dpi)
    if args.cmap and args.cmap not in require("matplotlib", "Plotting").colormaps:
        raise ValueError(f"--cmap {args.cmap!r} is not a matplotlib colour map, such as viridis or terrain")
    model = saved.load_model(args)
    save_picture(_draw(model, args, options), args.output, args.title, args.size, args.dpi)
    report = Report()
    report.add("wrote", args.output, output=args.output)
    report.show(args.json)
    return 0


def _draw(model: Any, args: argparse.Namespace, options: dict[str, Any]) -> Any:
    inputs, targets = model_names(model)
    if args.target:
        options["target"] = target_of(args.target, model)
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

    c = target_column(model, options.get("target", 0))
    X: Any
    y: Any
    X, y = _samples(model, args, c) if options.pop("samples", None) else (None, None)
    if args.kind == "variogram":
        if model.interpolator != "kriging" or model.kernel_ is None:
            raise ValueError(f"{args.model} has no fitted curve: build it with --interpolator kriging")
        kernel = model.kernel_[c] if isinstance(model.kernel_, tuple) else model.kernel_
        noise = np.ravel(model.noise_)[c] if np.size(model.noise_) == len(targets) else np.mean(model.noise_)
        kriging = gpukern.Kriging(kernel, noise, model.trend, geometry=geometry_of(model))
        # A curve that was fitted to logarithms is drawn with them.
        y, name = (np.log(y), f"log {targets[c]}") if is_logged(model) else (y, targets[c])
        fit_to_draw(kriging, X, y, None, [*inputs, name], model.grid_.units)
        return gpukern.plot.variogram(kriging, angle=args.direction, **flags.given(args, "lags", "max_lag"))
    if args.kind == "matrix":
        if isinstance(model.kernel_, tuple):
            raise ValueError(
                f"{args.model} has a kernel for each target: build one target to draw its matrix"
            )
        return gpukern.plot.matrix(model.kernel_, X, geometry=geometry_of(model), **options)
    if args.kind == "residuals":
        return gpukern.plot.residuals(model, X, y, crs=model.crs_, **options)
    return gpukern.plot.grid(model, X, y, crs=model.crs_, size=args.size, dpi=args.dpi, **options)


def _samples(model: Any, args: argparse.Namespace, column: int) -> tuple[Any, Any]:
    """The points of --samples, and their values in one of the model's columns if the picture shows those."""
    with saved.open_for(model, args.samples, args) as table:
        valued = args.kind in ("residuals", "variogram")
        if args.kind == "map":
            model.missing, valued = "skip", model.grid_.ndim == 1 or bool(args.targets)
            with contextlib.suppress(ValueError):  # a table of sites alone gives plain dots
                valued = valued or bool(saved.target_columns(model, table, args))
        X, y, rows = saved.read_rows(model, table, args, targets=valued)
        if (labels := saved.row_fields(model, table, rows)) is not None:  # a long table has other fields too
            own = model.fields_.index_of(labels) == column % len(model.fields_.labels)
            X, y = X[own], y[own]
    if not valued:
        warn_overridden(
            "a picture that shows no sample's value", **{"--targets": ",".join(args.targets) or None}
        )
    return X, y[:, column] if valued else None


def fit_to_draw(kriging: Any, X: Any, y: Any, weights: Any, names: list[str], units: Units) -> Any:
    """Fit the rows where one target has a value. ``names`` are the inputs', and then the target's."""
    known = ~np.isnan(y)
    kriging.fit(X[known], y[known], None if weights is None else weights[known])
    kriging.feature_names_in_, kriging.target_names_, kriging.units_ = names[:-1], names[-1:], units
    return kriging
