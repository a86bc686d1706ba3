"""The performance page: results, as Markdown."""

from __future__ import annotations

import inspect
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from types import ModuleType
from typing import Any

from bench import curves
from bench.case import Case, Tool
from bench.measure import SLOW
from bench.results import Results, machine_name
from bench.tables import OUTCOMES, error_text, facts_text, time_text
from bench.units import duration, figure, size
from gpukern.io.atomic import atomic_path

_OPENING = """\
# Performance

`python -m bench report` writes this page from the files in `bench/results`. To time your own machine in under
a minute, run `gpukern bench`."""

_NO_GPU = """\
**No GPU has run the GPU cases**, so this page has no GPU figure. On a machine with one,
`python -m bench run --gpu` measures them."""

_METHOD = f"""\
## Method

- Each tool does each case in a process of its own, with the same threads and, unless its note says otherwise,
  the same precision. Where no memory is shown, the tools took turns in one process.
- A time is the median of the calls after the first, ± half their interquartile range. A call of over
  {SLOW:g} s may be timed only once, and then has no ±. A slow tool may do a part of the work, and its time is
  then marked as extrapolated.
- The first call includes loading compiled code, and compiling it if the cache lacks it.
- Memory is the most that the process held, with the interpreter and the inputs.
- An error is the worst against an independent float64 oracle. Each section says of what it is a share.
- The share of the limit is the work that no method can avoid, over what the machine did in a large matrix
  product (FMA) or a large copy (memory), whichever share is greater. A kernel's `exp` counts as no work.

```sh
pip install -e ".[bench]"
python -m bench run                        # everything; -k PATTERN chooses cases, and `list` names them
python -m bench report                     # this page
python -m bench compare OLD.json NEW.json  # fails if a time or a peak of ours grew by over 10%
python -m bench costs                      # fit the constants from which plans are made
python -m bench run --quick                # tiny workloads, to check that every case runs and is right
```"""

Record = dict[str, Any]


def write(path: Path, modules: Sequence[ModuleType], files: Mapping[str, Results]) -> None:
    """Write the page for the results in ``files``, by name, and its plots in ``images`` beside it."""
    for name, run in files.items():
        if run["quick"]:
            raise ValueError(f"{name} is a quick run, which times nothing")
    runs = list(files.values())
    cases = [case for module in modules for case in module.CASES]
    parts = [_OPENING]
    if not any(_timed(run, case) for run in runs for case in cases if case.gpu):
        parts.append(_NO_GPU)
    for run in runs:
        parts += _summary(run, [case for case in cases if case.gpu == bool(run["machine"]["gpu"])])
    for module in modules:
        parts += _section(module, runs, path.parent)
    with atomic_path(path) as temporary:
        temporary.write_text("\n\n".join([*parts, _METHOD]) + "\n", encoding="utf-8")


def _timed(run: Results, case: Case) -> dict[Tool, Record]:
    records = run["cases"].get(case.name, {})
    return {tool: records[tool.name] for tool in case.tools if "seconds" in records.get(tool.name, {})}


def _table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """A Markdown table, without the columns that are empty."""
    rows = list(rows)
    kept = [c for c in range(len(header)) if any(row[c] for row in rows)]
    lines = [[row[c].replace("|", "\\|") for c in kept] for row in (header, ["---"] * len(header), *rows)]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def _summary(run: Results, cases: Sequence[Case]) -> Iterator[str]:
    yield f"## {machine_name(run)}"
    yield _hardware(run)
    verdicts = [(case, aim, aim.judge(run["cases"], case.name)) for case in cases for aim in case.targets]
    counts = Counter(verdict.met for *_, verdict in verdicts)
    yield (
        f"**Targets:** {counts[True]} of {len(verdicts)} met, {counts[False]} missed"
        + f", {counts[None]} not measured" * bool(counts[None])
        + "."
    )
    if missed := [
        (case.title, str(aim), found.measured) for case, aim, found in verdicts if found.met is False
    ]:
        yield _table(("missed in", "wanted", "measured"), missed)
    if lost := [row for case in cases for row in _losses(run, case)]:
        yield "**Cases that we lose:**"
        yield _table(("case", "peer", "faster by", "its error", "ours"), lost)
    else:
        yield "No peer that was measured is faster in any case."
    gaps: dict[tuple[str, str, str], int] = Counter(
        (tool.name, record["status"], record["reason"])
        for case in cases
        for tool in case.tools
        if not tool.ours and "reason" in (record := run["cases"].get(case.name, {}).get(tool.name, {}))
    )
    if gaps:
        yield "**Peers without a figure:**"
        yield "\n".join(
            f"- {name}: {status} in {count} case{'s' * (count > 1)} ({reason})"
            for (name, status, reason), count in gaps.items()
        )


def _hardware(run: Results) -> str:
    machine, limits = run["machine"], run["limits"]
    dates = sorted({record["date"] for tools in run["cases"].values() for record in tools.values()})
    facts = {
        "Host": f"{machine['cpu']}, {size(machine['memory'])}, {machine['system']}; "
        f"BLAS kernels for {machine['blas']}",
        "Limits": f"{figure(limits['float32'] / 1e9)} GFLOP/s in float32, {figure(limits['float64'] / 1e9)} "
        f"in float64; {size(limits['bandwidth'])}/s of memory",
        "Software": ", ".join(f"{name} {version}" for name, version in run["versions"].items()),
        "Measured": " to ".join(dict.fromkeys(dates[:1] + dates[-1:])),
    }
    return "\n".join(f"- {label}: {text}." for label, text in facts.items() if text)


