"""The performance page: one machine's results, as Markdown."""

from __future__ import annotations

import fnmatch
import inspect
import tomllib
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from types import ModuleType
from typing import Any

from bench import plots
from bench.case import Case, Tool
from bench.cases import HEADLINE
from bench.measure import LONG
from bench.results import Results, dates, machine_name, timed
from bench.tables import error_text
from bench.targets import Target
from bench.units import duration, figure, size
from gpukern.io.atomic import atomic_path

REASONS = Path(__file__).with_name("reasons.toml")
#: The rows shown of a sweep, and the least share of a limit that is worth showing.
_WORST, _NOTABLE = 5, 0.1

_NO_GPU = """\
**No GPU has run the GPU cases**, so this page has no GPU figure: [the GPU page](reference/gpu.md) has
estimates, and the command that measures."""

_METHOD = f"""\
## Method

- Each tool runs in a process of its own, with the same threads and, unless its note says otherwise, the same
  precision. In a few cases the tools take turns in one process, which evens out noise.
- A time is the median of the calls after the first, so it leaves out loading and compiling. A call of ours of
  over {LONG:g} s, and a slow peer's, is timed once. A slow peer may do a part of the work: ~ marks a time
  scaled up from that.
- In the last column of a table, the target is in brackets, and a miss is in bold.
- An error is the worst against an independent float64 oracle. Each section says of what it is a share.
- A share of a limit is the work that no method can avoid, over what the machine does in a loop of nothing but
  multiply-adds (FMA) or in a large copy (memory). A kernel's `exp` counts as no work.

```sh
pip install -e ".[bench]"
python -m bench run                        # everything; -k PATTERN chooses cases, and `list` names them
python -m bench run --minutes 10           # stop then; --resume goes on from there
python -m bench report                     # this page, with the reasons in bench/reasons.toml
python -m bench compare OLD.json NEW.json  # fails if a time or a peak of ours grew by over 10%
python -m bench costs                      # fit the constants from which plans are made
python -m bench run --quick                # tiny workloads, to check that every case runs and is right
```"""

Record = dict[str, Any]
Miss = tuple[Case, Target]


def write(path: Path, modules: Sequence[ModuleType], files: Mapping[str, Results]) -> list[str]:
    """Write the page, and its plots in ``images`` beside it. It returns the misses that have no reason.

    ``files`` are results by their files' names: one CPU's, and perhaps one GPU's.
    """
    for name, run in files.items():
        if run["quick"]:
            raise ValueError(f"{name} is a quick run, which times nothing")
    runs = {bool(run["machine"]["gpu"]): run for run in files.values()}
    if len(runs) < len(files) or False not in runs:
        given = ", ".join(files) or "none"
        raise ValueError(f"the page shows one CPU's results, and at most one GPU's, but was given {given}")
    modules = [module for module in modules if module.CASES[0].gpu in runs]
    cases = [(case, runs[case.gpu]) for module in modules for case in module.CASES]
    reasons = _reasons(cases)
    parts = ["# Performance", *_headline(runs[False], [case for case, _ in cases], path.parent)]
    if not any(case.gpu and timed(run, case) for case, run in cases):
        parts.append(_NO_GPU)
    untimed = {case.name for m in modules if getattr(m, "ERRORS_ONLY", False) for case in m.CASES}
    parts += [*_targets(cases, reasons), *_losses([pair for pair in cases if pair[0].name not in untimed])]
    for module in modules:
        parts += _section(module, runs[module.CASES[0].gpu], path.parent)
    parts += [
        "## The machine",
        *(_hardware(name, run) for name, run in files.items()),
        *_gaps(cases),
        _METHOD,
    ]
    with atomic_path(path) as temporary:
        temporary.write_text("\n\n".join(parts) + "\n", encoding="utf-8")
    return list(dict.fromkeys(case.name for case, _ in reasons.get("", ())))


def _table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """A Markdown table, without the columns that are empty."""
    rows = list(rows)
    kept = [c for c in range(len(header)) if any(row[c] for row in rows)]
    lines = [[row[c].replace("|", "\\|") for c in kept] for row in (header, ["---"] * len(header), *rows)]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def _time(record: Record) -> str:
    if "seconds" in record:
        return "~" * ("extrapolated" in record) + duration(record["seconds"])
    return f"{record['status']}: {record['reason']}" if record else "not measured"


