"""The kernel that `--kernel` and its companions describe."""

import argparse
import ast
import inspect
from typing import Any

from gpukern.cli.flags import given, per_axis
from gpukern.kernels import stationary
from gpukern.kernels.base import Kernel
from gpukern.kernels.catalogue import SIMPLE

_KERNELS = {name.lower(): kind for name, kind in SIMPLE.items()}
_EXAMPLE = "'2*gaussian(bandwidth=1) + matern(nu=2.5, bandwidth=5)'"


def add_kernel(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group(
        "kernel", "with none of these, a Gaussian's bandwidth, or kriging's covariance, is fitted"
    )
    add = group.add_argument
    add("--kernel", metavar="NAME", help=f"{', '.join(_KERNELS)}; or a formula such as {_EXAMPLE}")
    width = group.add_mutually_exclusive_group().add_argument
    width("--bandwidth", type=per_axis(float), metavar="H", help="the kernel's width, or one per axis")
    width("--gamma", type=per_axis(float), metavar="G", help="the same as a rate: 1/(2 H^2) for a Gaussian")
    add("--nu", type=float, help="matern: 0.5, 1.5 (default) or 2.5")
    add("--coef0", type=float, metavar="C", help="polynomial and sigmoid: the constant term")
    add(
        "--degree",
        type=int,
        metavar="N",
        help="polynomial: its power. Other kernels: 0 for a weighted mean (default), 1 for local-linear",
    )


def kernel_and_degree(args: argparse.Namespace) -> tuple[Kernel | None, int]:
    """The kernel, or None if it is to be chosen, and the degree of the local fit."""
    name = (args.kernel or "gaussian").strip().lower()
    arguments = given(args, "bandwidth", "gamma", "nu", "coef0")
    if name == "polynomial":
        if args.degree is None:
            raise ValueError("--kernel polynomial needs --degree")
        return _make(name, arguments | {"degree": args.degree}, "--"), 0
    degree = args.degree or 0
    if name == "gaussian" and not arguments and not (args.kernel and args.interpolator in ("kriging", "idw")):
        return None, degree
    if name.isidentifier():
        return _make(name, arguments, "--"), degree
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
    return kernel, degree


def _make(name: str, arguments: dict[str, Any], dashes: str = "") -> Kernel:
    if name not in _KERNELS:
        raise ValueError(f"--kernel {name!r} is not one of {', '.join(_KERNELS)}")
    kind = _KERNELS[name]
    for argument in arguments:
        if argument not in inspect.signature(kind).parameters:
            raise ValueError(f"{dashes}{argument} does not apply to the {name} kernel")
    if issubclass(kind, stationary.Stationary) and not {"bandwidth", "gamma"} & set(arguments):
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
        case ast.UnaryOp(ast.USub(), ast.Constant(int() | float() as value)):
            return -value
        case ast.Tuple(items) | ast.List(items):
            return tuple(map(_number, items))
    raise SyntaxError(ast.unparse(node))
