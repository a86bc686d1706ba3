"""``python -m bench``: run the suite, write the performance page, compare two runs, or fit the cost model."""

from __future__ import annotations

import argparse
import datetime
import math
import os
import re
import signal
import sys
import time
from collections.abc import Sequence
from pathlib import Path

from bench import cases, machine, results, runner, tables
from bench.case import ROOT, Case, Tool
from gpukern import backends


def _run(args: argparse.Namespace) -> int:
    start = time.monotonic()
    if not args.minutes > 0:
        raise ValueError(f"--minutes must be positive, not {args.minutes:g}")
    if args.gpu and not (cuda := backends.status("cuda")).available:
        raise ValueError(f"--gpu needs a working device: {cuda.detail}")
    if "OPENBLAS_CORETYPE" in os.environ and not args.quick:
        print("bench: OPENBLAS_CORETYPE is set, which may deny peers their best kernels", file=sys.stderr)

    def selected(case: Case, tool: Tool) -> bool:
        return case.gpu == args.gpu and bool(args.k.search(f"{case.name}:{tool.name}"))

    modules = cases.modules()
    chosen = [
        case for module in modules for case in module.CASES if any(selected(case, t) for t in case.tools)
    ]
    if not chosen:
        raise ValueError(f"no case matches {args.k.pattern!r}: see python -m bench list")
    described = machine.describe(args.gpu)
    path = args.o or (None if args.quick else results.default_path(described))
    found = results.resume(path, described, args.quick, anew=not (args.resume or args.k.pattern))
    if path:
        path.parent.mkdir(parents=True, exist_ok=True)

    def wanted(case: Case, tool: Tool) -> bool:
        done = found["cases"].get(case.name, {}).get(tool.name, {}).get("status") == "ok"
        return selected(case, tool) and not (args.resume and done)

    failures = []
    try:
        for case, tool, record in runner.run(modules, wanted, args.quick, start + 60 * args.minutes):
            print(tables.progress_line(case, tool, record), flush=True)
            record = record | {"date": datetime.date.today().isoformat()}
            if record["status"] in ("wrong", "crashed"):
                failures.append(f"{case.name}:{tool.name}")
            if record["status"] == "crashed":
                record["reason"] = record["reason"].splitlines()[-1]
            found["cases"].setdefault(case.name, {})[tool.name] = record
            if path:
                results.write(path, found)
    except runner.OutOfTime:
        left = [
            case.name
            for case in chosen
            if any(selected(case, t) and t.name not in found["cases"].get(case.name, {}) for t in case.tools)
        ]
        print(
            f"bench: out of time, and --resume goes on with {', '.join(left) or 'the rest'}", file=sys.stderr
        )
    if path and not args.quick:
        results.raise_limits(found)
        results.write(path, found)
        print("", *tables.verdict_lines(chosen, found["cases"]), sep="\n")
    print(f"\n{len(chosen)} cases in {time.monotonic() - start:.0f} s" + f", saved in {path}" * bool(path))
    if failures:
        print(f"bench: wrong or crashed: {', '.join(failures)}", file=sys.stderr)
    return int(bool(failures))


def _list(args: argparse.Namespace) -> int:
    for module in cases.modules():
        for case in module.CASES:
            print(f"{case.name}  {case.title}  [{', '.join(tool.name for tool in case.tools)}]")
    return 0


def _report(args: argparse.Namespace) -> int:
    from bench import page

    paths = args.files or sorted(results.FOLDER.glob("*.json"))
    unexplained = page.write(args.o, cases.modules(), {path.name: results.read(path) for path in paths})
    print(f"wrote {args.o}")
    if unexplained:
        print(
            f"bench: {page.REASONS} gives no reason for the misses in {', '.join(unexplained)}",
            file=sys.stderr,
        )
    return 0


def _compare(args: argparse.Namespace) -> int:
    from bench import compare

    lines, regressions = compare.compare(results.read(args.before), results.read(args.after), args.threshold)
    print(*lines, sep="\n")
    return int(regressions > 0)


def _costs(args: argparse.Namespace) -> int:
    from bench import costs

    if args.quick and args.write:
        raise ValueError("a quick run times nothing worth writing")
    costs.main(args.backend, args.quick, args.write)
    return 0


def _pattern(text: str) -> re.Pattern[str]:
    try:
        return re.compile(text)
    except re.error as error:
        raise argparse.ArgumentTypeError(f"{text!r} is not a regular expression: {error}") from None


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="python -m bench", description="gpukern beside its peers.")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    run = commands.add_parser("run", help="measure; fails if a case crashes or our result is wrong")
    run.add_argument(
        "--quick", action="store_true", help="small workloads, one call each: a check, not a timing"
    )
    run.add_argument("--gpu", action="store_true", help="the GPU cases instead of the CPU's")
    run.add_argument("-k", type=_pattern, default="", metavar="PATTERN", help="a regex to find in CASE:TOOL")
    run.add_argument("-o", type=Path, metavar="FILE", help="the results (default: in bench/results)")
    run.add_argument(
        "--resume", action="store_true", help="skip what the file holds; without this or -k, it is emptied"
    )
    run.add_argument("--minutes", type=float, default=math.inf, help="stop after so long")
    run.set_defaults(command=_run)

    commands.add_parser("list", help="name the cases and their tools").set_defaults(command=_list)

    report = commands.add_parser("report", help="write the performance page and its plots")
    report.add_argument(
        "files", nargs="*", type=Path, help="one CPU's, and perhaps a GPU's (default: bench/results/*.json)"
    )
    report.add_argument("-o", type=Path, default=ROOT / "docs" / "performance.md", metavar="PAGE")
    report.set_defaults(command=_report)

    compare = commands.add_parser("compare", help="flag regressions between two runs; fails if there are any")
    compare.add_argument("before", type=Path)
    compare.add_argument("after", type=Path)
    compare.add_argument("--threshold", type=float, default=0.1, help="the share by which a figure may grow")
    compare.set_defaults(command=_compare)

    costs = commands.add_parser("costs", help="fit the cost model's constants to this machine")
    costs.add_argument("--backend", choices=("numba", "numpy"), default="numba")
    costs.add_argument("--quick", action="store_true", help="tiny jobs: a check, not a fit")
    costs.add_argument("--write", action="store_true", help="put the fitted values in gpukern/costs.py")
    costs.set_defaults(command=_costs)

    args = parser.parse_args(argv)
    try:
        return args.command(args)
    except (ValueError, OSError) as error:
        print(f"bench: error: {error}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        return 130


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that workers and their files go too
    sys.exit(main())
