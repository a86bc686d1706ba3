"""Flags that several commands share, and the arguments that they stand for."""

import argparse
import re
from collections.abc import Callable
from typing import Any

from gpukern.extras import require
from gpukern.geometry.spaces import Geometry, Periodic, Sphere
from gpukern.io.names import split_names
from gpukern.io.read.options import FORMATS, WHITESPACE, ReadOptions
from gpukern.kernels.units import ISO_DATE, amount_of, has_amounts
from gpukern.models.maps.choices import MISSING, TRANSFORMS

_SPELLED = {"tab": "\t", "\\t": "\t", "space": WHITESPACE}


def per_axis(convert: Callable[[str], Any]) -> Callable[[str], Any]:
    """An argument type for one value, or one per axis with commas between."""

    def parse(text: str) -> Any:
        try:
            values = tuple(map(convert, text.split(",")))
        except ValueError:
            kind = {int: "whole number", _length: "number or a duration such as 6h"}.get(convert, "number")
            raise argparse.ArgumentTypeError(
                f"{text!r} is not a {kind}, or several with commas between"
            ) from None
        return values[0] if len(values) == 1 else values

    return parse


def _length(text: str) -> float | str:
    return text.strip() if has_amounts(amount_of(text)) else float(text)


#: An argument type for a distance, or one per axis. Along an axis of times it may be a duration.
lengths = per_axis(_length)


def bounds(text: str) -> list[tuple[Any, Any]]:
    def pair(span: str) -> tuple[Any, Any]:
        dated = re.match(ISO_DATE, span)
        low, high = re.split(f":(?={ISO_DATE})", span) if dated else map(float, span.split(":"))
        return low, high

    try:
        return [pair(span) for span in text.split(",")]
    except ValueError:
        raise argparse.ArgumentTypeError(
            f"{text!r} is not LOW:HIGH for each axis, as in -5:5,0:1 or 2024-03-01:2024-03-02T12:00"
        ) from None


def limits(text: str) -> tuple[Any, Any]:
    """The lows and the highs."""
    try:
        low, high = zip(*(map(_length, span.split(":")) for span in text.split(",")), strict=True)
    except ValueError:
        raise argparse.ArgumentTypeError(f"{text!r} is not LOW:HIGH, or one such for each axis") from None
    return low, high


def geometry(text: str) -> Geometry | str:
    """The plane stays a word, so that it can be told from no flag."""
    name, _, rest = text.lower().partition(":")
    try:
        if name == "sphere":
            return Sphere(float(rest)) if rest else Sphere()
        if name == "periodic" and rest:
            periods = tuple(
                None if word.strip() in ("", "none") else _length(word) for word in rest.split(",")
            )
            return Periodic(periods if len(periods) > 1 else periods[0])
    except ValueError as error:
        raise argparse.ArgumentTypeError(f"{text!r}: {error}") from None
    if text.lower() != "plane":
        raise argparse.ArgumentTypeError(f"{text!r} is not plane, sphere[:RADIUS] or periodic:360,none")
    return name


def geometry_text(given: Geometry | str) -> str:
    """What `geometry` reads."""
    if isinstance(given, Periodic):
        periods = given.period if isinstance(given.period, tuple) else (given.period,)
        return "periodic:" + ",".join(repr(period).strip("'").lower() for period in periods)
    return "sphere" + f":{given.radius}" * (given != Sphere()) if isinstance(given, Sphere) else str(given)


