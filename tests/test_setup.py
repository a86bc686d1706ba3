"""The set-up scripts, and the extras that messages and the manual name."""

import os
import shutil
import subprocess
import tomllib
from pathlib import Path

import pytest

from gpukern.extras import _EXTRA_OF

ROOT = Path(__file__).parent.parent
EXTRAS = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["optional-dependencies"]


@pytest.mark.skipif(not shutil.which("bash"), reason="the set-up scripts need bash")
@pytest.mark.parametrize(
    ("nvidia_smi", "extra"),
    [
        ("echo '580.65.06, 9.0'; echo '580.65.06, 9.0'", "cuda13"),
        ("echo '590.44.01, 12.0'", "cuda13"),
        ("echo '580.65.06, 7.0'", "cuda12"),
        ("echo '535.183.01, 8.6'", "cuda12"),
        ("echo '470.256.02, 7.5'", "none"),
        ("echo 'NVIDIA-SMI has failed'; exit 9", "none"),
        ("exit 127", "none"),
    ],
)
def test_set_up_takes_the_cuda_extra_that_suits_the_driver(nvidia_smi, extra):
    script = f"set -euo pipefail; nvidia-smi() ({nvidia_smi}); . scripts/environment.sh; cuda_extra"
    environment = os.environ | {"GPUKERN_CUDA": ""}
    assert (
        subprocess.check_output(["bash", "-c", script], cwd=ROOT, env=environment, text=True).strip() == extra
    )


@pytest.mark.parametrize(("package", "extra"), _EXTRA_OF.items())
def test_the_extra_that_a_message_names_installs_the_missing_package(package, extra):
    assert package in " ".join(EXTRAS[extra])


def test_the_manual_lists_every_extra():
    page = (ROOT / "docs" / "install.md").read_text(encoding="utf-8")
    assert [extra for extra in EXTRAS if f"`{extra}`" not in page] == []


@pytest.mark.parametrize("cuda", ["cuda12", "cuda13"])
def test_a_lite_extra_is_the_whole_one_without_numba_cuda_and_its_limit_on_numpy(cuda):
    lite = " ".join(EXTRAS[f"{cuda}-lite"])
    assert f"cupy-{cuda}x[ctk]>=14.1" in lite and "numba" not in lite and "numpy" not in lite
    assert EXTRAS[cuda] == [f"gpukern[{cuda}-lite]", f"numba-cuda[cu{cuda[4:]}]>=0.30", "numpy<2.5"]