def _losses(run: Results, case: Case) -> Iterator[tuple[str, ...]]:
    """The peers that beat our first tool. One whose result is not judged does other work."""
    timed = _timed(run, case)
    ours = timed.get(case.tools[0])
    for tool, record in timed.items():
        if ours and not tool.ours and "error" in record and record["seconds"] < ours["seconds"]:
            factor = f"{figure(ours['seconds'] / record['seconds'])}x"
            yield case.title, tool.name, factor, error_text(record), error_text(ours)


def _section(module: ModuleType, runs: Sequence[Results], folder: Path) -> Iterator[str]:
    yield f"## {module.TITLE}"
    measured = [run for run in runs if any(case.name in run["cases"] for case in module.CASES)]
    if not measured:
        yield "Not measured. The cases and their targets are:"
        yield _table(("case", "targets"), [(c.title, "<br>".join(map(str, c.targets))) for c in module.CASES])
        return
    yield inspect.cleandoc(module.__doc__ or "")
    layout = _side_by_side if getattr(module, "SIDE_BY_SIDE", False) else _ours_and_others
    somewhere = {name for run in measured for name in run["cases"]}
    for run in measured:
        yield f"On {machine_name(run)}:"
        yield layout(run, [c for c in module.CASES if c.name in run["cases"] or c.name not in somewhere])
    if notes := _shared_notes(module.CASES):
        yield "\n".join(f"- {name}: {note}." for name, note in notes.items())
    picture = f"images/performance-{module.__name__.rpartition('.')[2]}.png"
    if curves.draw(folder / picture, module.CASES, measured):
        yield f"![{module.TITLE}]({picture})"


def _shared_notes(cases: Sequence[Case]) -> dict[str, str]:
    """By tool, the note that it has in every case. Any other note stands in its own row."""
    pairs = dict.fromkeys((tool.name, tool.note) for case in cases for tool in case.tools)
    counts = Counter(name for name, _ in pairs)
    return {name: note for name, note in pairs if note and counts[name] == 1}


def _ours_and_others(run: Results, cases: Sequence[Case]) -> str:
    rows, shared = [], _shared_notes(cases)

    def note(tool: Tool) -> str:
        return f" ({tool.note})" if tool.note and tool.name not in shared else ""

    for case in cases:
        records = run["cases"].get(case.name, {})
        first, *others = case.tools
        ours = records.get(first.name, {})
        beside = [f"{t.name}{note(t)} {_figures(records[t.name])}" for t in others if t.name in records]
        rows.append(
            (
                case.title + f"<br>*{facts_text(ours)}*" * ("facts" in ours),
                _time(ours) + note(first),
                duration(ours["first_seconds"]) if "first_seconds" in ours else "",
                size(ours["peak_memory"]) if "peak_memory" in ours else "",
                error_text(ours),
                _share_of_limit(case, ours, run["limits"]),
                "<br>".join(beside),
                _verdicts(run, case),
            )
        )
    header = ("case", "gpukern", "first call", "memory", "error", "of the limit", "others", "targets")
    return _table(header, rows)


def _side_by_side(run: Results, cases: Sequence[Case]) -> str:
    """A column for each tool, where all the cases have the same tools and targets."""
    tools, rows = cases[0].tools, []
    for case in cases:
        timed = _timed(run, case)
        times = [duration(timed[tool]["seconds"]) if tool in timed else "" for tool in case.tools]
        chosen = timed.get(case.tools[0], {}).get("facts", {}).get("method", "")
        worst = max(timed.values(), key=_badness, default={})
        rows.append((case.title, chosen, *times, error_text(worst), _verdicts(run, case, brief=True)))
    aims = "; ".join(target.brief for target in cases[0].targets)
    return _table(("case", "method", *(tool.name for tool in tools), "worst error", aims), rows)


def _badness(record: Record) -> tuple[bool, float]:
    return record["status"] == "wrong", record.get("error") or 0.0


def _time(record: Record) -> str:
    if "seconds" in record:
        return time_text(record)
    return f"{record['status']}: {record['reason']}" if record else "not measured"


def _figures(record: Record) -> str:
    if "seconds" not in record:
        return record["status"]
    memory = size(record["peak_memory"]) if "peak_memory" in record else ""
    error = f"error {error_text(record)}" if "error" in record else ""
    return ", ".join(filter(None, (time_text(record), memory, error, facts_text(record))))


def _share_of_limit(case: Case, record: Record, limits: Mapping[str, float]) -> str:
    least, limit = max((case.flops / limits[case.dtype], "FMA"), (case.bytes / limits["bandwidth"], "memory"))
    if not least or "seconds" not in record:
        return ""
    share = least / record["seconds"]
    return f"{f'{share:.0%}' if share >= 0.01 else '<1%'} {limit}"


def _verdicts(run: Results, case: Case, brief: bool = False) -> str:
    lines = []
    for target in case.targets:
        met, measured = target.judge(run["cases"], case.name)
        outcome = f"**{OUTCOMES[met]}**" if met is False else OUTCOMES[met]
        lines.append(f"{outcome}: {measured}" + f"; wanted {target.brief}" * (not brief))
    return "<br>".join(lines)
