"""`check_activation` accepts correct functions and detects injected faults."""

import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jact
from jact.testing import check_activation
from tests.reference.cases import ELEMENTWISE, KINKS, parametrize_cases
from tests.reference.elementwise import FLOAT64

F32 = {"dtypes": [jnp.float32]}


@parametrize_cases(ELEMENTWISE, sample=("relu", "gelu", "sine", "logit", "hard_shrink"))
@pytest.mark.sample(step=2)
def test_correct_functions_pass(case):
    skipped = check_activation(
        case.function_with_defaults,
        lambda x: case.reference(FLOAT64, x)[0],
        kinks={kink[0]: kink[3] for kink in KINKS.get(case.id, [])},
        domain=case.domain,
    )
    assert not skipped


def make_custom_jvp(value, derivative):
    function = jax.custom_jvp(value)
    function.defjvps(lambda dx, _, x: dx * derivative(x))
    return function


FAULTS = {
    "a NaN from the unused branch": (
        lambda x: jnp.where(x > 0, x, jnp.exp(x) - 1),
        F32,
        r"gradient is wrong at x = 88\.\d+ \(float32\): got nan, expected 1\. .*: an unused",
    ),
    "a NaN only in float16": (
        lambda x: x * x / (1 + x * x),
        {"dtypes": [jnp.float16]},
        r"value is wrong at x = 256 \(float16\)",
    ),
    "a square that overflows float16": (
        lambda x: x / jnp.sqrt(1 + x * x),
        {"reference": lambda x: x / np.sqrt(1 + x * x), "dtypes": [jnp.float16]},
        r"is wrong at x = 256 \(float16\).*Likely cause: an intermediate",
    ),
    "the same in float32": (
        lambda x: x * jax.lax.rsqrt(1 + x * x),
        F32,
        r"wrong at x = -?1\.8\d*e\+19",
    ),
    "a softplus that is 0 above 20": (
        lambda x: jnp.where(x > 20, 0, jact.softplus(x)),
        {"reference": lambda x: np.log1p(np.exp(x))},
        r"value is wrong at x = 20\.0.*got 0, expected 20\.0.*cut-off",
    ),
    "a slope that is wrong only far out": (
        make_custom_jvp(jact.softplus, lambda x: jnp.where(x > 1e6, 0, jact.sigmoid(x))),
        F32,
        r"gradient is wrong at x = 10\d{5}.*got 0, expected (1|0.9999)",
    ),
    "one wrong bfloat16 input": (
        lambda x: jnp.where(x == -37.25, 1, jact.silu(x)),
        {"reference": lambda x: x / (1 + np.exp(-x)), "dtypes": [jnp.bfloat16]},
        "value is wrong at x = -37.25",
    ),
    "a wrong slope": (
        make_custom_jvp(jnp.sin, lambda x: 1.001 * jnp.cos(x)),
        F32,
        "gradient is wrong at x = 0 .*got 1.001, expected 1",
    ),
    "a false kink": (
        lambda x: jnp.maximum(x, 0) + jnp.log1p(jnp.exp(-abs(x))),
        F32,
        "gradient is wrong at x = 0 .*got 0, expected 0.5",
    ),
    "a frozen slope": (
        make_custom_jvp(jnp.sin, lambda x: jax.lax.stop_gradient(jnp.cos(x))),
        F32,
        "second derivative is wrong",
    ),
    "an unpinned kink": (
        lambda x: jnp.maximum(x, 0),
        {"kinks": {0.0: 0.0}},
        "at a kink is wrong at x = 0 .*got 0.5, expected 0",
    ),
    "a widened dtype": (lambda x: x * jnp.ones((), jnp.float32), {}, "dtype is wrong.*bfloat16"),
    "a wrong value": (jact.gelu, {"reference": lambda x: x * (x > 0)} | F32, "value is wrong"),
    "mixing elements": (lambda x: x / (1 + abs(x).max()), F32, "under vmap is wrong"),
    "float32 inside": (
        lambda x: jact.tanh(x.astype(jnp.float32)).astype(x.dtype),
        F32,
        "from the right, against from the left",
    ),
    "a wrong surrogate": (jact.tanh, {"derivative": np.cos} | F32, "gradient is wrong"),
}


@pytest.mark.parametrize("fault", FAULTS)
@pytest.mark.sample(step=2)
def test_injected_fault_raises(fault):
    fn, options, message = FAULTS[fault]
    with pytest.raises(AssertionError, match=message):
        check_activation(fn, **options)


def test_a_surrogate_gradient_passes_when_declared():
    def surrogate_derivative(x):
        return 1 / (1 + abs(x)) ** 2

    spike = jact.define(lambda x: x > 0, derivative=surrogate_derivative)
    check_activation(spike, derivative=surrogate_derivative, **F32)
    with pytest.raises(AssertionError, match="gradient is wrong"):
        check_activation(spike, **F32)


def test_naive_reference_with_overflow_or_cancellation_passes():
    check_activation(jact.softplus, lambda x: np.log1p(np.exp(x)))
    check_activation(
        jact.tanh_shrink, lambda x: x - np.tanh(x), derivative=lambda x: np.tanh(x) ** 2
    )


def mask_overflow(x):
    return jnp.where(x > -1, 1.0, 0.5) * x * jnp.tanh(jnp.exp(x))


@pytest.mark.parametrize(
    ("fn", "cause", "absent"),
    [
        (lambda x: x * jnp.tanh(jnp.exp(x)), "`exp` overflows in float32", "where"),
        (mask_overflow, "`exp` overflows in float32", "where"),
        (lambda x: jnp.where(x > 1, jnp.sqrt(x), x), "unused branch of `where`", "custom"),
        (lambda x: x * jax.lax.stop_gradient(jnp.tanh(x)), "`stop_gradient`", "custom|tie"),
        (make_custom_jvp(jnp.abs, lambda x: -jnp.sign(x)), "`custom_jvp` rule", "stop|tie"),
        (FAULTS["a false kink"][0], "`abs` or `maximum` has at a tie", "custom|stop"),
        (FAULTS["float32 inside"][0], "compute in float32", "where"),
        (FAULTS["mixing elements"][0], "`reduce_max`", "where"),
    ],
)
def test_a_cause_is_named_only_if_the_jaxpr_supports_it(fn, cause, absent):
    with pytest.raises(AssertionError, match=f"Likely cause: .*{cause}") as error:
        check_activation(fn, **F32)
    assert not re.search(absent, str(error.value).partition("Likely cause")[2])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"domain": (1, 0)}, "low < high"),
        ({"kind": "simplex"}, "kind must be one of"),
        ({"kind": "row", "kinks": {0.0: 0.0}}, "kinks does not apply"),
        ({"row_size": 4}, "row_size must be"),
        ({"parameter_derivatives": {"alpha": np.cos}}, "'alpha', which is not a bound"),
    ],
)
def test_invalid_arguments_raise(options, message):
    with pytest.raises(ValueError, match=message):
        check_activation(jact.relu, **options)
