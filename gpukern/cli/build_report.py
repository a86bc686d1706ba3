"""What `gpukern build` says of its samples, its plan and its grid, however they were built."""

import argparse
from typing import Any

from gpukern.cli import saved
from gpukern.cli.report import Report


def check_drawable(args: argparse.Namespace, inputs: list[str]) -> None:
    if args.plot and len(inputs) > 3:
        raise ValueError(f"--plot draws at most 3 inputs, and there are {len(inputs)}")


def samples(report: Report, rows: int, read: Any) -> None:
    saved.report_rows(report, "samples", rows, read.dropped)
    saved.report_names(report, read.input_names, read.target_names)


def plan(report: Report, plan: Any) -> None:
    saved.report_kernel(report, plan.kernel, plan.grid.ndim)
    saved.report_grid(report, plan.grid)
    facts = {key: value for key, value in vars(plan).items() if key not in ("grid", "kernel")}
    for line in str(plan).splitlines():
        report.add(*line.split(": ", 1), **facts)


def grid(report: Report, model: Any) -> None:
    note = f" (chosen by --cv {model.cv})" if model.kernel is None else ""
    saved.report_kernel(report, model.kernel_, model.grid_.ndim, note)
    saved.report_grid(report, model.grid_)


def built(report: Report, model: Any, backend: str, method: str, seconds: float, far: float | None) -> None:
    """``far`` is the share of nodes that are far from the samples, if the kernel has a bandwidth."""
    from gpukern.models.maps.setup import FAR_BANDWIDTHS

    grid(report, model)
    dtype = str(model.values_.dtype)
    report.add("backend", f"{backend}, {dtype}", backend=backend, dtype=dtype)
    report.add("method", method, method=method)
    report.add("built in", f"{seconds:.2f} s", seconds=seconds)
    if far is not None:
        text = f"{far:.1%} are more than {FAR_BANDWIDTHS} bandwidths from any sample"
        report.add("far nodes", text, far_share=far)
