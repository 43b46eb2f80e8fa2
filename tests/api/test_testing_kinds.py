"""`check_activation` on gated units and on functions of a row."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jact
from jact.testing import check_activation
from tests.reference.cases import CASES, GATED, parametrize_cases

F32 = {"dtypes": [jnp.float32]}
ROW_CASES = [case for case in CASES if case.kind not in ("elementwise", "gated")]


@parametrize_cases(GATED, sample=["swiglu"])
def test_every_gated_unit_passes(case):
    assert not check_activation(case.function_with_defaults, kind="gated")


@parametrize_cases(ROW_CASES, sample=["softmax"])
def test_every_function_of_a_row_passes(case):
    skipped = check_activation(case.function_with_defaults, kind="row")
    assert len(skipped) == (2 if case.has_parameter("key") else 0), skipped


def compute_softmax(x):
    return np.exp(x) / np.exp(x).sum()


def compute_softmax_jacobian(x):
    p = compute_softmax(x)
    return np.diag(p) - np.outer(p, p)


def test_naive_references_pass():
    options = {"kind": "row", "derivative": compute_softmax_jacobian, **F32}
    check_activation(jax.nn.softmax, compute_softmax, **options)
    check_activation(
        jact.reglu,
        lambda gate, value: np.maximum(gate, 0) * value,
        kind="gated",
        derivative=lambda gate, value: ((gate > 0) * value, np.maximum(gate, 0)),
        kinks={0.0: 0.0},
        **F32,
    )


@pytest.mark.slow
@pytest.mark.parametrize(
    ("function", "reference", "kind"),
    [
        (lambda g, v: jax.nn.silu(g) * v, lambda g, v: g / (1 + np.exp(-g)) * v, "gated"),
        (partial(jact.gated, jact.get("silu", beta=2.0)), None, "gated"),
        (jact.get("situ_glu", gate_cap=None, value_cap=None), None, "gated"),
        (jax.nn.softmax, compute_softmax, "row"),
        (jax.nn.log_softmax, lambda x: np.log(compute_softmax(x)), "row"),
        (jax.nn.glu, None, "row"),
        (partial(jact.softmax, sink=0.5), None, "row"),
        (partial(jact.log_softmax, where=np.arange(5) != 1), None, "row"),
        (partial(jact.entmax, alpha=1.0), None, "row"),
        (partial(jact.entmax, alpha=3.0), None, "row"),
    ],
)
def test_other_correct_functions_pass(function, reference, kind):
    assert not check_activation(function, reference, kind=kind)


def make_swiglu(corrupt):
    @jax.custom_vjp
    def swiglu(gate, value):
        return jact.swiglu(gate, value)

    def compute_backward(inputs, g):
        return corrupt(*inputs, *jax.vjp(jact.swiglu, *inputs)[1](g))

    swiglu.defvjp(lambda *inputs: (swiglu(*inputs), inputs), compute_backward)
    return swiglu


def make_softmax(compute_cotangent):
    @jax.custom_vjp
    def softmax(x):
        return jax.nn.softmax(x)

    softmax.defvjp(
        lambda x: (softmax(x), (x, softmax(x))), lambda saved, g: (compute_cotangent(*saved, g),)
    )
    return softmax


def compute_softmax_vjp(x, p, g):
    return p * (g - (p * g).sum(-1, keepdims=True))


def has_tie(x):
    return (x == x.max(-1, keepdims=True)).sum(-1, keepdims=True) > 1


def shift_by_unmasked_maximum(x, where=None):
    weights = jnp.exp(x - jax.lax.stop_gradient(x.max(-1, keepdims=True)))
    weights = weights if where is None else weights * where
    return weights / weights.sum(-1, keepdims=True)


FAULTS = {
    "swapped gradients": (
        "gated",
        make_swiglu(lambda g, v, dg, dv: (dv, dg)),
        "gradient in gate is wrong at gate = .*, value = .*`custom_vjp`",
    ),
    "a wrong gradient at a large value": (
        "gated",
        make_swiglu(lambda g, v, dg, dv: (dg, jnp.where(v > 1e5, 0, dv))),
        r"gradient in value is wrong at gate = .*, value = 1\d{5}",
    ),
    "a gate that overflows": (
        "gated",
        lambda g, v: g / (1 + jnp.exp(-g)) * v,
        r"gradient in gate is wrong at gate = -\d\d\..*\(float32\)",
    ),
    "only the Jacobian's diagonal": (
        "row",
        make_softmax(lambda x, p, g: g * p * (1 - p)),
        r"gradient in x\[0\] is wrong at x = \[.*\] \(float64\), output 1",
    ),
    "a sum over the batch": (
        "row",
        make_softmax(lambda x, p, g: p * (g - (p * g).sum())),
        "for a batch with a random cotangent",
    ),
    "a wrong gradient at ties": (
        "row",
        make_softmax(lambda x, p, g: jnp.where(has_tie(x), 0.5, 1) * compute_softmax_vjp(x, p, g)),
        r"gradient in x\[0\] is wrong",
    ),
    "NaN at masked entries": (
        "row",
        make_softmax(lambda x, p, g: compute_softmax_vjp(x, p, g) + 0 * x),
        "gradient in .* is wrong at x = .*-inf.*got nan",
    ),
    "no shift": (
        "row",
        lambda x: jnp.exp(x) / jnp.exp(x).sum(-1, keepdims=True),
        "value is wrong .*got nan.*`exp` overflows",
    ),
    "a shift that fails at a negative offset": (
        "row",
        lambda x: (
            (e := jnp.exp(x - x.max(-1, initial=0, keepdims=True))) / e.sum(-1, keepdims=True)
        ),
        r"value is wrong at x = \[-.*got nan",
    ),
    "the logarithm of a probability": (
        "row",
        lambda x: jnp.log(jax.nn.softmax(x)),
        "is wrong .*`log`",
    ),
    "a maximum that ignores the mask": (
        "row",
        shift_by_unmasked_maximum,
        r"value is wrong .*where = \[.*got nan",
    ),
}


@pytest.mark.parametrize("fault", FAULTS)
@pytest.mark.sample(step=2)
def test_injected_fault_raises(fault):
    kind, function, message = FAULTS[fault]
    with pytest.raises(AssertionError, match=message):
        check_activation(function, kind=kind, **F32)


def test_a_correct_custom_vjp_of_a_row_passes():
    (skipped,) = check_activation(make_softmax(compute_softmax_vjp), kind="row", row_size=3, **F32)
    assert skipped.startswith("forward mode")


def test_a_wrong_reference_raises():
    with pytest.raises(AssertionError, match=r"value is wrong .*differs from the reference"):
        check_activation(jact.softmin, compute_softmax, kind="row", dtypes=[])
