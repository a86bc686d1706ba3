import numpy as np
import pytest


@pytest.fixture
def hills(rng):
    """200 noisy samples of a surface over the unit square."""
    X = rng.random((200, 2))
    return X, np.sin(6 * X[:, 0]) + np.cos(3 * X[:, 1]) + rng.normal(0, 0.2, 200)


@pytest.fixture(scope="session")
def table(data_dir):
    """Columns of a public data set, as one float64 array."""
    import pandas as pd

    return lambda name, *columns: pd.read_csv(data_dir / name)[list(columns)].to_numpy(np.float64)
