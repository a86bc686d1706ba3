"""The kernel that `--kernel` and its companions describe."""

import argparse
import ast
import inspect
from typing import Any

from gpukern import Kernel
from gpukern.cli.flags import given, lengths, per_axis
from gpukern.interface.words import KERNELS, has_bandwidth, is_duration, taking

_EXAMPLE = "'2*gaussian(bandwidth=1) + matern(nu=2.5, bandwidth=5)'"


def add_shape(group: Any) -> None:
    """The flags that say all of a kernel but its width."""
    add = group.add_argument
    add("--kernel", metavar="NAME", help=f"{', '.join(KERNELS)}; or a formula such as {_EXAMPLE}")
    add(
        "--angle",
        type=per_axis(float),
        metavar="DEGREES",
        help="of the first bandwidth, anticlockwise from the first axis; in 3-D also TURN,DIP,ROLL",
    )
    add("--nu", type=float, help="matern: 0.5, 1.5 (default) or 2.5")


def add_kernel(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group(
        "kernel", "a bandwidth that is left out is chosen; with none of these, kriging fits its covariance"
    )
    add_shape(group)
    add, width = group.add_argument, group.add_mutually_exclusive_group().add_argument
    width("--bandwidth", type=lengths, metavar="H", help="the kernel's width, or one per axis: 10,10,6h")
    width("--gamma", type=per_axis(float), metavar="G", help="the same as a rate: 1/(2 H^2) for a Gaussian")
    add(
        "--tune",
        action="store_true",
        help="choose the bandwidths of a formula, whose parts keep their ratios; kriging: of any kernel",
    )
    add("--coef0", type=float, metavar="C", help="polynomial and sigmoid: the constant term")
    add(
        "--degree",
        type=int,
        metavar="N",
        help="polynomial: its power. Other kernels: 0 for a weighted mean (default), 1 for local-linear",
    )


def kernel_options(args: argparse.Namespace) -> dict[str, Any]:
    """The ``kernel``, whether to ``tune`` it, and the ``degree`` of the local fit."""
    name = (args.kernel or "gaussian").strip().lower()
    arguments, degree = given(args, "bandwidth", "gamma", "nu", "coef0", "angle"), args.degree or 0
    searching, is_kriging = (
        args.interpolator in (None, "auto", *taking("kernel")),
        args.interpolator == "kriging",
    )
    # No kernel means a Gaussian to a smooth, but to kriging a covariance of its own choice.
    if name == "gaussian" and not arguments and (not args.kernel or (searching and not is_kriging)):
        return {"kernel": None, "degree": degree, "tune": args.tune}
    if name == "polynomial":
        if args.degree is None:
            raise ValueError("--kernel polynomial needs --degree")
        arguments["degree"], degree = args.degree, 0
    if name.isidentifier():
        lacks_width = searching and _lacks_width(name, arguments)
        if args.tune and not (lacks_width or is_kriging):
            raise ValueError("--tune chooses a bandwidth, so it goes with a formula, or with no --bandwidth")
        if lacks_width:  # any will do, but an angle needs one for each axis, however many there are
            arguments["bandwidth"] = 1 if args.angle is None else (1,)
        return {
            "kernel": _make(name, arguments, "--"),
            "degree": degree,
            "tune": lacks_width or args.tune,
        }
    if arguments:
        raise ValueError(
            f"--{next(iter(arguments))} does not apply to a --kernel formula; write it in the formula"
        )
    try:
        kernel = _evaluate(ast.parse(name, mode="eval").body)
    except SyntaxError:
        kernel = None
    if not isinstance(kernel, Kernel):
        raise ValueError(f"--kernel {args.kernel!r} is neither a name nor a formula such as {_EXAMPLE}")
    return {"kernel": kernel, "degree": degree, "tune": args.tune}


def _lacks_width(name: str, arguments: dict[str, Any]) -> bool:
    return has_bandwidth(name) and not {"bandwidth", "gamma"} & set(arguments)


def _make(name: str, arguments: dict[str, Any], dashes: str = "") -> Kernel:
    if name not in KERNELS:
        raise ValueError(f"--kernel {name!r} is not one of {', '.join(KERNELS)}")
    kind = KERNELS[name]
    for argument in arguments:
        if argument not in inspect.signature(kind).parameters:
            raise ValueError(f"{dashes}{argument} does not apply to the {name} kernel")
    if _lacks_width(name, arguments):
        raise ValueError(f"the {name} kernel needs {dashes}bandwidth or {dashes}gamma")
    return kind(**arguments)


def _evaluate(node: ast.expr) -> Any:
    """Sums and products of numbers and kernels. Nothing in the text is run as code."""
    match node:
        case ast.BinOp(left, ast.Add() | ast.Mult() as operator, right):
            a, b = _evaluate(left), _evaluate(right)
            if isinstance(operator, ast.Mult):
                return a * b
            if isinstance(a, Kernel) and isinstance(b, Kernel):
                return a + b
        case ast.Call(ast.Name(name), [], keywords):
            return _make(name, {str(keyword.arg): _number(keyword.value) for keyword in keywords})
        case ast.Name(name):
            return _make(name, {})
    return _number(node)


def _number(node: ast.expr) -> Any:
    match node:
        case ast.Constant(int() | float() as value):
            return value
        case ast.Constant(str() as duration) if is_duration(duration):
            return duration
        case ast.UnaryOp(ast.USub(), ast.Constant(int() | float() as value)):
            return -value
        case ast.Tuple(items) | ast.List(items):
            return tuple(map(_number, items))
    raise SyntaxError(ast.unparse(node))
