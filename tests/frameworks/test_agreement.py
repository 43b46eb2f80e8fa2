"""Every name gives the framework's own value and gradient, at the kinks too."""

import jax
import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose
from transformers.activations import XIELUActivation

import jact
from jact._conventions.tables import CONFIG_NAMES

from . import frameworks

# Multiples of 0.25 include every kink. Shuffling gives varied rows to functions of an axis.
_random = np.random.default_rng(0)
_points = np.concatenate([np.arange(-12, 12, 0.25), _random.normal(0, 2, 96)])
X = _random.permutation(_points).astype(np.float32).reshape(2, 4, 4, 6)

# Required arguments, as (framework arguments, jact arguments).
_WITH_DIM = ("LogSoftmax", "log_softmax", "Softmax", "softmax", "Softmin", "softmin")
_STEP = {"threshold": 1.0, "value": -2.0}
REQUIRED = {
    **{("torch", name): ({"dim": -1}, {}) for name in _WITH_DIM},
    ("torch", "prelu"): ({"weight": torch.tensor([0.25])}, {}),
    ("torch", "Threshold"): (_STEP, _STEP),
    ("torch", "threshold"): (_STEP, _STEP),
    ("keras", "threshold"): ({"threshold": 1.0, "default_value": -2.0}, _STEP),
}
# Each has a test of its own below.
SPECIAL = {("torch", "gumbel_softmax"), ("huggingface", "xielu"), ("keras", "sparsemax")}
NAMES = [
    (convention, name)
    for convention in frameworks.DIFFERENTIABLE
    for name in jact.names(convention)
    if (convention, name) not in SPECIAL
    and (convention != "huggingface" or name not in CONFIG_NAMES)
]


def make_cotangent(shape):
    return np.random.default_rng(1).uniform(0.5, 1.5, shape).astype(np.float32)


def assert_agrees(convention, name, framework_arguments, jact_arguments, x=X):
    expected = frameworks.evaluate_activation(
        convention, name, x, make_cotangent, **framework_arguments
    )
    value, gradient = frameworks.evaluate_in_jax(
        jact.get(name, convention, **jact_arguments), x, make_cotangent
    )
    assert_allclose(value, expected["value"], rtol=2e-6, atol=2e-6)
    assert_allclose(gradient, expected["gradient"], rtol=2e-6, atol=1e-5)


@pytest.mark.parametrize(("convention", "name"), NAMES)
def test_default_parameters_match_framework(convention, name):
    assert_agrees(convention, name, *REQUIRED.get((convention, name), ({}, {})))


@pytest.mark.parametrize(
    ("convention", "name", "framework_arguments", "jact_arguments"),
    [
        ("torch", "CELU", {"alpha": 2.0}, {"alpha": 2.0}),
        ("torch", "ELU", {"alpha": 2.0}, {"alpha": 2.0}),
        ("torch", "GELU", {"approximate": "tanh"}, {"approximate": "tanh"}),
        ("torch", "GLU", {"dim": 1}, {"axis": 1}),
        ("torch", "Hardshrink", {"lambd": 2.0}, {"threshold": 2.0}),
        ("torch", "Hardtanh", {"min_val": -2.0, "max_val": 3.0}, {"low": -2.0, "high": 3.0}),
        ("torch", "LeakyReLU", {"negative_slope": 0.5}, {"negative_slope": 0.5}),
        ("torch", "RReLU", {"lower": 0.25, "upper": 0.5}, {"lower": 0.25, "upper": 0.5}),
        ("torch", "Softplus", {"beta": 3.0}, {"beta": 3.0}),
        ("torch", "Softplus", {"beta": 2.0, "threshold": 3.0}, {"beta": 2.0, "threshold": 3.0}),
        ("torch", "Softshrink", {"lambd": 2.0}, {"threshold": 2.0}),
        (
            "torch",
            "prelu",
            {"weight": torch.arange(4.0)},
            {"negative_slope": np.arange(4.0)},
        ),
        ("keras", "ELU", {"alpha": 2.0}, {"alpha": 2.0}),
        ("keras", "gelu", {"approximate": True}, {"approximate": True}),
        ("keras", "PReLU", {"alpha_initializer": "ones"}, {"negative_slope": 1.0}),
        *(
            ("keras", "ReLU", arguments, arguments)
            for arguments in (
                {"max_value": 5.0, "negative_slope": 0.5, "threshold": 1.0},
                {"negative_slope": 0.5, "threshold": 1.0},
                {"negative_slope": 0.5},
                {"max_value": 6.0},
                {"max_value": 2.0},
            )
        ),
        ("keras", "squareplus", {"b": 1}, {"b": 1}),
        ("keras", "ThresholdedReLU", {"theta": 2.0}, {"theta": 2.0}),
        ("tensorflow", "crelu", {"axis": 1}, {"axis": 1}),
        ("tensorflow", "leaky_relu", {"alpha": 0.5}, {"negative_slope": 0.5}),
        ("tensorflow", "silu", {"beta": 2.0}, {"beta": 2.0}),
    ],
)
def test_explicit_parameters_match_framework(convention, name, framework_arguments, jact_arguments):
    assert_agrees(convention, name, framework_arguments, jact_arguments)


def test_sparsemax_matches_keras_away_from_support_boundary():
    assert_agrees("keras", "sparsemax", {}, {}, np.sin(X))


def test_xielu_matches_huggingface_away_from_zero():
    x = X[X != 0]
    value, gradient = frameworks.evaluate_in_jax(
        jact.get("xielu", "huggingface"), x, make_cotangent
    )
    # By default, Hugging Face rounds these parameters to bfloat16.
    shipped = frameworks.evaluate_activation("huggingface", "xielu", x)
    assert_allclose(value, shipped["value"], rtol=2e-3, atol=1e-2)
    exact = frameworks.evaluate_in_torch(XIELUActivation(dtype=torch.float32), x, make_cotangent)
    assert_allclose((value, gradient), [e.numpy() for e in exact], rtol=2e-6, atol=2e-6)


@pytest.mark.parametrize("hard", [False, True])
def test_gumbel_softmax_mean_matches_torch(hard):
    torch.manual_seed(0)
    logits = np.tile(np.float32([-1, 0, 2]), (200_000, 1))

    def make_first_class_cotangent(shape):
        return np.tile(np.float32([1, 0, 0]), (shape[0], 1))

    expected = frameworks.evaluate_activation(
        "torch", "gumbel_softmax", logits, make_first_class_cotangent, tau=0.5, hard=hard
    )
    jact_arguments = jact.get(
        "gumbel_softmax", "torch", key=jax.random.key(0), temperature=0.5, hard=hard
    )
    for actual, expected_part in zip(
        frameworks.evaluate_in_jax(jact_arguments, logits, make_first_class_cotangent),
        expected.values(),
        strict=True,
    ):
        # Four standard errors of the difference.
        assert_allclose(actual.mean(0), expected_part.mean(0, np.float64), atol=5e-3)
