"""The process that measures: ``python -m bench.worker ORDER`` appends a line of JSON for each case."""

from __future__ import annotations

import importlib
import json
import sys

from bench.measure import measure


def main(order: dict) -> None:
    cases = {case.name: case for name in order["modules"] for case in importlib.import_module(name).CASES}
    for name, names in order["batches"]:
        tools = [tool for tool in cases[name].tools if tool.name in names]
        line = json.dumps(measure(cases[name], tools, order["quick"]), default=lambda number: number.tolist())
        with open(order["answers"], "a", encoding="utf-8") as answers:
            print(line, file=answers)


if __name__ == "__main__":
    main(json.loads(sys.argv[1]))
