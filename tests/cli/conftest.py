import json
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pytest

from gpukern.cli import main


@dataclass
class Outcome:
    status: int
    out: str
    err: str


class CommandLine:
    """Runs gpukern in this process. A command is one string, split at spaces, and then any more arguments."""

    def __init__(self, capsys):
        self._capsys = capsys

    def __call__(self, command, *more):
        status = main([*command.split(), *map(str, more)])
        return Outcome(status, *self._capsys.readouterr())

    def ok(self, command, *more):
        outcome = self(command, *more)
        assert outcome.status == 0, outcome.err
        return outcome

    def json(self, command, *more):
        return json.loads(self.ok(command, *more, "--json").out)

    def error(self, command, *more):
        """The one line that a refused command prints."""
        outcome = self(command, *more)
        assert outcome.status != 0
        assert outcome.out == ""
        (line,) = outcome.err.splitlines()
        assert line.startswith("gpukern: error: ")
        return line


@pytest.fixture
def cli(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return CommandLine(capsys)


@pytest.fixture
def survey(tmp_path):
    """200 samples in [0, 2] x [0, 1], saved as survey.csv."""
    x, y = np.random.default_rng(0).random((2, 200)) * [[2], [1]]
    frame = pd.DataFrame(
        {"site": [f"s{i}" for i in range(200)], "x": x, "y": y, "z": np.sin(3 * x) + y, "w": 1 + x}
    )
    frame.to_csv(tmp_path / "survey.csv", index=False)
    return frame


@pytest.fixture
def built(cli, survey):
    """The report of building model.npz from the survey: a 21 x 11 grid of z."""
    return cli.json(
        "build survey.csv --inputs x,y --targets z --gamma 50 --bounds 0:2,0:1 --resolution 0.1 -o model.npz"
    )
