"""Settings for every test: four CPU devices for sharding, and seeded properties."""

import gc
import itertools
from collections import defaultdict

import jax
import pytest
from hypothesis import settings

jax.config.update("jax_num_cpu_devices", 4)

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")

# JAX allocates millions of long-lived objects, so full GC passes would take 25% of the run.
gc.set_threshold(100_000, 50, 1000)


def pytest_addoption(parser):
    parser.addoption("--native", action="store_true", help="use the accelerator backend on CPU")


@pytest.fixture(scope="session", autouse=True)
def select_backend(request):
    if request.config.getoption("native"):
        from .backends.native import use_native_lowering_on_cpu

        use_native_lowering_on_cpu()


@pytest.fixture
def differentiable_scan():
    """Turns `jax_scan3` off, under which JAX cannot yet differentiate any `scan`."""
    previous = jax.config.jax_scan3
    jax.config.update("jax_scan3", False)
    yield
    jax.config.update("jax_scan3", previous)


@pytest.hookimpl(tryfirst=True)  # Before `-m` deselects the slow tests.
def pytest_collection_modifyitems(config, items):
    case_indices = defaultdict(itertools.count)
    for item in items:
        sample = item.get_closest_marker("sample")
        if sample and next(case_indices[item.function]) % sample.kwargs["step"]:
            item.add_marker(pytest.mark.slow)
    if config.getoption("native"):
        deselected = [item for item in items if item.get_closest_marker("polynomial")]
        config.hook.pytest_deselected(items=deselected)
        items[:] = [item for item in items if item not in deselected]
