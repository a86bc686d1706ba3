"""`gpukern demo`: real terrain, from scattered samples to a kriged map, its error map and scores."""

import argparse
import time
from pathlib import Path
from typing import Any

import numpy as np

import gpukern
from gpukern.cli import flags
from gpukern.cli.build import report_build
from gpukern.cli.lines import report_errors
from gpukern.cli.report import Report
from gpukern.interface import files
from gpukern.interface.words import CHOICES

_NAMES = ["east_km", "north_km", "elevation_m"]
_HELD_OUT = 10_000
_KM_PER_DEGREE = 111.2
# The smooth's bandwidth in mean spacings: of 0.25 to 0.6, the best for 5,000 to 60,000 samples.
_SPACINGS = 0.5


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "-o",
        "--output",
        default="gpukern-demo",
        metavar="FOLDER",
        help="where to write (default: gpukern-demo)",
    )
    add(
        "--samples",
        type=flags.count,
        default=60_000,
        metavar="N",
        help="how many to map from (default: 60000)",
    )
    add("--shape", type=flags.per_axis(int), default=4096, metavar="N", help="nodes an axis (default: 4096)")
    add(
        "--interpolator",
        choices=CHOICES["interpolator"],
        default="kriging",
        help="default: kriging",
    )
    flags.add_json(parser)
    flags.add_engine(parser, "float32")


def run(args: argparse.Namespace) -> int:

    terrain = _terrain()
    if args.samples > len(terrain) - _HELD_OUT:
        raise ValueError(f"--samples must be at most {len(terrain) - _HELD_OUT}, not {args.samples}")
    folder = Path(args.output)
    folder.mkdir(parents=True, exist_ok=True)
    picture = str(folder / "map.png")
    files.check_picture(picture)

    shuffled = np.random.default_rng(0).permutation(terrain)
    test, train = shuffled[:_HELD_OUT], shuffled[_HELD_OUT : _HELD_OUT + args.samples]
    extent = terrain[:, :2].max(axis=0)
    for name, rows in (("samples.csv", train), ("test.csv", test)):
        files.write_columns(folder / name, _NAMES, rows)
    spacing, settings = np.sqrt(extent.prod() / len(train)), flags.engine_options(args)
    kernel = gpukern.Gaussian(bandwidth=_SPACINGS * spacing) if args.interpolator == "smooth" else None
    start = time.perf_counter()
    # This also leaves the build that is reported free of loading and compiling.
    table, errors = _quality(train, test, settings | {"progress": False})
    first = time.perf_counter() - start
    grid = {"shape": args.shape, "bounds": [(0, side) for side in extent], "lookup": "linear"}
    model = gpukern.build(
        folder / "samples.csv",
        folder / "model.npz",
        kernel,
        interpolator=args.interpolator,
        **grid,
        **settings,
    )

    report = Report()
    report.add("terrain", "the Jacksboro fault, Tennessee (matplotlib's sample elevation model)")
    report_build(report, model.build_)
    report_errors(report, model, test[:, :2], test[:, 2:])
    if model.std_ is not None:
        mean, std = model.predict(test[:, :2], return_std=True)
        share = float(np.mean(np.abs(mean - test[:, 2]) <= 1.96 * std))
        report.add("coverage", f"{share:.1%} of them lie within their 95% intervals", coverage=share)
    report.add_table(table, held_out_rmse=errors)
    report.add(
        "first run", f"{first:.2f} s for that table, with loading and any compiling", first_seconds=first
    )
    nodes = " x ".join(map(str, model.grid_.shape))
    title = f"{len(train):,} scattered samples on {nodes} nodes, by {args.interpolator}"
    files.save_picture(gpukern.plot.grid(model, cmap="gist_earth"), picture, title)
    report.add("wrote", f"{picture}, and beside it model.npz, samples.csv and test.csv", plot=picture)
    report.show(args.json)
    return 0


def _quality(train: np.ndarray, test: np.ndarray, settings: dict[str, Any]) -> tuple[str, dict[str, float]]:
    """Each interpolator's error at the held-out points, with its defaults, beside SciPy's triangulation."""
    from scipy.interpolate import griddata

    X, y, points = train[:, :2], train[:, 2:], test[:, :2]
    found = {name: files.values_by(name, X, y, points, settings) for name in CHOICES["interpolator"]}
    linear = griddata(X, y, points)  # which has no value outside the samples' hull
    found["SciPy griddata"] = np.where(np.isnan(linear), griddata(X, y, points, "nearest"), linear)
    errors = {name: float(np.sqrt(np.mean((values - test[:, 2:]) ** 2))) for name, values in found.items()}
    lines = [f"{name:<16}{errors[name]:>17.2f}" for name in sorted(errors, key=errors.__getitem__)]
    return "\n".join([f"{'interpolator':<16}held-out RMSE (m)", *lines]), errors


def _terrain() -> np.ndarray:
    """A row for each point of the elevation model: kilometres from its south-west corner, and metres up."""
    with files.sample_terrain() as model:
        heights = model["elevation"][::-1]  # stored from the north
        latitude = np.radians((model["ymin"] + model["ymax"]) / 2)
        step = _KM_PER_DEGREE * np.array([model["dx"] * np.cos(latitude), model["dy"]])
    north, east = np.indices(heights.shape).reshape(2, -1)
    return np.column_stack([(east * step[0]).round(4), (north * step[1]).round(4), heights.ravel()])
