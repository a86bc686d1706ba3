"""The command line: arguments in, messages out.

Each command is a module with `add_arguments(parser)` and `run(args)`. Only the one called is imported.
"""

import argparse
import functools
import gc
import importlib
import os
import re
import sys
import warnings
from collections.abc import Sequence
from typing import Any, NoReturn

import gpukern
from gpukern.cli.spelling import Flags, in_flags

COMMANDS = {
    "demo": "krige real terrain from scattered samples, score it and draw the map and its errors",
    "build": "turn a table of samples into a grid model",
    "compare": "find which interpolator predicts held-out samples best",
    "check": "find bad samples: each row's held-out residual, and the rows that are suspect",
    "predict": "look up a model's values at the points in a table",
    "score": "measure a model's error on a table of known values",
    "tune": "search for the bandwidth, and show the error curve",
    "plot": "draw a model: its map, variogram, a point's weights, residuals or a kernel matrix",
    "export": "write a model's grid as a raster, a volume, arrays, a table or contours",
    "summarize": "find a map's means, totals and areas beyond a limit, in each polygon or as a whole",
    "info": "list the backends and devices, or describe a model",
    "bench": "time the backends on this machine",
}

_INTERRUPTED, _BROKEN_PIPE = 130, 141  # as a shell reports SIGINT and SIGPIPE
_OBJECTS_BETWEEN_COLLECTIONS = 50_000


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"gpukern: error: {message} (see {self.prog} --help)\n")


def program() -> int:
    """`main` as a whole process, whose imports make many objects and no garbage. Looking among them for
    cycles, as they are made and again at the exit, would take a tenth of a small build's time."""
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    try:
        return main()
    finally:
        gc.freeze()


def main(argv: Sequence[str] | None = None) -> int:
    """Run one command, and return its exit status."""
    words = _attach_negative_values(sys.argv[1:] if argv is None else argv)
    parser = _Parser(prog="gpukern", description="Grids from scattered samples, on a GPU or the CPU.")
    parser.add_argument("--version", action="version", version=f"gpukern {gpukern.__version__}")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND")
    for name, summary in COMMANDS.items():
        command = commands.add_parser(name, help=summary, description=f"{summary[0].upper()}{summary[1:]}.")
        if words[:1] == [name]:
            module = importlib.import_module(f"gpukern.cli.{name}")
            module.add_arguments(command)
            command.set_defaults(run=module.run)
    if not words:
        parser.print_help()
        return 2
    try:
        args = parser.parse_args(words)
    except SystemExit as stop:
        return int(stop.code or 0)
    return _run(args, words)


def _run(args: argparse.Namespace, words: list[str]) -> int:
    try:
        with warnings.catch_warnings():
            warnings.showwarning = functools.partial(_show_warning, words, set())
            # The commands match columns by name themselves, and hand the model bare arrays.
            warnings.filterwarnings("ignore", "X does not have valid feature names")
            status: int = args.run(args)
        sys.stdout.flush()
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # or Python complains as it exits
        return _BROKEN_PIPE
    except KeyboardInterrupt:
        print("gpukern: interrupted", file=sys.stderr)
        return _INTERRUPTED
    except (ValueError, TypeError, OSError, ImportError, MemoryError, RuntimeError) as error:
        if os.environ.get("GPUKERN_TRACEBACK"):
            raise
        print(f"gpukern: error: {_one_line(error, words)}", file=sys.stderr)
        return 1
    return status


def _attach_negative_values(argv: Sequence[str]) -> list[str]:
    """Join `--bounds -5:5` into `--bounds=-5:5`, or argparse takes the value for a flag."""
    words: list[str] = []
    for word in argv:
        if words and re.fullmatch(r"--[a-z-]+", words[-1]) and re.match(r"-\.?\d", word):
            words[-1] += f"={word}"
        else:
            words.append(word)
    return words


@functools.cache
def all_flags() -> Flags:
    """Those of every command, since one command's message may advise a flag of another."""
    flags: dict[str, argparse.Action] = {}
    for name in COMMANDS:
        parser = _Parser(add_help=False)
        importlib.import_module(f"gpukern.cli.{name}").add_arguments(parser)
        flags = parser._option_string_actions | flags  # noqa: SLF001 (argparse has no public list)
    return flags


def _one_line(problem: object, words: list[str]) -> str:
    if isinstance(problem, OSError) and problem.filename and problem.strerror:
        return f"{problem.filename}: {in_flags(problem.strerror, all_flags, words)}"
    return " ".join(in_flags(str(problem), all_flags, words).split()) or type(problem).__name__


def _show_warning(words: list[str], shown: set[str], message: Warning | str, *_: Any, **__: Any) -> None:
    """Each once, though every file and batch may give it."""
    if (line := _one_line(message, words)) not in shown:
        shown.add(line)
        print(f"gpukern: warning: {line}", file=sys.stderr)
