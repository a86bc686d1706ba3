"""A pytest plugin that prints each failure at once, so that a run which is cut short still shows it."""

from typing import Any

_LINES = 25


def pytest_runtest_logreport(report: Any) -> None:
    if report.failed:
        print(f"\nFAILED {report.nodeid}", *report.longreprtext.splitlines()[-_LINES:], sep="\n", flush=True)
