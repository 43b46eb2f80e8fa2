"""`swap` preserves the parameters, contexts and closures of the enclosing equations."""

import gc
import weakref
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import P, lax, nn
from jax.experimental import pallas
from jax.sharding import AxisType, NamedSharding

import jact
from jact import diagnostics

X = np.float32(np.random.default_rng(0).normal(0, 2, (4, 4)))


def watch_output(fn):
    return lambda *args: diagnostics.watch(fn)(*args)[0]


parametrize_wrapper = pytest.mark.parametrize(
    "wrap", [jact.swap, watch_output], ids=["swap", "watch"]
)


def make_mesh(axis_type=AxisType.Auto):
    return jax.make_mesh((2,), ("data",), axis_types=(axis_type,))


@parametrize_wrapper
@pytest.mark.parametrize("axis_type", [AxisType.Auto, AxisType.Explicit])
def test_out_shardings_are_preserved(wrap, axis_type):
    with jax.set_mesh(mesh := make_mesh(axis_type)):
        sharding = NamedSharding(mesh, P("data"))
        y = wrap(jax.jit(nn.softplus, out_shardings=sharding))(X)
    assert y.sharding.is_equivalent_to(sharding, 2)
    np.testing.assert_allclose(y, np.log1p(np.exp(X)), 1e-6)


@parametrize_wrapper
def test_donation_is_preserved(wrap):
    x = jnp.array(X)
    wrap(jax.jit(nn.relu, donate_argnums=0))(x)
    assert x.is_deleted()


@parametrize_wrapper
def test_only_current_platform_branch_is_lowered(wrap):
    def copy_block(source, target):
        target[...] = source[...]

    kernel = pallas.pallas_call(copy_block, jax.ShapeDtypeStruct(X.shape, X.dtype))
    y = jax.jit(wrap(lambda x: lax.platform_dependent(x, tpu=kernel, default=nn.relu)))(X)
    np.testing.assert_array_equal(y, np.maximum(X, 0))


def test_prevent_cse_is_preserved_per_operand():
    block = jax.checkpoint(lambda x, y: nn.relu(x) @ y, prevent_cse=(False, True))
    (equation,) = jax.make_jaxpr(jact.swap(block))(X, X).eqns
    assert equation.params.get("_prim", equation).params["prevent_cse"] == (False, True)


@pytest.mark.parametrize("name", ["softmax", "gelu", "softplus"])
@pytest.mark.parametrize("nest", [lambda f: f, jax.jit, lambda f: partial(lax.map, f)])
def test_local_enable_x64_is_preserved(name, nest):
    def compute_rounding_error(x):
        with jax.enable_x64(True):
            y = nest(getattr(nn, name))(x.astype(jnp.float64))
            return (y - y.astype(jnp.float32)).astype(jnp.float32)

    swapped = jact.swap(compute_rounding_error)
    assert swapped.list(X).swapped == {(name, name): 1}
    np.testing.assert_allclose(jax.jit(swapped)(X), jax.jit(compute_rounding_error)(X), atol=1e-14)


@pytest.mark.parametrize("name", ["softmax", "relu"])
def test_local_enable_x64_is_preserved_in_gradient(name):
    def compute_entry(x):
        with jax.enable_x64(True):
            return getattr(nn, name)(x.astype(jnp.float64)).astype(jnp.float32)[0, 0]

    actual = jax.jit(jax.grad(jact.swap(compute_entry)))(X)
    np.testing.assert_allclose(actual, jax.jit(jax.grad(compute_entry))(X), 1e-6)


@parametrize_wrapper
def test_a_replicated_operand_may_have_a_varying_tangent(wrap):
    def compute_tangent(fn):
        def run_shard(x, w):
            return jax.jvp(partial(fn, x), (w,), (x,))[1]

        specs = {"in_specs": (P("data"), P()), "out_specs": P("data")}
        return jax.jit(jax.shard_map(run_shard, mesh=make_mesh(), **specs))(X, X[:2])

    def apply_model(x, w):
        return nn.elu(x * w)

    np.testing.assert_allclose(
        compute_tangent(wrap(apply_model)), compute_tangent(apply_model), atol=1e-6
    )


