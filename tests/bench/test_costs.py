"""Fitting the cost model's constants."""

from pathlib import Path

import numpy as np
import pytest

import gpukern.costs
from bench import costs
from bench.__main__ import main


def test_the_fit_finds_a_machine_whose_calls_are_slow_and_whose_pairs_are_quick():
    before, jobs = costs.constants(), costs.trials("numpy", quick=True)[::3]
    truth = {"CALL": 3 * before["CALL"], "NUMPY_PAIRS": 2 * before["NUMPY_PAIRS"]}
    with costs.assuming(truth):
        seconds = list(map(costs.estimate, jobs))
    fitted = costs.fit(jobs, seconds, [*truth, "NUMBA_PAIRS"])
    assert fitted == pytest.approx(truth | {"NUMBA_PAIRS": before["NUMBA_PAIRS"]}, rel=0.15)
    assert np.abs(costs.misfit(jobs, seconds, fitted)).max() < 0.15
    assert costs.constants() == before


def test_fitted_values_are_written_as_python_with_their_comments_kept():
    source, namespace = Path(gpukern.costs.__file__).read_text(encoding="utf-8"), {}
    exec(changed := costs.rewritten(source, {"CALL": 1.234e-4, "NUMBA_PAIRS": 2.5e9}), namespace)
    assert {name: namespace[name] for name in costs.constants()} == costs.constants() | {
        "CALL": 1.2e-4,
        "NUMBA_PAIRS": 2.5e9,
    }
    assert len(changed.splitlines()) == len(source.splitlines())


@pytest.mark.full
def test_the_command_prints_each_constant_and_never_writes_a_quick_fit(capsys):
    assert main(["costs", "--quick", "--backend", "numpy"]) == 0
    assert "NUMPY_PAIRS" in capsys.readouterr().out
    assert main(["costs", "--quick", "--write"]) == 2
