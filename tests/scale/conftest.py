import pytest

from gpukern.scale.cluster.workers import local_cluster
from tests.cli.conftest import cli  # noqa: F401


@pytest.fixture(scope="session")
def client():
    """Two worker processes, which every test shares."""
    with local_cluster(2) as client:
        yield client
