"""`gpukern info --check`."""

import json

import pytest

from gpukern.backends.cuda import source
from gpukern.cli import main
from gpukern.interface import card_check
from tests.cuda.device import emulated, watched

MATRIX = card_check.TRIALS[0]


def test_the_trials_launch_the_kernels_that_they_name_and_those_are_all():
    named = set()
    with watched() as xp:
        for trial in (trial for trial in card_check.TRIALS if trial.kernels):
            xp.machine.log.clear()
            assert card_check._judged(trial)[0] == card_check.PASSED, trial.name
            assert set(trial.kernels) <= {name for name, *_ in xp.machine.log}, trial.name
            named |= set(trial.kernels)
    assert named == {path.stem for path in source.FOLDER.glob("*.cu")}


def test_it_passes_with_what_a_bug_report_needs(monkeypatch, capsys):
    skipped = MATRIX._replace(name="other", obstacle=lambda: "it needs something")
    monkeypatch.setattr(card_check, "TRIALS", [MATRIX, skipped])
    with emulated():
        assert main(["info", "--check"]) == 0
        text = capsys.readouterr().out
        assert main(["info", "--check", "--json"]) == 0
    for words in ("Emulated GPU", "numpy 2.", "NVRTC 13.0", "ok      matrix", "skipped other", "GPU agrees"):
        assert words in text
    facts = json.loads(capsys.readouterr().out)
    assert facts["passed"] and [check["verdict"] for check in facts["checks"]] == ["ok", "skipped"]


@pytest.mark.parametrize(("fault", "words"), [("* 1.001f", "differs by 1e-03"), ("misprint", "misprint")])
def test_a_faulty_kernel_fails_it_by_name_and_the_rest_still_run(fault, words, monkeypatch, capsys):
    monkeypatch.setattr(card_check, "TRIALS", [MATRIX, MATRIX._replace(name="later", run=lambda backend: 1)])
    monkeypatch.setitem(source._EXPRESSIONS, "decay", f"decay({{}}) {fault}")
    with emulated():
        assert main(["info", "--check"]) == 1
    text = capsys.readouterr().out
    assert "FAILED  matrix" in text and "(pack, fill)" in text and words in text
    assert "ok      later" in text and text.endswith("1 of 2 checks FAILED\n")


def test_without_a_card_it_fails_and_says_why(capsys):
    with emulated() as xp:
        xp.cuda.runtime.driverGetVersion = lambda: 0
        assert main(["info", "--check"]) == 1
    assert "FAILED  GPU" in (text := capsys.readouterr().out) and "no NVIDIA driver" in text