def _rival(run: Results, case: Case) -> tuple[Tool, Record] | None:
    """The fastest peer. One whose result is not judged does other work."""
    peers = [
        (tool, record) for tool, record in timed(run, case).items() if not tool.ours and "error" in record
    ]
    return min(peers, key=lambda pair: pair[1]["seconds"], default=None)


def _comparisons(run: Results, cases: Iterable[Case]) -> Iterator[tuple[Case, Record, Tool, Record]]:
    for case in cases:
        if (ours := timed(run, case).get(case.tools[0])) and (rival := _rival(run, case)):
            yield case, ours, *rival


def _headline(run: Results, cases: Sequence[Case], folder: Path) -> Iterator[str]:
    yield (
        f"Every figure is from `python -m bench` on {machine_name(run)}. The cases were measured in several "
        "runs, on [the dates below](#the-machine). A *peer* is another tool that does the same work, and "
        "[Method](#method) says how each is timed. To time your own machine in under a minute, run "
        "`gpukern bench`."
    )
    found = list(_comparisons(run, [case for name in HEADLINE for case in cases if case.name == name]))
    if not found:
        return
    yield _table(
        ("work", "gpukern", "fastest other", "speed-up", "our error", "its error"),
        (
            (
                HEADLINE[case.name],
                _time(ours),
                f"{tool.name} {_time(theirs)}",
                f"{figure(theirs['seconds'] / ours['seconds'])}x",
                error_text(ours),
                error_text(theirs),
            )
            for case, ours, tool, theirs in found
        ),
    )
    bars = [
        (HEADLINE[case.name], tool.name, ours["seconds"], theirs["seconds"])
        for case, ours, tool, theirs in found
    ]
    plots.headline(folder / "images" / "performance.png", bars)
    yield "![Our time beside the fastest other tool's](images/performance.png)"


def _reasons(cases: Sequence[tuple[Case, Results]]) -> dict[str, list[Miss]]:
    """The missed targets, by their reason, which may be empty."""
    known, misses = tomllib.loads(REASONS.read_text(encoding="utf-8")), {}
    for case, run in cases:
        why = next((why for pattern, why in known.items() if fnmatch.fnmatchcase(case.name, pattern)), "")
        for target in case.targets:
            if target.judge(run["cases"], case.name).met is False:
                misses.setdefault(" ".join(why.split()), []).append((case, target))
    return misses


def _targets(cases: Sequence[tuple[Case, Results]], reasons: Mapping[str, list[Miss]]) -> Iterator[str]:
    counts = Counter(aim.judge(run["cases"], case.name).met for case, run in cases for aim in case.targets)
    records = {case.name: run["cases"] for case, run in cases}
    yield "## Targets missed"
    yield (
        f"Of {counts.total()} targets, {counts[True]} are met and **{counts[False]} are missed**"
        + f", with {counts[None]} not measured" * bool(counts[None])
        + ". Each miss is listed with its target in brackets, and is followed by its cause."
    )
    for why, misses in sorted(reasons.items(), key=lambda item: not item[0]):
        yield "\n".join(
            f"- {case.title}: {aim.finding(records[case.name], case.name)}" for case, aim in misses
        )
        yield f"Why: {why}" if why else "The cause is not known."


def _losses(cases: Sequence[tuple[Case, Results]]) -> Iterator[str]:
    rows = [
        (
            case.title,
            tool.name,
            f"{figure(ours['seconds'] / theirs['seconds'])}x",
            *map(error_text, (theirs, ours)),
        )
        for one, run in cases
        for case, ours, tool, theirs in _comparisons(run, [one])
        if theirs["seconds"] < ours["seconds"]
    ]
    yield "## Where a peer is faster"
    yield (
        _table(("case", "peer", "by", "its error", "ours"), rows) if rows else "In no case that was measured."
    )


