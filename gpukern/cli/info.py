"""`gpukern info`: what can run on this machine, or what a model file holds."""

import argparse
import platform

import gpukern
from gpukern.cli import flags, lines
from gpukern.cli.report import Report
from gpukern.interface import card_check


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", nargs="?", help="describe this model instead")
    parser.add_argument(
        "--check", action="store_true", help="also run every GPU kernel, and compare its result with NumPy's"
    )
    flags.add_json(parser)


def run(args: argparse.Namespace) -> int:
    report = Report()
    if args.check:
        return _check(report, args)
    if args.model:
        _report_model(report, args.model)
    else:
        _report_machine(report)
    report.show(args.json)
    return 0


def _check(report: Report, args: argparse.Namespace) -> int:
    """Each line is printed when it is known, so that a crash in the driver leaves those before it."""

    if args.model:
        raise ValueError("--check tries the GPU, and takes no model")
    _report_machine(report)
    software = card_check.software()
    report.add("software", ", ".join(" ".join(pair) for pair in software.items()), software=software)
    if not args.json:
        report.show(False)
        print(flush=True)
    findings = []
    for finding in card_check.findings():
        findings.append(finding)
        if not args.json:
            print(finding, flush=True)
    failed = sum(finding.verdict == card_check.FAILED for finding in findings)
    if args.json:
        report.note(checks=[finding._asdict() for finding in findings], passed=not failed)
        report.show(True)
    else:
        print(f"\n{failed} of {len(findings)} checks FAILED" if failed else "\nThe GPU agrees with NumPy.")
    return int(failed > 0)


def _report_model(report: Report, path: str) -> None:
    from gpukern.interface.saved import SavedModel

    saved = SavedModel(path)
    mapped, model = saved.map, saved.model
    if model.n_samples_ is not None:
        report.add("samples", f"{model.n_samples_:,}", samples=model.n_samples_)
    lines.report_map(report, mapped)
    lines.report_reach(report, mapped)
    lines.report_quality(report, mapped)
    names, (low, high, blank) = mapped.legend.variables, mapped.ranges()
    ranges = dict(zip(names, zip(low, high, strict=True), strict=True))
    text = ", ".join(f"{least:.6g} to {most:.6g} ({name})" for name, (least, most) in ranges.items())
    report.add("values", text, value_range=ranges)
    report.add_by_name("blank", "blank_share", names, blank, ".1%")
    report.add("dtype", str(model.values_.dtype), dtype=str(model.values_.dtype))
    report.add("lookup", model.lookup_, lookup=model.lookup_)
    if (version := mapped.facts["version_"]) is not None:
        report.add("made by", f"gpukern {version}", version=version)


def _report_machine(report: Report) -> None:

    statuses = card_check.survey()
    report.add(
        "gpukern",
        f"{gpukern.__version__} on Python {platform.python_version()}",
        version=gpukern.__version__,
        python=platform.python_version(),
        backends=[status._asdict() for status in statuses],
    )
    for status in statuses:
        report.add(status.name, f"{'available' if status.available else 'unavailable'}: {status.detail}")
        for note in status.notes:
            report.add("", note)
