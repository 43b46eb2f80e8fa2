"""Swapped functions that an earlier release pickled load, with unchanged behaviour.

`write_fixture` made swap_format2.pickle, with the library at commit a489c99.
"""

import pickle
from functools import partial
from pathlib import Path

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import nnx

import jact

PATH = Path(__file__).with_name("swap_format2.pickle")
X = np.array([-2.0, 0.0, 1.0], np.float32)


def write_fixture():
    replacements = {"gelu": partial(jact.leaky_relu, negative_slope=0.5)}
    models = {
        "function": jax.nn.gelu,
        "equinox": eqx.nn.Sequential([eqx.nn.Lambda(jax.nn.gelu)]),
        "nnx": nnx.Sequential(jax.nn.gelu),
    }
    swapped = {name: jact.swap(model, replacements) for name, model in models.items()}
    PATH.write_bytes(pickle.dumps(swapped | {"default": jact.swap(jax.nn.gelu)}))


@pytest.mark.parametrize("name", ["function", "equinox", "nnx"])
def test_replacements_are_restored(name):
    np.testing.assert_array_equal(pickle.loads(PATH.read_bytes())[name](X), [-1, 0, 1])


def test_the_default_calls_jact():
    swapped = pickle.loads(PATH.read_bytes())["default"]
    assert swapped.list(X).swapped == {("gelu", "gelu"): 1}
    # `jax.nn.gelu` gives NaN here.
    assert swapped(jnp.float32(-np.inf)) == 0
