import jax
import pytest


@pytest.fixture(autouse=True)
def jax_in_float64():
    """And unoptimised, since these arrays are tiny and compiling takes all the time."""
    wanted = {"jax_enable_x64": True, "jax_disable_most_optimizations": True}
    before = {name: jax.config.values[name] for name in wanted}
    for name, value in wanted.items():
        jax.config.update(name, value)
    yield
    for name, value in before.items():
        jax.config.update(name, value)
