from pathlib import Path

import numpy as np
import pytest
from hypothesis import HealthCheck, settings

settings.register_profile(
    "gpukern", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("gpukern")


@pytest.fixture(params=["numpy", "numba", "cuda"])
def backend(request):
    """Each backend's name in turn. Without a GPU, ``cuda`` runs through the emulator."""
    if request.param == "cuda":
        from tests.cuda.device import cuda_device

        with cuda_device():
            yield "cuda"
    else:
        yield request.param


@pytest.fixture(params=[np.float32, np.float64], ids=["float32", "float64"])
def dtype(request):
    return request.param


@pytest.fixture
def rng():
    return np.random.default_rng(2026)


@pytest.fixture(scope="session")
def data_dir():
    folder = Path(__file__).resolve().parents[2] / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("the public data sets are not beside the project, in shared/data")
    return folder