def close_over_in_vjp(mask):
    scale_gradient = jax.custom_vjp(lambda h: h)
    scale_gradient.defvjp(lambda h: (h, None), lambda _, cotangent: (cotangent * mask,))
    return scale_gradient


def close_over_in_jvp(mask):
    scale_gradient, batch = jax.custom_jvp(lambda h: h), {"masks": (mask,)}
    scale_gradient.defjvps(lambda tangent, y, h: tangent * batch["masks"][0])
    return scale_gradient


def close_over_in_partial(mask):
    scale_gradient = jax.custom_vjp(lambda h: h)
    scale_gradient.defvjp(lambda h: (h, None), partial(lambda m, _, g: (g * m,), mask))
    return jax.checkpoint(scale_gradient)


@parametrize_wrapper
@pytest.mark.parametrize("make_rule", [close_over_in_vjp, close_over_in_jvp, close_over_in_partial])
@pytest.mark.parametrize("derive", [lambda mask: mask, lambda mask: mask > 0])
def test_a_custom_rule_may_close_over_a_traced_value(wrap, make_rule, derive):
    def compute_loss(x, mask):
        return nn.relu(make_rule(derive(mask))(x)).sum()

    gradient = jax.jit(jax.grad(wrap(compute_loss)))(jnp.ones(3), jnp.array([1.0, 0.0, 1.0]))
    np.testing.assert_array_equal(gradient, [1, 0, 1])


def run_in_scan(x):
    return lax.scan(run_relu_step, None, x)[1]


def run_relu_step(carry, x):
    return carry, nn.relu(x)


def scale_by_rule(x, factor):
    scale_gradient = jax.custom_jvp(lambda x: x)
    scale_gradient.defjvps(lambda tangent, y, x: factor * tangent)
    return scale_gradient(x)


@pytest.mark.parametrize("block", [jax.jit(lambda x: nn.relu(x)), run_in_scan], ids=["jit", "scan"])
@pytest.mark.parametrize(
    "scale",
    [jact.leaky_relu, lambda x, factor: x * np.full(2, factor, np.float32), scale_by_rule],
    ids=["scalar", "array", "rule"],
)
@pytest.mark.usefixtures("differentiable_scan")
def test_a_replacement_reads_its_current_closure(block, scale):
    config = {}
    swapped = jact.swap(block, {"relu": lambda x: scale(x, config["factor"])})
    for config["factor"] in (0.25, 0.5):
        x = -jnp.ones((1, 2))
        assert (jax.jvp(swapped, (x,), (-x,))[1] == config["factor"]).all()


@pytest.mark.parametrize("replacements", [None, {"relu": lambda x: jact.leaky_relu(x, 0.5)}])
def test_repeated_eager_calls_compile_once(replacements, caplog):
    block = jax.jit(lambda x: nn.relu(x) + 1)
    counts = []
    for _ in range(2):
        caplog.clear()
        with jax.log_compiles():
            jact.swap(block, replacements)(X)
        counts.append(caplog.text.count("Compiling"))
    assert counts[0] > 0 == counts[1]


def test_cache_holds_no_strong_reference_to_model():
    weights = jnp.array(X)
    jax.eval_shape(jact.swap(jax.jit(lambda x, w=weights: nn.relu(x @ w))), X)
    reference = weakref.ref(weights)
    del weights
    jax.clear_caches()
    gc.collect()
    assert reference() is None


def test_a_reference_is_updated_inside_a_jit():
    @jax.jit
    def accumulate(total, x):
        total[...] += nn.relu(x)

    total = jax.new_ref(jnp.ones((4, 4)))
    jact.swap(accumulate, {"relu": jnp.abs})(total, X)
    np.testing.assert_array_equal(total[...], 1 + abs(X))


def test_a_constant_result_is_a_jax_array():
    assert isinstance(jact.swap(lambda x: (nn.relu(x), jnp.zeros(())))(X)[1], jax.Array)