def count(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number of at least 1")
    return int(text)


def _character(text: str) -> str:
    return _SPELLED.get(text, text)


def add_json(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print the result as one JSON object")


def add_columns(
    parser: argparse.ArgumentParser, *, targets: bool = True, weights: bool = False, fitting: bool = False
) -> None:
    group = parser.add_argument_group("columns", "by name, by position from 1, or as a range such as 2-5")
    group.add_argument("--inputs", type=split_names, default=(), metavar="X,Y", help="the coordinates")
    if targets:
        group.add_argument("--targets", type=split_names, default=(), metavar="Z", help="the values")
    if weights or fitting:
        group.add_argument("--weights", "--sample-weight", metavar="W", help="a weight for each sample")
    if fitting:
        group.add_argument(
            "--groups", metavar="G", help="labels of samples to hold out together (--cv groups)"
        )


def add_reading(parser: argparse.ArgumentParser, *, projecting: bool = False) -> None:
    add = parser.add_argument_group("coordinate system").add_argument
    add("--crs", help="of a table that names none, such as EPSG:4326")
    if projecting:
        add("--to-crs", metavar="CRS", help="project the samples to this one")
    group = parser.add_argument_group("reading", "needed only where the file leaves room for doubt")
    add = group.add_argument
    add("--drop-missing", action="store_true", help="leave out rows with a missing value, and count them")
    add("--nodata", action="append", default=[], metavar="VALUE", help="a value that means none; repeatable")
    add("--below-limit", type=float, metavar="SHARE", help="read <0.5 as this share of 0.5, from 0 to 1")
    add("--above-limit", type=float, metavar="FACTOR", help="read >100 as this multiple of 100")
    add(
        "--variable",
        type=split_names,
        default=(),
        metavar="NAME",
        help="the arrays to take from a .mat, .npz or NetCDF file",
    )
    add("--sheet", metavar="NAME", help="of a workbook, by name or position from 1")
    add("--layer", metavar="NAME", help="of a GeoPackage, by name or position from 1")
    add(
        "--classes",
        type=per_axis(int),
        default=(),
        metavar="2,9",
        help="of LAS points to keep (default: all but noise)",
    )
    add("--format", choices=FORMATS, help="the format, where the suffix does not say")
    add("--delimiter", type=_character, metavar="CHAR", help="between cells: a character, tab or space")
    add("--decimal", metavar="MARK", help="the decimal mark: . or ,")
    add("--thousands", type=_character, metavar="MARK", help="the thousands separator: , . ' or space")
    add("--header", action=argparse.BooleanOptionalAction, help="whether the first row holds names")
    add("--skip-rows", type=int, default=0, metavar="N", help="ignore the first N lines")
    add("--encoding", default="utf-8", metavar="NAME", help="of a text file (default: utf-8)")


def add_missing(group: Any) -> None:
    group.add_argument(
        "--missing", choices=MISSING, help="skip: each target uses the rows that have it (default: raise)"
    )


def add_modelling(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "--geometry",
        type=geometry,
        metavar="NAME",
        help="plane (default); sphere, for longitude and latitude, with lengths in km; or periodic:360,none",
    )
    add("--transform", choices=TRANSFORMS, help="log: fit the logarithms of skewed, positive targets")


def modelling_options(args: argparse.Namespace) -> dict[str, Any]:
    return given(args, "transform") | (
        {"geometry": args.geometry} if isinstance(args.geometry, Geometry) else {}
    )


def reading_flags(args: argparse.Namespace) -> dict[str, Any]:
    """By flag, the columns and the ways of reading that were given."""
    given = {name: getattr(args, name, None) or None for name in ("inputs", "targets", "weights")}
    given |= {k: v for k, v in vars(read_options(args)).items() if v != getattr(ReadOptions, k)}
    spelled = {"--variable" if k == "variables" else "--" + k.replace("_", "-"): v for k, v in given.items()}
    return {flag: value for flag, value in spelled.items() if value is not None}


def read_options(args: argparse.Namespace) -> ReadOptions:
    return ReadOptions(
        format=args.format,
        variables=tuple(args.variable),
        encoding=args.encoding,
        delimiter=args.delimiter,
        decimal=args.decimal,
        thousands=args.thousands,
        header=args.header,
        skip_rows=args.skip_rows,
        nodata=tuple(args.nodata),
        drop_missing=args.drop_missing,
        below_limit=args.below_limit,
        above_limit=args.above_limit,
        sheet=args.sheet,
        layer=args.layer,
        classes=args.classes,
        crs=args.crs,
        to_crs=getattr(args, "to_crs", None),
        missing=getattr(args, "missing", None) or "raise",
    )


def add_engine(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("computing").add_argument
    add("--backend", choices=("auto", "cuda", "numba", "numpy"), help="default: GPUKERN_BACKEND, or auto")
    add("--dtype", choices=("float32", "float64"), default="float32", help="default: float32")
    add("--memory", metavar="SIZE", help="working memory beyond inputs and result, such as 2GB")
    add("--threads", type=count, metavar="N", help="CPU threads (default: GPUKERN_THREADS, or all)")
    add("--progress", action=argparse.BooleanOptionalAction, default=True, help="a bar, on a terminal only")


def add_method(group: Any, *more: str) -> None:
    add = group.add_argument
    add("--method", choices=("auto", "direct", "separable", "spread", *more), help="default: auto")
    add("--tol", type=float, help="accuracy, as a share of the values' range (default: 1e-5 in float32)")


def engine_options(args: argparse.Namespace) -> dict[str, Any]:
    return given(args, "backend", "dtype", "memory", "threads", "progress")


def add_lookup(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("looking up").add_argument
    add("--lookup", choices=("nearest", "linear"), help="take the nearest node, or interpolate between nodes")
    add("--outside", choices=("warn", "edge", "nan", "raise"), help="what a point outside the grid gets")


def given(args: argparse.Namespace, *flags: str) -> dict[str, Any]:
    """The `flags` that have a value, so that the others keep the library's defaults."""
    return {flag: getattr(args, flag) for flag in flags if getattr(args, flag) is not None}


def check_plot(path: str | None, *others: str | None) -> None:
    from gpukern.plot.files import check_picture

    check_picture(path, *others)
    if path is not None:
        require("matplotlib", "Plotting").use("agg")  # a file needs no window
