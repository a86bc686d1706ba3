"""The process that measures: ``python -m bench.worker ORDER`` appends a line of JSON for each case."""

from __future__ import annotations

import importlib
import json
import sys
from pathlib import Path

from bench.measure import measure


def main(order: dict) -> None:
    for module, name, names, alone in order["batches"]:
        case = next(case for case in importlib.import_module(module).CASES if case.name == name)
        records = measure(case, [tool for tool in case.tools if tool.name in names], order["quick"], alone)
        with open(order["answers"], "a", encoding="utf-8") as answers:
            print(json.dumps(records, default=lambda number: number.tolist()), file=answers)


if __name__ == "__main__":
    main(json.loads(Path(sys.argv[1]).read_text(encoding="utf-8")))
