"""`check_activation` on parameters, and on functions that have only reverse mode."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jact
from jact.testing import check_activation

F32 = {"dtypes": [jnp.float32]}


def make_scaled_tanh(corrupt_x=lambda g, dx: dx, reduce_scale=jnp.sum):
    """Returns scale * tanh(x) as a `custom_vjp`, whose rule the arguments can corrupt."""

    @jax.custom_vjp
    def scaled_tanh(x, scale):
        return scale * jnp.tanh(x)

    def compute_backward(residuals, g):
        x, scale = residuals
        y = jnp.tanh(x)
        dscale = reduce_scale(g * y).astype(jnp.result_type(scale))
        return corrupt_x(g, g * scale * (1 - y * y)), dscale

    scaled_tanh.defvjp(lambda x, scale: (scaled_tanh(x, scale), (x, scale)), compute_backward)
    return scaled_tanh


def scale_gradient(value, factor):
    return jax.lax.stop_gradient(value - factor * value) + factor * value


def test_a_custom_vjp_passes_and_reports_forward_mode(capsys):
    (skipped,) = check_activation(partial(make_scaled_tanh(), scale=1.5), kinks={0.0: 1.5})
    assert skipped.startswith("forward mode")
    assert "custom_vjp" in skipped
    assert f"scaled_tanh: could not check {skipped}" in capsys.readouterr().out


def test_a_backward_rule_that_cannot_be_differentiated_is_reported():
    def call_host(g, dx):
        shape = jax.ShapeDtypeStruct(dx.shape, dx.dtype)
        return jax.pure_callback(lambda dx: dx, shape, dx, vmap_method="broadcast_all")

    function = make_scaled_tanh(call_host)
    with jax.enable_x64(True):
        skipped = check_activation(lambda x: function(x, 1.5), dtypes=[])
    assert [entry.partition(":")[0][:21] for entry in skipped] == [
        "forward mode, at kink",
        "the second derivative",
    ]


def apply_tree(x, tree, factor=1):
    return tree["gain"] * jnp.tanh(x) + scale_gradient(tree["terms"][1], factor) * jact.sigmoid(x)


TREE = {"gain": 2.0, "terms": (3, 0.5)}
SLOPES = np.linspace(0.1, 0.9, 40, dtype=np.float32)


def corrupt_channel(x, slope):
    return jact.leaky_relu(
        x, jnp.where(jnp.arange(slope.size) == 2, scale_gradient(slope, 2), slope)
    )


FAULTS = {
    "a negated parameter gradient": (
        partial(make_scaled_tanh(reduce_scale=lambda terms: -terms.sum()), scale=1.5),
        r"gradient in scale is wrong at x = -0.5 .*got 0.462\d+, expected -0.462.*`custom_vjp`",
    ),
    "a mean in place of a sum": (
        partial(make_scaled_tanh(reduce_scale=jnp.mean), scale=1.5),
        "gradient in scale for a batch",
    ),
    "an ignored cotangent": (
        partial(make_scaled_tanh(lambda g, dx: dx / g), scale=1.5),
        "gradient for a batch with a random cotangent",
    ),
    "a wrong input gradient": (
        partial(make_scaled_tanh(lambda g, dx: 1.01 * dx), scale=1.5),
        "gradient is wrong at x = 0 .*got 1.515, expected 1.5",
    ),
    "a positional parameter": (
        partial(lambda gain, x: jax.lax.stop_gradient(gain) * jact.tanh(x), 2.0),
        "gradient in gain is wrong .*got 0, .*`stop_gradient`",
    ),
    "a pytree's leaf": (
        partial(apply_tree, tree=TREE, factor=-1),
        r"gradient in tree\['terms'\]\[1\] is wrong",
    ),
    "one of 4 channels": (
        partial(corrupt_channel, slope=SLOPES[:4]),
        r"gradient in slope\[2\] is wrong at x = -0.5 \(float64\), channel 2",
    ),
    "one of 40 channels": (
        partial(corrupt_channel, slope=SLOPES),
        r"gradient in slope \(along a random direction\) is wrong .*channel 2",
    ),
    "an overflow in only the parameter's gradient": (
        partial(
            lambda x, a: jact.tanh(x) * jnp.tanh(a * jnp.exp(jax.lax.stop_gradient(x) // 1e4)),
            a=1.0,
        ),
        "gradient in a is wrong .*got nan.*`exp` overflows",
    ),
}


@pytest.mark.parametrize("fault", FAULTS)
@pytest.mark.sample(step=2)
def test_injected_fault_raises(fault):
    function, message = FAULTS[fault]
    with pytest.raises(AssertionError, match=message):
        check_activation(function, **F32)


def test_correct_pytree_and_array_parameters_pass():
    assert not check_activation(partial(apply_tree, tree=TREE), **F32)
    slopes = SLOPES[:3]
    prelu = jact.get("prelu", "torch", negative_slope=slopes, kink_grad=0.5)
    assert not check_activation(prelu, lambda x: np.where(x > 0, x, slopes * x), **F32)


@pytest.mark.slow
@pytest.mark.parametrize(
    "function",
    [
        jact.get("snake", alpha=SLOPES),
        jact.get("snake", alpha=0.0),
        jact.get("Softplus", "torch", beta=2.0, threshold=5.0),
        jact.get("HardSigmoid", "onnx", slope=0.25, offset=0.75),
        jact.get("ReLU", "keras", max_value=5.0, negative_slope=0.5, threshold=1.0),
        partial(jax.nn.leaky_relu, negative_slope=0.2),
        partial(jax.nn.elu, alpha=0.7),
        partial(lambda x, beta: x * jax.nn.sigmoid(beta * x), beta=0.7),
    ],
    ids=lambda function: function.func.__name__,
)
def test_other_correct_parameters_pass(function):
    assert not check_activation(function)


def test_a_parameter_on_the_boundary_of_its_domain_passes():
    assert not check_activation(jact.get("soft_shrink", threshold=0.0), kinks={0.0: 0.0}, **F32)


def test_a_parameter_that_cannot_be_traced_is_reported():
    function = partial(lambda x, gain: jact.tanh(x) * (gain if gain > 0 else 1), gain=2.0)
    (skipped,) = check_activation(function, dtypes=[])
    assert skipped.startswith("the gradient in gain: it raises TracerBoolConversionError")


def test_a_surrogate_parameter_gradient_passes_when_declared():
    def apply_threshold(x, threshold):
        return (x > threshold) + scale_gradient(threshold, -1) - jax.lax.stop_gradient(threshold)

    function = partial(apply_threshold, threshold=0.25)
    options = {"dtypes": [], "parameter_derivatives": {"threshold": lambda x: -1.0}}
    assert not check_activation(function, **options)
    with pytest.raises(AssertionError, match=r"gradient in threshold .*got -1, expected 0"):
        check_activation(function, dtypes=[])


def test_a_parameter_in_nondiff_argnums_is_reported():
    function = jax.custom_jvp(lambda gain, x: gain * x, nondiff_argnums=(0,))
    function.defjvp(lambda gain, xs, dxs: (gain * xs[0], gain * dxs[0]))
    skipped = check_activation(partial(function, 2.0), dtypes=[])
    assert skipped == ["the gradient in gain: it is in nondiff_argnums"]
