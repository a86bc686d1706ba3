import jax
import pytest


@pytest.fixture(autouse=True)
def jax_in_float64():
    before = jax.config.jax_enable_x64
    jax.config.update("jax_enable_x64", True)
    yield
    jax.config.update("jax_enable_x64", before)
