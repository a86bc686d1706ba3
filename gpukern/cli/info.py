"""`gpukern info`: what can run on this machine, or what a model file holds."""

import argparse
import platform

import gpukern
from gpukern.cli import flags, saved
from gpukern.cli.report import Report
from gpukern.io.names import model_names


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", nargs="?", help="describe this model instead")
    flags.add_json(parser)


def run(args: argparse.Namespace) -> int:
    report = Report()
    if args.model:
        model = saved.load_model(args)
        saved.report_names(report, saved.input_names(model), model_names(model)[1])
        saved.report_counts(report, model)
        saved.report_interpolator(report, model, model.kernel_)
        saved.report_grid(report, model.grid_, model_names(model)[0])
        report.add("dtype", str(model.values_.dtype), dtype=str(model.values_.dtype))
        report.add("lookup", model.lookup, lookup=model.lookup)
    else:
        _report_machine(report)
    report.show(args.json)
    return 0


def _report_machine(report: Report) -> None:
    from gpukern.backends import survey

    statuses = survey()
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
