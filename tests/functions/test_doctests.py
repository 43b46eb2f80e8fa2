"""Every example in a docstring of the package runs, and prints what it shows."""

import ast
import doctest
from pathlib import Path

import jax
import jax.numpy as jnp
import matplotlib.pyplot as plt
import numpy as np
import pytest

import jact

PACKAGE = Path(jact.__file__).parent


def iter_doctest_docstrings():
    # Parse the source instead of importing it, since a module may need an optional framework.
    documented = (ast.Module, ast.ClassDef, ast.FunctionDef)
    for path in sorted(PACKAGE.rglob("*.py")):
        for node in ast.walk(ast.parse(path.read_text("utf-8"))):
            if isinstance(node, documented) and ">>>" in (text := ast.get_docstring(node) or ""):
                yield getattr(node, "name", path.stem), text


EXAMPLES = list(iter_doctest_docstrings())


@pytest.mark.parametrize(("name", "text"), EXAMPLES, ids=[name for name, _ in EXAMPLES])
def test_doctest_passes(name, text):
    imports = {"jax": jax, "jnp": jnp, "jact": jact}
    examples = doctest.DocTestParser().get_doctest(text, imports, name, "", 0)
    with np.printoptions(precision=4, suppress=True):
        failed, attempted = doctest.DocTestRunner().run(examples)
    plt.close("all")
    assert attempted
    assert not failed


def test_every_public_function_has_an_example():
    public = {getattr(jact, name).__name__ for name in jact.__all__} | {"check_activation"}
    assert public <= {name for name, _ in EXAMPLES}
