import contextlib
import gc
import inspect
import os
from pathlib import Path

import numpy as np
import pytest

from tests.packages import MissingPackages

# JAX would otherwise take three quarters of a card, in whichever worker used it first.
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")

with contextlib.suppress(ModuleNotFoundError):
    from hypothesis import HealthCheck, settings

    settings.register_profile(
        "gpukern", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
    )
    settings.load_profile("gpukern")


def pytest_addoption(parser, pluginmanager):
    parser.addoption("--full", action="store_true", help="also run the tests marked `full`")
    parser.addoption("--complete", action="store_true", help="fail, and do not skip, if a package is missing")
    pluginmanager.register(MissingPackages())  # now, for the imports of the folders' own conftest.py


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """Collecting imports every library. Their objects last, so the garbage collector need never walk them."""
    gc.disable()
    try:
        return (yield)
    finally:
        gc.freeze()
        gc.enable()


@pytest.hookimpl(wrapper=True)
def pytest_pycollect_makeitem():
    """Apply ``full_unless``, which must leave a default cell on every backend of the matrix."""
    made = yield
    if isinstance(made, list) and made and (mark := made[0].get_closest_marker("full_unless")):
        is_default, kept = mark.kwargs["cell"], {}
        for item in made:
            given = item.callspec.params
            default = is_default(*(given[name] for name in inspect.signature(is_default).parameters))
            kept[given.get("backend")] = kept.get(given.get("backend")) or default
            if not default:
                item.add_marker("full")
        assert all(kept.values()), f"full_unless leaves {made[0].originalname} no default cell: {kept}"
    return made


def _uses_a_card(item):
    """Whether a test runs on the card where there is one. Those that name the emulator never do."""
    given = item.callspec.params.values() if hasattr(item, "callspec") else ()
    fixtures = [
        found[-1].func for name, found in item._fixtureinfo.name2fixturedefs.items() if name != "backend"
    ]
    names = {name for each in (item.function, *fixtures) for name in inspect.unwrap(each).__code__.co_names}
    return bool(names & {"cuda_device", "has_gpu"}) or any(type(v) is str and v == "cuda" for v in given)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    for item in filter(_uses_a_card, items):
        item.add_marker("card")
    if not config.getoption("--full"):
        config.hook.pytest_deselected(items=[item for item in items if item.get_closest_marker("full")])
        items[:] = [item for item in items if not item.get_closest_marker("full")]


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
