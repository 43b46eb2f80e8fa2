"""The public API: signatures, docstrings, pickling and import side effects."""

import importlib.metadata
import inspect
import pickle
import subprocess
import sys

import jax
import numpy as np
import pytest

import jact
from jact._core.registry import ACTIVATIONS, ALIASES
from tests.reference.cases import CASES, DROP_INS, parametrize_cases

DEFAULTS = [case for case in CASES if case.is_default]
SECTIONS = ("Formula", "Derivative", "Pros", "Cons", "Use", "Args", "References", "Examples")


@pytest.mark.parametrize("name", [*DROP_INS, *ALIASES])
def test_drop_in_signature_matches_jax_nn(name):
    actual = inspect.signature(getattr(jact, name)).parameters.values()
    expected = inspect.signature(getattr(jax.nn, name)).parameters.values()
    positional = [(p.name, p.default) for p in actual if p.kind is not p.KEYWORD_ONLY]
    assert positional == [(p.name, p.default) for p in expected]


@parametrize_cases(case for case in CASES if case.peer)
def test_drop_in_matches_jax_nn_including_kinks(case):
    x = np.array([-6, -3, -1.5, -1, 0, 0.5, 1, 3, 6, 7], np.float32)
    x = case.map_into_domain(x)
    jact_results, jax_results = jax.jit(
        lambda x: [(f(x), jax.jacrev(f)(x)) for f in (case.function, case.peer)]
    )(x)
    for actual, expected in zip(jact_results, jax_results, strict=True):
        np.testing.assert_allclose(actual, expected, rtol=1e-5, atol=1e-5)


def test_all_activations_and_aliases_are_exported():
    assert set(ACTIVATIONS) | set(ALIASES) <= set(jact.__all__)
    assert all(getattr(jact, alias) is getattr(jact, name) for alias, name in ALIASES.items())


@parametrize_cases(DEFAULTS)
def test_activation_is_a_function_that_pickles_by_name(case):
    function = getattr(jact, case.name)
    assert inspect.isfunction(function)
    assert pickle.loads(pickle.dumps(function)) is function


@parametrize_cases(DEFAULTS)
def test_docstring_has_every_section_and_argument(case):
    function = getattr(jact, case.name)
    text = inspect.getdoc(function)
    for section in SECTIONS + ("Kinks",) * case.has_parameter("kink_grad"):
        assert f"\n{section}:\n" in text
    for argument in inspect.signature(function).parameters:
        assert f"\n    {argument}: " in text


def test_the_version_is_that_of_the_installed_package():
    assert jact.__version__ == importlib.metadata.version("jact")


def test_import_has_no_side_effects_or_optional_dependencies():
    script = """
import os, sys
import jax
before = dict(jax.config.values), dict(os.environ), set(sys.modules)
import jact
assert (dict(jax.config.values), dict(os.environ)) == before[:2]
loaded = {name.partition(".")[0] for name in set(sys.modules) - before[2]}
assert loaded - set(sys.stdlib_module_names) <= {"jact", "jax"}, loaded
jax.config.update("jax_num_cpu_devices", 3)  # Raises once a backend has started.
"""
    subprocess.run([sys.executable, "-c", script], check=True)
