"""Each documented fault or difference of a framework is reproducible."""

import jax
import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from transformers.activations import ACT2FN, XIELUActivation

import jact
from jact._conventions.bound import bind, get_function_name
from tests.reference.differences import FAULTS

from . import frameworks


@pytest.mark.parametrize(
    ("fault", "convention"),
    [
        pytest.param(
            fault, convention, id=f"{convention}-{get_function_name(fault.function)}-{fault.x}"
        )
        for fault in FAULTS
        for convention in fault.conventions
    ],
)
def test_documented_fault_is_reproducible(fault, convention):
    function = bind(fault.function, {})
    names = [name for name in jact.names(convention) if jact.get(name, convention) == function]
    names += ["xielu"] * (
        function is jact.xielu
    )  # `get` gives a variant that takes raw parameters.
    if convention == "huggingface":
        names = [name for name in names if name in ACT2FN]
    assert names
    for name in names:
        # 64 elements are enough to use the framework's vectorised code path.
        result = frameworks.evaluate_activation(convention, name, np.full(64, fault.x))[
            fault.quantity
        ]
        assert_allclose(result, fault.framework_result, rtol=5e-3, err_msg=name)


@pytest.mark.parametrize("convention", ["torch", "keras", "tensorflow"])
def test_softmax_of_minus_inf_row_is_nan_only_in_frameworks(convention):
    row, arguments = np.full((1, 3), -np.inf), {"dim": -1} if convention == "torch" else {}
    assert np.isnan(
        frameworks.evaluate_activation(convention, "softmax", row, **arguments)["value"]
    ).all()
    assert_array_equal(jact.get("softmax", convention)(row), 0)


@pytest.mark.parametrize("name", ["softmax", "log_softmax", "softmin"])
@pytest.mark.parametrize(("rank", "axis"), [(1, 0), (2, 1), (3, 0), (4, 1)])
def test_torch_implicit_axis_depends_on_rank(name, rank, axis):
    x = np.random.default_rng(0).normal(size=[3] * rank)
    with pytest.warns(UserWarning, match="Implicit dimension"):
        framework_result = frameworks.evaluate_activation("torch", name, x)["value"]
    assert_allclose(jact.get(name, "torch", axis=axis)(x), framework_result, atol=1e-6)


def test_torch_softplus_is_identity_above_threshold():
    x = np.nextafter(20.0, 21.0)
    assert torch.nn.functional.softplus(torch.tensor(x)).item() == x
    with jax.enable_x64():
        assert_allclose(jact.softplus(x) - x, 2e-9, rtol=0.05)


def test_keras_sparsemax_gradient_differs_at_support_boundary():
    framework_result = frameworks.evaluate_activation("keras", "sparsemax", [0, 1])["gradient"]
    assert_array_equal(framework_result, [0.5, -0.5])
    assert_array_equal(jax.grad(lambda x: jact.sparsemax(x).sum())(np.float32([0, 1])), 0)


def test_only_keras_threshold_replaces_nan():
    keras = frameworks.evaluate_activation(
        "keras", "threshold", [np.nan], threshold=1.0, default_value=2.0
    )
    pytorch = frameworks.evaluate_activation(
        "torch", "threshold", [np.nan], threshold=1.0, value=2.0
    )
    assert keras["value"] == 2
    assert np.isnan([*pytorch["value"], jact.threshold(np.nan, 1.0, 2.0)]).all()


def test_xielu_matches_checkpoint_parameters():
    layer = XIELUActivation(1.5, 2.0, dtype=torch.float32)
    stored = {name: value.numpy() for name, value in layer.state_dict().items()}
    x = np.float32([-3, -1, 2])
    actual = jact.xielu(
        x, jact.softplus(stored["alpha_p"]), stored["beta"] + jact.softplus(stored["alpha_n"])
    )
    expected = layer(torch.tensor(x)).detach().numpy()
    assert_allclose(actual, expected, rtol=1e-6)
    raw = {f"raw_{name}": stored[name] for name in ("alpha_p", "alpha_n")}
    assert_allclose(jact.get("xielu", "huggingface", beta=stored["beta"], **raw)(x), expected, 1e-6)
