import pytest

from gpukern import backends
from gpukern.backends.protocol import Backend


@pytest.fixture
def patch_backend(backend):
    """The name of each backend that can factor patches."""
    if type(backends.choose(backend, 0)).krige is Backend.krige:
        pytest.skip(f"the {backend} backend cannot factor patches")
    return backend
