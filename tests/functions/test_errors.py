"""Invalid input raises an error that names the function, the constraint and the value."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jact
from tests.reference.cases import CASES, HOLOMORPHIC, SIMPLEX, parametrize_cases

X = np.ones((2, 3), np.float32)


@pytest.mark.parametrize(
    ("x", "cause"),
    [
        ([1.0, 2.0], r"list \[1.0, 2.0\]"),
        ("1.0", "str '1.0'"),
        (None, "NoneType"),
        (np.array(["a", "b"]), "dtype <U1"),
    ],
    ids=["list", "string", "none", "strings"],
)
@parametrize_cases(case for case in CASES if case.is_default)
def test_non_numeric_input_raises_type_error(case, x, cause):
    with pytest.raises(TypeError, match=f"^{case.name}: .*{cause}"):
        case.apply_unary(x)


@parametrize_cases(case for case in CASES if case.id not in (*HOLOMORPHIC, "soft_sign"))
def test_complex_input_raises_type_error(case):
    with pytest.raises(TypeError, match=f"^{case.name}: .*real, got dtype complex64"):
        case.apply_unary(np.ones(2, np.complex64))


@parametrize_cases(case for case in CASES if case.has_parameter("kink_grad") and case.is_default)
def test_invalid_kink_grad_raises(case):
    inputs = (X, X) if case.kind == "gated" else (X,)
    for invalid in ("up", np.nan, True, jnp.ones(2)):
        with pytest.raises(
            (TypeError, ValueError), match=f'^{case.name}: kink_grad must be "left"'
        ):
            case.function(*inputs, kink_grad=invalid)


@parametrize_cases(SIMPLEX)
def test_invalid_axis_or_mask_raises(case):
    for options, error, cause in [
        ({"axis": 2}, ValueError, r"axis 2 is out of range for shape \(2, 3\)"),
        ({"axis": (1, -1)}, ValueError, "repeats an axis"),
        ({"axis": 1.0}, TypeError, "axis must be a Python int, got 1.0"),
        ({"where": X}, TypeError, "where must be boolean, got dtype float32"),
        ({"where": np.ones(2, bool)}, ValueError, r"must broadcast, got x \(2, 3\).*where \(2,\)"),
    ]:
        with pytest.raises(error, match=f"^{case.name}: .*{cause}"):
            case.function(X, **options)


KEY = np.zeros(2, np.uint32)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: jact.gelu(X, "none"), TypeError, "gelu: .*'none'.*approximate=False"),
        (lambda: jact.geglu(X, X, "tanh"), TypeError, "geglu: approximate must be a bool"),
        (lambda: jact.glu(X), ValueError, r"glu: .*axis -1 .*multiple of 2.*\(2, 3\)"),
        (lambda: jact.glu(X, 5), ValueError, "glu: axis 5 is out of range"),
        (
            lambda: jact.celu(X, 0),
            ValueError,
            "celu: .alpha. must be from .*, got alpha=0",
        ),
        (lambda: jact.celu(X, jnp.array([1.0, 0, 1])), ValueError, "celu: .alpha. must"),
        (lambda: jax.jit(lambda x: jact.celu(x, 0.0))(X), ValueError, "celu: .alpha. must"),
        (lambda: jact.elu(X, [1.0]), TypeError, "elu: alpha must be an array or a number"),
        (lambda: jact.elu(X, 1j), TypeError, "elu: alpha must be real"),
        (lambda: jact.elu(X, np.ones(2)), ValueError, r"elu: .*x \(2, 3\), alpha \(2,\)"),
        (lambda: jact.softplus(X, beta=0), ValueError, "softplus: beta must be from 1e-20"),
        (lambda: jact.squareplus(X, -1), ValueError, "squareplus: b must be 0, or from"),
        (lambda: jact.soft_cap(X, np.nan), ValueError, "soft_cap: cap must be from"),
        (lambda: jact.laplace(X, sigma=0.0), ValueError, "laplace: sigma must be from"),
        (lambda: jact.hard_tanh(X, low=2), ValueError, "low must be at most high, got low=2"),
        (lambda: jact.hard_sigmoid(X, slope=0), ValueError, "slope must be from"),
        (lambda: jact.soft_shrink(X, -1), ValueError, "threshold must be at least 0"),
        (lambda: jact.snake(X, 1.0, 0.0), ValueError, "snake: .beta. must be from"),
        (lambda: jact.rrelu(X, 0.1), TypeError, "rrelu: key must be a JAX random key"),
        (lambda: jact.rrelu(X, lower=0.5), ValueError, "lower must be at most upper"),
        (lambda: jact.maxout(X, 2), ValueError, "maxout: .*multiple of 2"),
        (lambda: jact.maxout(X, 0), ValueError, "maxout: pieces must be at least 1"),
        (lambda: jact.split_gate(X, "first"), ValueError, "split_gate: layout must be one of"),
        (lambda: jact.gated("silu", X, X), TypeError, "gated: activation must be a function"),
        (lambda: jact.entmax(X, 0.5), ValueError, "entmax: alpha must be at least 1"),
        (lambda: jact.entmax(X, np.ones(3)), ValueError, "alpha must have one value for each row"),
        (lambda: jact.gumbel_softmax(X, KEY, -1), ValueError, "temperature must be at least 0"),
        (lambda: jact.gumbel_softmax(X, KEY, hard="no"), TypeError, "hard must be a bool"),
    ],
)
def test_invalid_argument_raises(call, error, message):
    with pytest.raises(error, match=message):
        call()
