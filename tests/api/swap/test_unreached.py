"""A call in an opaque region is listed as unreached, and raises if it has a replacement."""

import equinox.internal as eqxi
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax, nn
from jax.experimental import hijax, pallas
from jax.experimental.pallas import mosaic_gpu

import jact

X = np.float32(np.random.default_rng(0).normal(0, 2, (4, 4)))
PARAMS = {"critic": X.T, "generator": X}


def call_in_rule(activation, x):
    rule = jax.custom_vjp(lambda x: 2 * activation(x))
    rule.defvjp(lambda x: (rule(x), None), lambda _, cotangent: (cotangent,))
    return rule(x)


def call_in_pallas(activation, x):
    def run_kernel(source, target):
        target[...] = activation(source[...])

    return pallas.pallas_call(run_kernel, jax.ShapeDtypeStruct(x.shape, x.dtype), interpret=True)(x)


def call_in_mosaic_gpu(activation, x):
    def run_kernel(source, target):
        target[...] = activation(source[...])

    return mosaic_gpu.kernel(run_kernel, out_type=jax.ShapeDtypeStruct(x.shape, x.dtype))(x)


class HighLevelPrimitive(getattr(hijax, "HiPrim", None) or hijax.VJPHiPrimitive):
    def __init__(self, activation, x):
        self.in_avals, self.out_aval = (jax.typeof(x),), jax.typeof(x)
        self.params = {"activation": activation}
        super().__init__()

    def expand(self, x):
        return self.activation(x)


def call_in_hi_primitive(activation, x):
    return HighLevelPrimitive(activation, x)(x)


def call_in_nested_primitives(activation, x):
    inner = jax.custom_batching.sequential_vmap(lambda x: activation(x))
    return lax.custom_linear_solve(lambda x: x, x, lambda _, b: inner(b))


def call_in_grad(activation, x):
    return jax.grad(lambda x: activation(x).sum())(x)


def call_in_jitted_jvp(activation, x):
    return jax.jvp(jax.jit(lambda x: activation(x)), (x,), (x,))[1]


@pytest.mark.parametrize(
    "call",
    [
        *(call_in_rule, call_in_pallas, call_in_mosaic_gpu, call_in_hi_primitive),
        *(call_in_nested_primitives, call_in_grad, call_in_jitted_jvp),
    ],
)
@pytest.mark.parametrize(
    ("name", "activation"),
    [
        ("tanh", jnp.tanh),
        ("softplus", nn.softplus),
        ("silu", lambda x: x * nn.sigmoid(x)),
        ("relu", lambda x: jnp.maximum(x, 0)),
        ("gelu", jact.gelu),
    ],
)
def test_a_replacement_that_cannot_be_applied_everywhere_is_an_error(call, name, activation):
    swapped = jact.swap(lambda x: call(activation, activation(x).T), {name: jnp.sin})
    (region,) = swapped.list(X).unreached
    assert name in region.partition(" in ")[0].split(", ")
    with pytest.raises(ValueError, match=f"swap: cannot replace {name} in"):
        jax.eval_shape(swapped, X)


@pytest.mark.parametrize("call", [call_in_rule, call_in_pallas])
def test_suggested_exclude_skips_only_unreached_call(call):
    def apply_model(x):
        return call(jnp.tanh, jnp.tanh(x).T)

    with pytest.raises(ValueError, match=r"pass exclude=\['tanh#2'\]"):
        jact.swap(apply_model, {"tanh": jnp.sin})(X)
    y = jact.swap(apply_model, {"tanh": jnp.sin}, exclude=["tanh#2"])(X)
    np.testing.assert_allclose(y, call(jnp.tanh, jnp.sin(X).T), 1e-6)


def test_differentiated_code_is_selected_by_its_weights():
    def compute_loss(params, x, activation=nn.relu):
        score = lambda x: nn.relu(x @ params["critic"]).sum()  # noqa: E731
        sample = activation(x @ params["generator"])
        return score(sample) + (jax.grad(score)(sample) ** 2).sum()

    loss = jact.swap(compute_loss, {"relu": jnp.sin}, include="generator/*")(PARAMS, X)
    np.testing.assert_allclose(loss, compute_loss(PARAMS, X, jnp.sin), 1e-6)
    with pytest.raises(ValueError, match=r"relu in code that.*grad\(swap\(f\)\)"):
        jact.swap(compute_loss, {"relu": jnp.sin}, include="critic/relu")(PARAMS, X)


def test_the_tanh_in_a_differentiated_gelu_is_not_a_call_of_tanh():
    swapped = jact.swap(lambda x: jnp.tanh(call_in_grad(nn.gelu, x)), {"tanh": jnp.sin})
    with pytest.warns(UserWarning, match="left gelu in code that"):
        np.testing.assert_allclose(swapped(X), np.sin(call_in_grad(nn.gelu, X)), atol=1e-6)


def integrate(vector_field, y):
    def run_step(carry):
        return carry[0] + 1, carry[1] + vector_field(carry[1])

    return eqxi.while_loop(lambda c: c[0] < 3, run_step, (0, y), max_steps=4, kind="checkpointed")[
        1
    ]


def apply_vector_field(y):
    return nn.softplus(nn.tanh(y))


def test_checkpointed_loop_warns_once_with_suggested_fix():
    with pytest.warns(UserWarning, match="tanh, softplus in a custom.*vector field") as records:
        jax.eval_shape(jact.swap(lambda y: integrate(apply_vector_field, y)), X)
    assert [record.filename for record in records] == [records[0].filename]


def test_existing_jact_calls_do_not_warn():
    def apply_model(y):
        y = integrate(jact.swap(apply_vector_field), y)
        return call_in_grad(jact.gelu, jact.define(lambda x: x * nn.sigmoid(x), name="own")(y))

    # Warnings are errors in this suite.
    assert jax.eval_shape(jact.swap(apply_model), X).shape == X.shape
