"""Pickles from an earlier release load, with unchanged behaviour."""

import pickle
from pathlib import Path

import equinox as eqx
import jax
import numpy as np
import pytest

import jact

from . import examples

X = np.array([-2.0, -2.0, -2.0], np.float32)


def load_pickle(part):
    parts = pickle.loads(Path(__file__).with_name("format1.pickle").read_bytes())
    return pickle.loads(parts[part])


@pytest.mark.parametrize(("part", "count"), [("functions", 65), ("meanings", 200)])
def test_pickled_functions_and_get_results_equal_current(part, count):
    stored, current = load_pickle(part), getattr(examples, part)()
    assert len(stored) >= count
    # PyTorch's PReLU is now a separate function. A stored one remains a bound `leaky_relu`.
    for key in stored.keys() & {("torch", "PReLU"), ("torch", "prelu"), ("huggingface", "prelu")}:
        current[key] = jact.get("leaky_relu", negative_slope=0.25, kink_grad="left")
    # Hugging Face's xIELU is now a separate function too. A stored one remains `jact.xielu`.
    if ("huggingface", "xielu") in stored:
        current["huggingface", "xielu"] = jact.xielu
    assert stored == {key: current[key] for key in stored}


def test_every_public_function_and_class_unpickles():
    stored = pickle.loads(Path(__file__).with_name("public_format2.pickle").read_bytes())
    current = examples.collect_public_objects()
    assert len(stored) == 88
    assert stored == {key: current[key] for key in stored}


def test_defined_activation_unpickles():
    magnitude = load_pickle("defined")
    assert (magnitude.__name__, magnitude(-2.0), jax.grad(magnitude)(0.0)) == ("magnitude", 2, 0.25)


@pytest.mark.parametrize("library", ["nnx", "linen", "equinox"])
def test_learnable_layers_unpickle(library):
    layer = load_pickle(library)
    if library == "linen":
        y, variables = layer.init_with_output(jax.random.key(0), X)
        assert list(variables["params"]) == ["negative_slope"]
    else:
        y = layer(X)
    np.testing.assert_array_equal(y, X * examples.BETA)


def test_a_stored_equinox_layer_has_the_structure_of_a_new_one():
    assert jax.tree.structure(load_pickle("equinox")) == jax.tree.structure(
        examples.make_layer("equinox")
    )
    np.testing.assert_array_equal(eqx.filter_jit(load_pickle("equinox"))(X), X * examples.BETA)
