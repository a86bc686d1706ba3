"""The manual's examples run, top to bottom, and its links lead somewhere."""

import re
import shlex
import sys
from pathlib import Path

import matplotlib
import pytest

from gpukern.cli import main

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
# On these pages the `gpukern` lines of the shell blocks run too.
COMMAND_PAGES = {
    "cli.md",
    "covariates.md",
    "decisions.md",
    "examples.md",
    "files.md",
    "pictures.md",
    "scale.md",
}
BLOCK = re.compile(r"^```(python|sh)\n(.*?)^```", re.MULTILINE | re.DOTALL)


def examples(page):
    text = page.read_text(encoding="utf-8")
    for match in BLOCK.finditer(text):
        if match[1] == "python" or page.name in COMMAND_PAGES:
            yield match[1], match[2], text.count("\n", 0, match.start(2))


@pytest.mark.parametrize("page", [page for page in PAGES if any(examples(page))], ids=lambda page: page.name)
def test_examples_run(page, tmp_path, monkeypatch):
    matplotlib.use("agg")
    monkeypatch.chdir(tmp_path)
    namespace = {"__name__": "__main__"}
    try:
        for language, code, line in examples(page):
            if language == "python":
                exec(compile("\n" * line + code, str(page), "exec"), namespace)
                continue
            for command in code.replace("\\\n", " ").splitlines():
                program, *arguments = shlex.split(command, comments=True)
                assert program == "gpukern", command
                assert main(arguments) == 0, command
    finally:
        if pyplot := sys.modules.get("matplotlib.pyplot"):
            pyplot.close("all")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_and_pictures_exist(page):
    prose = re.sub(r"```.*?```|`[^`\n]*`", "", page.read_text(encoding="utf-8"), flags=re.DOTALL)
    targets = re.findall(r"\]\((?!https?:)([^)#\s]+)", prose)
    assert [target for target in targets if not (page.parent / target).exists()] == []
