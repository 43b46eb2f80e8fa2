"""Small models with units that are dead by construction, and NumPy references for them."""

import jax
import numpy as np
import pytest

import jact

X = np.random.default_rng(0).normal(size=(24, 5)).astype(np.float32)


def sample_normal(seed, *shape):
    return np.random.default_rng(seed).normal(size=shape).astype(np.float32) / shape[0] ** 0.5


def make_dense_params(seed, rows, columns, dead=()):
    bias = np.full(columns, 0.5, np.float32)
    bias[list(dead)] = -100
    return {"w": sample_normal(seed, rows, columns), "b": bias}


def make_mlp_params(seed=0, dead=((1, 4), (2,))):
    return {
        "one": make_dense_params(seed, 5, 6, dead[0]),
        "two": make_dense_params(seed + 1, 6, 7, dead[1]),
        "out": make_dense_params(seed + 2, 7, 3),
    }


def apply_affine(layer, x):
    return x @ layer["w"] + layer["b"]


def apply_mlp(params, x, activation=jact.relu):
    hidden = activation(apply_affine(params["one"], x))
    return apply_affine(params["out"], activation(apply_affine(params["two"], hidden)))


def compute_mlp_loss(params, x):
    return (apply_mlp(params, x) ** 2).mean()


def compute_first_layer(params, x=X):
    """Returns the first layer's outputs, computed in NumPy."""
    return np.maximum(x @ params["one"]["w"] + params["one"]["b"], 0)


def make_stacked_params(seed=0, dead=((0,), (1, 2), (4,))):
    layers = [make_dense_params(seed + i, 5, 5, units) for i, units in enumerate(dead)]
    return {
        "layers": jax.tree.map(lambda *xs: np.stack(xs), *layers),
        "out": make_dense_params(seed, 5, 3),
    }


def apply_stacked(params, x):
    x, _ = jax.lax.scan(
        lambda x, layer: (jact.relu(apply_affine(layer, x)), None), x, params["layers"]
    )
    return apply_affine(params["out"], x)


def find_indices(flags):
    return np.flatnonzero(flags).tolist()


def sample_cases(argument, cases, sample=None):
    """Parametrises a test over a dict's values, or over a list.

    Cases whose names are not in `sample` are marked slow. The default is every fourth case.
    """
    cases = cases if isinstance(cases, dict) else {case: case for case in cases}
    sample = list(cases)[::4] if sample is None else sample
    assert set(sample) <= set(cases)
    parameters = (
        pytest.param(case, id=str(name), marks=[pytest.mark.slow] * (name not in sample))
        for name, case in cases.items()
    )
    return pytest.mark.parametrize(argument, list(parameters))


def assert_trees_close(actual, expected, tolerance=1e-5):
    assert jax.tree.structure(actual) == jax.tree.structure(expected)
    for a, b in zip(jax.tree.leaves(actual), jax.tree.leaves(expected), strict=True):
        np.testing.assert_allclose(a, b, rtol=tolerance, atol=tolerance)