def _section(module: ModuleType, run: Results, folder: Path) -> Iterator[str]:
    yield f"## {module.TITLE}"
    yield inspect.cleandoc(module.__doc__ or "")
    cases = module.CASES
    if getattr(module, "SWEEP", False):
        cases = sorted(
            cases, key=lambda case: -max((t.strain(run["cases"], case.name) for t in case.targets), default=0)
        )
        yield f"These are the {len(cases[:_WORST])} worst of its {len(cases)} cases."
        cases = cases[:_WORST]
    if getattr(module, "ERRORS_ONLY", False):
        yield _table(("case", "errors, the least first", "targets"), (_errors_row(run, c) for c in cases))
    else:
        yield _table(
            ("case", "gpukern", "error", "fastest other", "targets"), (_row(run, case) for case in cases)
        )
    pairs = dict.fromkeys((tool.name, tool.note) for case in cases for tool in case.tools if tool.note)
    if notes := {name: " or ".join(note for other, note in pairs if other == name) for name, _ in pairs}:
        yield "\n".join(f"- {name}: {note}." for name, note in notes.items())
    picture = f"images/performance-{module.__name__.rpartition('.')[2]}.png"
    if plots.curves(folder / picture, module.CASES, run):
        yield f"![{module.TITLE}]({picture})"


def _row(run: Results, case: Case) -> tuple[str, ...]:
    ours, beside = run["cases"].get(case.name, {}).get(case.tools[0].name, {}), ""
    if rival := _rival(run, case):
        beside = f"{rival[0].name} {_time(rival[1])}" + f"<br>error {error_text(rival[1])}" * (
            rival[1]["error"] is not None
        )
    time = _time(ours) + _share_of_limit(case, ours, run["limits"])
    facts = [f"{name} {figure(value)}" for name, value in ours.get("facts", {}).items() if name in case.shown]
    return case.title, time, "<br>".join([error_text(ours), *facts]), beside, _findings(run, case)


def _errors_row(run: Results, case: Case) -> tuple[str, ...]:
    errors = {tool.name: own["error"] for tool, own in timed(run, case).items() if own["error"] is not None}
    ranked = (f"{name} {errors[name]:.4g}" for name in sorted(errors, key=errors.__getitem__))
    return case.title, "<br>".join(ranked) or "not measured", _findings(run, case)


def _findings(run: Results, case: Case) -> str:
    """What was measured against each target, with a miss in bold."""
    return "<br>".join(
        ("**{}**" if aim.judge(run["cases"], case.name).met is False else "{}").format(
            aim.finding(run["cases"], case.name)
        )
        for aim in case.targets
    )


def _share_of_limit(case: Case, record: Record, limits: Mapping[str, float]) -> str:
    least, limit = max((case.flops / limits[case.dtype], "FMA"), (case.bytes / limits["bandwidth"], "memory"))
    share = least / record["seconds"] if "seconds" in record else 0
    return f"<br>{share:.0%} of {limit}" * (share >= _NOTABLE)


def _hardware(name: str, run: Results) -> str:
    machine, limits = run["machine"], run["limits"]
    facts = {
        "Hardware": f"{machine_name(run)}; {size(machine['memory'])}, {machine['system']}; "
        f"BLAS kernels for {machine['blas']}",
        "Limits": f"{figure(limits['float32'] / 1e9)} GFLOP/s in float32, {figure(limits['float64'] / 1e9)} "
        f"in float64; {size(limits['bandwidth'])}/s of memory",
        "Software": ", ".join(f"{name} {version}" for name, version in run["versions"].items()),
        "Measured": " to ".join(dict.fromkeys(dates(run)[:1] + dates(run)[-1:])),
        "Every tool's time, spread, first call, memory and error": f"`bench/results/{name}`",
    }
    return "\n".join(f"- {label}: {text}." for label, text in facts.items() if text)


def _gaps(cases: Sequence[tuple[Case, Results]]) -> Iterator[str]:
    gaps = Counter(
        (tool.name, record["status"], record["reason"])
        for case, run in cases
        for tool in case.tools
        if not tool.ours and "reason" in (record := run["cases"].get(case.name, {}).get(tool.name, {}))
    )
    if gaps:
        yield "Peers without a figure:"
        yield "\n".join(
            f"- {name}: {status} in {count} case{'s' * (count > 1)} ({reason})"
            for (name, status, reason), count in gaps.items()
        )
