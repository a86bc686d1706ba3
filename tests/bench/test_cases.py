"""The real cases, at their small sizes. CI runs only the main ones."""

import subprocess
import sys
from pathlib import Path

import pytest


@pytest.mark.full
def test_every_case_runs_and_is_right():
    command = [sys.executable, "-m", "bench", "run", "--quick"]
    done = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
