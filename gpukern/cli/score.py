"""`gpukern score`: a model's error on rows whose values are known."""

import argparse

from gpukern.cli import flags, lines
from gpukern.cli.report import Report
from gpukern.interface.saved import SavedModel, training_share


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", help="a model from gpukern build")
    parser.add_argument("table", help="inputs and targets; - is standard input")
    flags.add_missing(parser)
    flags.add_json(parser)
    flags.add_columns(parser)
    flags.add_lookup(parser)
    flags.add_reading(parser)


def run(args: argparse.Namespace) -> int:
    saved = SavedModel(args.model, **flags.given(args, "lookup", "outside", "missing"))
    with saved.open(args.table, flags.read_options(args), args.inputs, args.targets) as table:
        points, targets, by, sheet = table.read(targets=True)
    report, model = Report(), saved.model
    lines.report_rows(report, "rows", len(points), sheet.rows.left_out)
    lines.report_errors(report, model, points, targets, by)
    share = training_share(model.marks_, model.n_samples_, points, targets)
    report.note(training_share=None if model.marks_ is None else share)
    if share:
        whole = share == 1 and len(points) == model.n_samples_
        some = "these are the" if whole else "most of these are" if share > 0.5 else "some of these are"
        report.add("caution", f"{some} training rows, so the error above is less than at new places")
        lines.report_quality(report, saved.map)
    report.show(args.json)
    return 0
